//! The commands that operate a federation through its home: `invite`, `members`, `revoke` and `status`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fedra_coordinator::Federation;
use fedra_core::{Result, count, counted, error};
use fedra_job::rounded_up;
use fedra_report::Status;
use fedra_site::{Budget, Enrolled, Participation};
use fedra_store::{Verified, clock, files};
use serde_json::json;

use super::output;

const LOCAL_URL: &str = "https://localhost:7443";

#[derive(clap::Args)]
pub struct HomeOptions {
    /// The federation's home
    #[arg(long, value_name = "DIR")]
    home: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct InviteOptions {
    /// The sites' names; use those of the simulation to get the same model
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    common: HomeOptions,
    /// The address at which sites reach the coordinator [default: the last one given]
    #[arg(long, value_parser = fedra_net::check_url)]
    url: Option<String>,
    /// How many sites each invitation admits; several are named NAME-1, NAME-2 and so on
    #[arg(long, value_name = "N", default_value_t = 1)]
    uses: u32,
    /// How long the invitations last
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = humantime::parse_duration)]
    expires: Duration,
}

#[derive(clap::Args)]
pub struct RevokeOptions {
    /// The site to shut out
    name: String,
    /// The federation's home
    #[arg(long, value_name = "DIR")]
    home: PathBuf,
}

pub fn invite(InviteOptions { names, common, url, uses, expires }: InviteOptions) -> Result<()> {
    let federation = Federation::open_or_found(&common.home)?;
    let url = url.or(federation.url()?).unwrap_or_else(|| {
        output::warn(format!(
            "without --url, sites will look for {LOCAL_URL}, which serves only for a trial"
        ));
        LOCAL_URL.into()
    });
    let invitations = federation.invite(&names, &url, uses, expires)?;
    let texts = invitations.iter().map(fedra_net::Invitation::to_text);
    if common.json {
        let invitations =
            names.iter().zip(texts).map(|(name, text)| json!({ "name": name, "invitation": text }));
        return output::print_json(&invitations.collect::<Vec<_>>());
    }
    output::tell(format!(
        "Invitations to {url} for {}, in that order. Send each privately.",
        names.join(", ")
    ));
    output::print(texts.collect::<Vec<_>>().join("\n"))
}

pub fn members(HomeOptions { home, json }: HomeOptions) -> Result<()> {
    let members = Federation::read(&home)?.members()?;
    if json {
        return output::print_json(&members);
    }
    let rows = members.into_iter().map(|member| {
        let detail = member
            .fingerprint
            .map(|key| key.to_string())
            .or(member.expires.map(|time| format!("until {time}")));
        vec![
            member.name,
            format!("{:?}", member.standing).to_lowercase(),
            detail.unwrap_or_default(),
            member.version.unwrap_or_default(),
        ]
    });
    let header = ["site", "standing", "fingerprint", "version"].map(str::to_owned).to_vec();
    output::print(output::table(&std::iter::once(header).chain(rows).collect::<Vec<_>>()))
}

pub fn revoke(RevokeOptions { name, home }: RevokeOptions) -> Result<()> {
    Federation::open(&home)?.revoke(&name)?;
    output::tell(format!("Revoked {name}. A running coordinator shuts it out within a second."));
    Ok(())
}

pub fn status(HomeOptions { home, json }: HomeOptions) -> Result<()> {
    if let Some(enrolled) = Enrolled::read(&home)? {
        return site_status(&home, enrolled, json);
    }
    let federation = Federation::read(&home)?;
    let (fingerprint, url) = (federation.fingerprint(), federation.url()?.unwrap_or_default());
    let (serving, status) = (federation.is_serving(), Status::left_in(&home));
    if json {
        return output::print_json(
            &json!({ "federation": fingerprint, "url": url, "serving": serving, "run": status }),
        );
    }
    let mut text = format!("Federation {fingerprint}\nat {url}\n");
    let Some(Status { run, rounds_done, rounds, phase, metrics, sites, declined, .. }) = status else {
        return output::print(text + "It has served no job yet.");
    };
    let state = if serving { "Serving" } else { "No coordinator is running. The last run was" };
    let done = match rounds {
        0 => counted(rounds_done, "round"),
        _ => format!("{} of {}", count(rounds_done), counted(rounds, "round")),
    };
    text += &format!("\n{state} {}\n{done} done; {phase}\n", run.display());
    text.extend(metrics.iter().map(|(name, value)| format!("  {name} {value:.4}")));
    let sites = sites.into_iter().filter(|_| serving).map(|(name, state)| vec![name, state.in_words()]);
    text += &format!("\n\n{}", output::table(&sites.collect::<Vec<_>>()));
    text.extend(declined.iter().map(|(name, reason)| format!("\n{name} declined: {reason}")));
    output::print(text.trim_end())
}

fn site_status(home: &Path, enrolled: Enrolled, json: bool) -> Result<()> {
    let Enrolled { name, url, authority, fingerprint, certified, .. } = enrolled;
    let journals = files::children(&home.join("runs")).unwrap_or_default();
    let runs: Vec<_> = journals.iter().filter_map(|journal| Verified::read(journal).ok()).collect();
    let (renewed, charges) = (clock::text(certified), Budget::statement(home)?);
    let (epsilon, delta) = Budget::total(&charges);
    let of_change = charges.iter().fold(0.0, |total, charge| total + charge.epsilon_of_change());
    let (participation, waiting) = (Participation::read(home)?, super::steward::waiting(home)?);
    let waiting: Vec<_> = waiting.iter().map(|review| review.hash).collect();
    if json {
        return output::print_json(&json!({
            "site": name, "fingerprint": fingerprint, "federation": authority, "url": url, "renewed": renewed, "runs": runs,
            "privacy": { "epsilon": epsilon, "epsilon_of_change": of_change, "delta": delta, "runs": charges }, "participation": participation, "waiting": waiting,
        }));
    }
    let mut text = format!(
        "Site {name}, fingerprint {fingerprint}\nof federation {authority}\nat {url}, certified {renewed}"
    );
    if participation != Participation::Active {
        text += &format!("\nIt is {}; `fedra resume` ends that.", participation.word());
    }
    if !charges.is_empty() {
        text += &format!(
            "\nSpent on {} private run(s): ε = {}, δ = {delta:.1e}; for a change to one person's rows, ε = {}",
            charges.len(),
            rounded_up(epsilon),
            rounded_up(of_change)
        );
    }
    text.extend(
        waiting.iter().map(|hash| format!("\nThe job {hash} is waiting for approval; see `fedra review`.")),
    );
    for Verified { run, rounds, finished, head, .. } in runs {
        text += &format!(
            "\n  run {run:.16}: {}{}, head {head}",
            counted(rounds, "round"),
            if finished { ", finished" } else { "" }
        );
    }
    output::print(text)
}

/// The fingerprint of the federation that `home` belongs to, as its coordinator's or a site's.
pub fn federation_of(home: &Path) -> Result<fedra_privacy::PublicKey> {
    match Enrolled::read(home)? {
        Some(enrolled) => Ok(enrolled.authority),
        None if Federation::is_at(home) => Ok(Federation::read(home)?.fingerprint()),
        None => Err(error!("{} is neither a site's home nor a federation's", home.display())),
    }
}
