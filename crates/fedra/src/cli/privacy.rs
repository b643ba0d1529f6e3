//! `fedra privacy`.

use fedra_core::{Error, Result, bail};
use fedra_job::Job;
use fedra_privacy::accountant::{Accountant, AccountingError};
use fedra_privacy::correlated::{self, Strategy, Turns};

use super::output;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(group = clap::ArgGroup::new("given").required(true).args(["noise_multiplier", "epsilon"]))]
pub struct Options {
    /// The probability that a client or record takes part in a step; 1 for no sampling
    #[arg(long, value_name = "Q", required_unless_present = "correlated")]
    sampling_rate: Option<f64>,
    /// The noise's standard deviation over the clipping norm
    #[arg(long, value_name = "Z")]
    noise_multiplier: Option<f64>,
    /// Find the least noise that stays within this epsilon
    #[arg(long, value_name = "E")]
    epsilon: Option<f64>,
    /// How many noisy sums are released
    #[arg(long, value_name = "T")]
    steps: u64,
    /// The guarantee's delta, well below one over the number of clients or records
    #[arg(long, value_name = "D")]
    delta: f64,
    /// Correlate the noise across steps, as `privacy.correlated` does; there is then no sampling
    #[arg(long, requires = "min_separation")]
    correlated: bool,
    /// The fewest steps from one turn of a client to its next
    #[arg(long, value_name = "B", requires = "correlated", value_parser = clap::value_parser!(u32).range(1..))]
    min_separation: Option<u32>,
    /// The most turns of one client [default: as many as fit]
    #[arg(long, value_name = "K", requires = "correlated", value_parser = clap::value_parser!(u32).range(1..))]
    max_participations: Option<u32>,
    /// The decay of each buffer, in place of the one buffer that Fedra would tune
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', requires_all = ["correlated", "scales"])]
    decays: Vec<f64>,
    /// The scale of each buffer
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', requires = "decays")]
    scales: Vec<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Account {
    epsilon: f64,
    epsilon_rdp: f64,
    noise_multiplier: f64,
    sampling_rate: f64,
    steps: u64,
    delta: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_epsilon: Option<f64>,
    #[serde(flatten)]
    correlation: Option<Correlation>,
}

#[derive(serde::Serialize)]
struct Correlation {
    /// Each one's decay and scale.
    buffers: Vec<[f64; 2]>,
    sensitivity: f64,
    gain: f64,
}

pub fn run(options: Options) -> Result<()> {
    let account = account(&options, correlation(&options)?).map_err(Error::new)?;
    if options.json {
        return output::print_json(&account);
    }
    let Account { epsilon, epsilon_rdp, noise_multiplier, sampling_rate, steps, delta, .. } = account;
    let rows = [
        ("epsilon", rounded_up(epsilon)),
        ("epsilon by RDP (looser)", rounded_up(epsilon_rdp)),
        ("delta", format!("{delta:e}")),
        ("noise multiplier", noise_multiplier.to_string()),
        ("sampling rate", sampling_rate.to_string()),
        ("steps", steps.to_string()),
    ];
    let correlated = account.correlation.iter().flat_map(|it| {
        [
            ("sensitivity", rounded_up(it.sensitivity)),
            ("times less noise than independent", format!("{:.2}", it.gain)),
        ]
    });
    let table = output::table(&Vec::from_iter(
        rows.into_iter().chain(correlated).map(|(name, value)| vec![name.to_owned(), value]),
    ));
    let sampling = if sampling_rate < 1.0 {
        "\nIt holds only if each is sampled independently at every step, and the sample stays secret."
    } else {
        ""
    };
    output::print(format!(
        "{table}\nEpsilon is an upper bound for adding or removing one client or record.{sampling}"
    ))
}

fn correlation(options: &Options) -> Result<Option<Correlation>> {
    let Some(separation) = options.min_separation else { return Ok(None) };
    if options.sampling_rate.is_some_and(|rate| rate != 1.0)
        || !(1..=correlated::MAX_ROUNDS.into()).contains(&options.steps)
    {
        bail!("correlated noise takes no sampling, and from 1 to {} steps", correlated::MAX_ROUNDS);
    }
    let turns = Turns {
        rounds: options.steps as u32,
        separation,
        most: options.max_participations.unwrap_or(u32::MAX),
    };
    let buffers =
        Vec::from_iter(options.decays.iter().zip(&options.scales).map(|(&decay, &scale)| [decay, scale]));
    let strategy = if buffers.is_empty() { Some(Strategy::tuned(turns)) } else { Strategy::new(buffers) };
    let Some(strategy) = strategy.filter(|_| options.decays.len() == options.scales.len()) else {
        bail!(
            "each buffer needs a decay above 0 and at most 1, and a scale of at least 0; the scales add up to at most 1"
        );
    };
    Ok(Some(Correlation {
        buffers: strategy.buffers().to_vec(),
        sensitivity: strategy.sensitivity(turns),
        gain: strategy.gain(turns),
    }))
}

fn account(options: &Options, correlation: Option<Correlation>) -> Result<Account, AccountingError> {
    let &Options { sampling_rate, noise_multiplier, epsilon: target_epsilon, steps, delta, .. } = options;
    // Correlated noise makes all the steps one Gaussian mechanism.
    let (sums, sensitivity) = correlation.as_ref().map_or((steps, 1.0), |it| (1, it.sensitivity));
    let sampling_rate = sampling_rate.unwrap_or(1.0);
    let accountant = Accountant::new(sampling_rate, sums, delta)?;
    let noise_multiplier = match target_epsilon {
        Some(target) => accountant.calibrate(target)? * sensitivity,
        None => noise_multiplier.expect("the command line has one or the other"),
    };
    let (epsilon, epsilon_rdp) = (
        accountant.epsilon(noise_multiplier / sensitivity)?,
        accountant.epsilon_rdp(noise_multiplier / sensitivity)?,
    );
    Ok(Account {
        epsilon,
        epsilon_rdp,
        noise_multiplier,
        sampling_rate,
        steps,
        delta,
        target_epsilon,
        correlation,
    })
}

/// The deviation of the noise on each value of a record-level run's mean gradient, by who adds it.
#[derive(serde::Serialize)]
pub struct NoiseChoices {
    local: f64,
    distributed: f64,
    pooled: f64,
    #[serde(skip)]
    is_shared: bool,
}

impl NoiseChoices {
    /// For so many `sites` with so many `people` in all. Each choice gets the same rounds and sampling rate.
    pub fn of(job: &Job, sites: usize, people: impl FnOnce() -> usize) -> Option<NoiseChoices> {
        let privacy = job.plan.record_privacy().filter(|_| (2..=500).contains(&sites))?;
        let (rate, rounds) =
            (privacy.shared_rate.unwrap_or(fedra_job::settings::SAMPLING_RATE), job.plan.own_rounds());
        let multiplier =
            Accountant::new(rate, rounds.into(), privacy.delta).ok()?.calibrate(privacy.epsilon?).ok()?;
        let (pooled, sites) = (
            multiplier * privacy.clip? / (rate * people().max(1) as f64 * f64::from(rounds).sqrt()),
            sites as f64,
        );
        Some(NoiseChoices {
            local: pooled * sites.sqrt(),
            distributed: pooled * (sites / (sites - 1.0)).sqrt(),
            pooled,
            is_shared: job.plan.shares_noise(),
        })
    }
}

impl std::fmt::Display for NoiseChoices {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let choices = [
            ("each site adds all of it", self.local, !self.is_shared),
            ("the sites share it, with `noise = \"distributed\"`", self.distributed, self.is_shared),
            ("one party holds all the rows", self.pooled, false),
        ];
        let rows = choices.map(|(who, noise, is_own)| {
            vec![who.into(), format!("{noise:.2e}"), if is_own { "this job" } else { "" }.into()]
        });
        write!(
            f,
            "At this ε, the noise on the run's mean gradient is about this much if:\n{}",
            output::table(&rows)
        )
    }
}

/// To four decimals. Rounding to the nearest could claim more privacy than there is.
fn rounded_up(epsilon: f64) -> String {
    format!("{:.4}", (epsilon * 1e4).ceil() / 1e4)
}
