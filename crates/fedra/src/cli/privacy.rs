//! `fedra privacy`.

use fedra_core::{Error, Result};
use fedra_privacy::accountant::{Accountant, AccountingError};

use super::output;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(group = clap::ArgGroup::new("given").required(true).args(["noise_multiplier", "epsilon"]))]
pub struct Options {
    /// The probability that a client or record takes part in a step; 1 for no sampling
    #[arg(long, value_name = "Q")]
    sampling_rate: f64,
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
}

pub fn run(options: Options) -> Result<()> {
    let account = account(&options).map_err(Error::new)?;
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
    let table = output::table(&rows.map(|(name, value)| vec![name.to_owned(), value]));
    let sampling = if sampling_rate < 1.0 {
        "\nIt holds only if each is sampled independently at every step, and the sample stays secret."
    } else {
        ""
    };
    output::print(format!(
        "{table}\nEpsilon is an upper bound for adding or removing one client or record.{sampling}"
    ))
}

fn account(options: &Options) -> Result<Account, AccountingError> {
    let &Options { sampling_rate, noise_multiplier, epsilon: target_epsilon, steps, delta, .. } = options;
    let accountant = Accountant::new(sampling_rate, steps, delta)?;
    let noise_multiplier = match target_epsilon {
        Some(target) => accountant.calibrate(target)?,
        None => noise_multiplier.expect("the command line has one or the other"),
    };
    let epsilon = accountant.epsilon(noise_multiplier)?;
    let epsilon_rdp = accountant.epsilon_rdp(noise_multiplier)?;
    Ok(Account { epsilon, epsilon_rdp, noise_multiplier, sampling_rate, steps, delta, target_epsilon })
}

/// To four decimals. Rounding to the nearest could claim more privacy than there is.
fn rounded_up(epsilon: f64) -> String {
    format!("{:.4}", (epsilon * 1e4).ceil() / 1e4)
}
