//! The structured log of `serve` and `join`, on stderr.

use std::io;

use fedra_core::one_line;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
#[derive(clap::Args)]
pub struct LogOptions {
    /// The format of the log on stderr
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogOptions {
    pub fn is_json(&self) -> bool {
        matches!(self.log, Format::Json)
    }

    pub fn start(&self) {
        let log =
            tracing_subscriber::fmt().with_writer(|| OneLine).with_target(false).log_internal_errors(false);
        // A host program that has its own subscriber keeps it.
        let _ = match self.log {
            Format::Text => log.try_init(),
            Format::Json => log.json().flatten_event(true).try_init(),
        };
    }
}

/// For a command without a log: shows how far a long read has come, and no other event.
pub fn show_progress() {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| OneLine)
        .with_target(false)
        .with_level(false)
        .without_time();
    let only_progress = Targets::new().with_target(fedra_data::PROGRESS, tracing::Level::INFO);
    let _ =
        tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(only_progress).try_init();
}

/// Keeps each event on one line of stderr, whatever text it quotes. The subscriber writes an event at once.
struct OneLine;

impl io::Write for OneLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        io::stderr()
            .write_all((one_line(String::from_utf8_lossy(event).trim_end()) + "\n").as_bytes())
            .map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
