//! The commands of a site's steward: `review`, `approve` and `reject`.

use std::path::{Path, PathBuf};

use fedra_core::{Company, Result, bail, one_line};
use fedra_job::Job;
use fedra_privacy::Digest;
use fedra_site::{Decision, Enrolled, Policy, Review, Reviews};
use fedra_store::clock;
use serde_json::json;

use super::device::check_is_a_site;
use super::{join, output};

/// The coordinator is told the reason, in a small message.
const MAX_REASON_CHARS: usize = 500;

#[derive(clap::Args)]
pub struct ReviewOptions {
    /// The job to show, by the start of its hash
    hash: Option<String>,
    /// This site's home
    #[arg(long, value_name = "DIR")]
    home: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ApproveOptions {
    /// The job's hash; for a job that has come, the first 32 digits are enough
    hash: String,
    /// This site's home
    #[arg(long, value_name = "DIR")]
    home: PathBuf,
}

#[derive(clap::Args)]
pub struct RejectOptions {
    #[command(flatten)]
    job: ApproveOptions,
    /// Why, which the coordinator is told
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

pub fn waiting(home: &Path) -> Result<Vec<Review>> {
    let reviews = Reviews::of(home);
    let all = reviews.all()?.into_iter().map(|review| Ok(reviews.is_waiting(&review)?.then_some(review)));
    all.filter_map(Result::transpose).collect()
}

pub fn review(ReviewOptions { hash, home, json }: ReviewOptions) -> Result<()> {
    check_is_a_site(&home)?;
    if let Some(hash) = hash {
        return show(&home, &Reviews::of(&home).find(&hash)?, json);
    }
    let waiting = waiting(&home)?;
    if json {
        return output::print_json(&waiting);
    } else if waiting.is_empty() {
        return output::print("No job is waiting for approval.");
    }
    let lines = waiting.iter().map(|Review { hash, time, concerns, .. }| {
        let rule = if concerns.is_empty() { "approval = \"always\"" } else { "the rules on singling out" };
        format!("{hash}  came {}, held by {rule}", clock::text(*time))
    });
    output::tell("Waiting for approval. Add a hash to this command to see that job.");
    output::print(Vec::from_iter(lines).join("\n"))
}

fn show(home: &Path, review @ Review { hash, job, notes, concerns, .. }: &Review, json: bool) -> Result<()> {
    let (policy, reviews) = (Policy::read(home)?.unwrap_or_default(), Reviews::of(home));
    let min_clients = Enrolled::read(home)?.map_or(0, |site| policy.min_inputs(site.fingerprint));
    let disclosure =
        join::disclosure(&Job::from_peer(job)?, &policy, Company { sites: Some(review.sites), min_clients });
    let decision = if reviews.is_waiting(review)? { None } else { reviews.decision(*hash)? };
    if json {
        let mut all = json!(review);
        (all["disclosure"], all["decision"]) = (json!(disclosure), json!(decision));
        return output::print_json(&all);
    }
    let rule = match concerns.is_empty() {
        true => "It is held because the policy has approval = \"always\". No rule on small or close sets holds it.".into(),
        false => format!("It is held by the policy's rules on singling out, such as min_count:{}", list(concerns)),
    };
    let state = match decision {
        Some(Decision::Approved { .. }) => "It is approved.".into(),
        Some(Decision::Rejected { reason }) => format!("It is rejected: {reason}"),
        None => format!(
            "It is waiting for approval. Decide with `fedra approve` or `fedra reject`, and its hash:\n{hash}"
        ),
    };
    let here =
        if notes.is_empty() { String::new() } else { format!("With this site's data:{}\n\n", list(notes)) };
    output::print(format!("{}\n\n{disclosure}\n\n{here}{rule}\n\n{state}", join::quoted(job)))
}

pub fn approve(options: ApproveOptions) -> Result<()> {
    let (hash, concerns) = options.find("approve")?;
    Reviews::of(&options.home).decide(hash, &Decision::Approved { concerns: concerns.clone() })?;
    let despite =
        if concerns.is_empty() { ".".into() } else { format!(", despite this:{}", list(&concerns)) };
    output::tell(format!("Approved {hash}{despite}\nA `fedra join` that waits for it starts now."));
    Ok(())
}

pub fn reject(RejectOptions { job, reason }: RejectOptions) -> Result<()> {
    if reason.trim().is_empty() || reason.chars().count() > MAX_REASON_CHARS {
        bail!("--reason takes 1 to {MAX_REASON_CHARS} characters");
    }
    let (hash, _) = job.find("reject")?;
    Reviews::of(&job.home).decide(hash, &Decision::Rejected { reason: one_line(&reason) })?;
    output::tell(format!("Rejected {hash}. This site declines it, and tells the coordinator the reason."));
    Ok(())
}

impl ApproveOptions {
    /// The job's whole hash and its concerns. A whole hash may be that of a job which has yet to come.
    fn find(&self, command: &str) -> Result<(Digest, Vec<String>)> {
        check_is_a_site(&self.home)?;
        Reviews::check_hash(&self.hash, &format!("`fedra {command}`"))
            .map_err(|it| it.help("`fedra review` lists them whole"))?;
        let reviews = Reviews::of(&self.home);
        match serde_json::from_value::<Digest>(json!(self.hash)) {
            Ok(hash) if reviews.all()?.iter().all(|review| review.hash != hash) => {
                output::warn(
                    "this site has not held that job, so check the hash; the decision applies if it comes",
                );
                Ok((hash, Vec::new()))
            }
            _ => reviews.find(&self.hash).map(|review| (review.hash, review.concerns)),
        }
    }
}

fn list(items: &[String]) -> String {
    items.iter().map(|item| format!("\n  - {}", one_line(item))).collect()
}
