//! Results on stdout, and progress and diagnostics on stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use fedra_core::metrics::Metrics;
use fedra_core::{Calibration, Intervals, Result, Round, error, one_line, printable};
use fedra_job::Job;
use fedra_report::figure;
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

/// How often progress is printed where there is no terminal to draw a bar on.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// Prints a result.
pub fn print(text: impl Display) -> Result<()> {
    written(writeln!(io::stdout(), "{text}"))
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value).expect("results are plain data"))
}

/// The outcome of writing a result. A reader such as `head` that has seen enough is no failure.
pub fn written(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(error!("cannot write the result: {cause}"))
        }
        _ => Ok(()),
    }
}

/// Prints a diagnostic. With nowhere to print it, there is nothing left to do.
pub fn tell(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn warn(warning: impl Display) {
    tell(indented(&format!("warning: {warning}")));
}

/// A message that may quote somebody else's text. No part of it can steer the terminal, or start a line of its own.
pub fn indented(message: &str) -> String {
    Vec::from_iter(message.lines().map(|line| one_line(line.strip_prefix("  ").unwrap_or(line)))).join("\n  ")
}

/// Rows of cells as aligned text: the first column to the left, the others to the right.
pub fn table(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0)
    };
    let lines = rows.iter().map(|row| {
        let cells = row.iter().enumerate().map(|(column, cell)| match column {
            0 => format!("  {cell:<0$}", width(0)),
            _ => format!("  {cell:>0$}", width(column)),
        });
        cells.collect::<String>().trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// A metric's cell in a table.
pub fn metric(metrics: &Metrics, name: &str) -> String {
    metrics.get(name).map_or("-".into(), |&value| figure(value))
}

/// How sure the leading metric is and, for a binary model, how well its probabilities hold. Each line follows a break.
pub fn certainty(intervals: &Intervals, calibration: Option<Calibration>) -> String {
    let intervals = intervals.iter().rev().map(|(name, &[low, high])| {
        format!("\nThe {} has a 95% interval of {} to {}.", name.replace('_', " "), figure(low), figure(high))
    });
    let calibration = calibration.map(|Calibration { slope, intercept, .. }| {
        format!("\nThe calibration slope is {slope:.2} and its intercept {intercept:.2}; ideal are 1 and 0.")
    });
    intervals.chain(calibration).collect()
}

/// A bar with the current metric and the time left, or without a terminal a line now and then.
pub struct Progress {
    bar: ProgressBar,
    job: Job,
    last_line: Option<Instant>,
}

impl Progress {
    pub fn new(job: &Job) -> Progress {
        let style = ProgressStyle::with_template("round {pos}/{len} {bar:30} {msg}  {eta} left");
        let bar = ProgressBar::new(job.plan.rounds.into()).with_style(style.expect("the template is valid"));
        Progress { bar, job: job.clone(), last_line: None }
    }

    pub fn advance(&mut self, round: &Round) {
        if self.job.expected_rounds() == 0 {
            return;
        }
        if let Some(fold) = &round.fold {
            return self.bar.set_message(format!("again, without the fold {}", printable(fold)));
        }
        if let Some((name, value)) = round.metrics.as_ref().and_then(|metrics| self.job.headline(metrics)) {
            self.bar.set_message(format!("{name} {}", figure(value)));
        }
        let resumed = self.bar.position() + 1 < round.round.into();
        self.bar.set_position(round.round.into());
        if resumed {
            self.bar.reset_eta();
        }
        if self.bar.is_hidden() && self.last_line.is_none_or(|last| last.elapsed() >= LINE_INTERVAL) {
            self.last_line = Some(Instant::now());
            let rounds = self.job.plan.rounds;
            let left = Duration::from_secs_f64(round.seconds * f64::from(rounds - round.round));
            tell(format!(
                "round {}/{rounds}  {}  {:#} left",
                round.round,
                self.bar.message(),
                HumanDuration(left)
            ));
        }
    }

    /// Prints warnings above the bar.
    pub fn warner(&self) -> impl FnMut(&str) + use<> {
        let bar = self.bar.clone();
        move |warning| bar.suspend(|| warn(warning))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
