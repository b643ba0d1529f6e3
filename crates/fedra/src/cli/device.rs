//! The commands of a device's owner: `pause`, `resume`, `withdraw` and `fetch`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fedra_core::{Result, counted, error};
use fedra_site::{Participation, SiteHome};
use fedra_store::names;

use super::{interrupt_flag, output};

#[derive(clap::Args)]
pub struct OwnerOptions {
    /// This site's home
    #[arg(long, value_name = "DIR")]
    home: PathBuf,
}

#[derive(clap::Args)]
pub struct FetchOptions {
    /// The invitation, needed only the first time
    #[arg(env = "FEDRA_INVITATION", hide_env_values = true)]
    invitation: Option<String>,
    /// This site's home
    #[arg(long, value_name = "DIR")]
    home: PathBuf,
    /// The folder for the model, which replaces one fetched earlier
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// How long to keep trying to reach the coordinator [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    patience: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn choose(choice: Participation, OwnerOptions { home }: OwnerOptions) -> Result<()> {
    check_is_a_site(&home)?;
    choice.save(&home)?;
    output::tell(match choice {
        Participation::Active => {
            "Resumed. This site takes part whenever `fedra join` runs and it is eligible."
        }
        Participation::Paused => "Paused. A running `fedra join` stops work, and waits for `fedra resume`.",
        _ => "Withdrawn. A running `fedra join` leaves, and none starts until `fedra resume`.",
    });
    Ok(())
}

/// A mistyped home must not leave the owner believing that a decision has been made.
pub fn check_is_a_site(home: &Path) -> Result<()> {
    match SiteHome::has_key(home) {
        true => Ok(()),
        false => {
            Err(error!("{} is not a site's home", home.display()).help("give the --home of `fedra join`"))
        }
    }
}

pub fn fetch(FetchOptions { invitation, home, out, patience, json }: FetchOptions) -> Result<()> {
    let mut fetch = crate::Fetch::new(home, &out).interrupt(interrupt_flag()?).0;
    fetch.invitation = invitation.filter(|text| !text.is_empty());
    fetch.patience = patience.unwrap_or(fetch.patience);
    let fetched = fetch.run()?;
    if json {
        return output::print_json(&fetched);
    }
    let (which, path) = (if fetched.finished { "final model" } else { "model" }, out.join(names::MODEL));
    output::print(format!("The {which} after {} is {}", counted(fetched.rounds, "round"), path.display()))
}
