//! A job's differential privacy in words that a data protection officer can read.

use fedra_core::{Mechanism, Privacy, Spending, counted, printable};
use serde::{Deserialize, Serialize};

use crate::job::Job;
use crate::settings::Format;

/// What differential privacy guarantees for a job or a run, and what it leaves out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Guarantee {
    /// What is protected: `client` or `record`.
    pub unit: String,
    /// Who adds the noise: `central`, `local` or `distributed`.
    pub noise: String,
    /// An upper bound on ε. A job has none only while it depends on sites that are not at hand; a run always has.
    pub epsilon: Option<f64>,
    /// The bound where one unit's data is changed, and not added or removed. It is absent if it is the same, or if
    /// only the sites know it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epsilon_of_change: Option<f64>,
    /// The δ at which ε holds.
    pub delta: f64,
    /// The noise over the clipping norm, unless each site chose its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noise_multiplier: Option<f64>,
    /// Under correlated noise, the decay and the scale of each buffer. It is empty where independent noise does better.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation: Option<Vec<[f64; 2]>>,
    /// The attempts that were charged, failed ones included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub releases: Option<u32>,
    /// The guarantee, in words.
    pub statement: String,
    /// Who must be trusted for it to hold.
    pub trust: String,
    /// What it does not cover.
    pub unprotected: Vec<String>,
}

impl Job {
    /// The guarantee of a job that has yet to run, with its opened account if there is one.
    pub fn planned_guarantee(&self, spending: Option<&Spending>) -> Option<Guarantee> {
        let privacy = self.plan.privacy.as_ref()?;
        let accounts = spending.iter().flat_map(|spending| &spending.accounts);
        let costs = accounts.map(|it| it.epsilon(self.plan.own_rounds().min(it.max_releases), privacy.delta));
        Some(Guarantee::new(
            self,
            privacy,
            spending,
            privacy.epsilon.or(costs.reduce(f64::max)),
            self.plan.own_rounds(),
        ))
    }

    /// The guarantee of a run that has spent this much.
    pub fn guarantee(&self, spending: Option<&Spending>) -> Option<Guarantee> {
        let (privacy, spending) = self.plan.privacy.as_ref().zip(spending)?;
        let guarantee =
            Guarantee::new(self, privacy, Some(spending), Some(spending.epsilon(privacy)), spending.releases);
        Some(Guarantee { releases: Some(spending.releases), ..guarantee })
    }
}

impl Guarantee {
    fn new(
        job: &Job,
        privacy: &Privacy,
        spending: Option<&Spending>,
        epsilon: Option<f64>,
        releases: u32,
    ) -> Guarantee {
        let (unit, noise) = match privacy.mechanism {
            Mechanism::Central => ("client", "central"),
            Mechanism::Local => ("client", "local"),
            Mechanism::Distributed => ("client", "distributed"),
            Mechanism::Record if job.plan.shares_noise() => ("record", "distributed"),
            Mechanism::Record => ("record", "local"),
        };
        let calibrated = spending.and_then(|spending| Some(spending.accounts.first()?.noise_multiplier));
        let accounts = spending.iter().flat_map(|spending| &spending.accounts);
        let changes = accounts
            .map(|it| it.epsilon_of_change(privacy.mechanism, releases.min(it.max_releases), privacy.delta));
        let of_metrics = fedra_core::NoisyMetrics::of(&job.plan)
            .map(|it| it.account.epsilon_of_change(privacy.mechanism, 1, privacy.delta));
        let epsilon_of_change =
            changes.reduce(f64::max).map(|change| change.max(of_metrics.unwrap_or(0.0))).filter(|&change| {
                epsilon.is_some_and(|epsilon| change > epsilon) && job.settings.extends.is_none()
            });
        // The guarantee is the model's, so it takes in the run that this one extends.
        let epsilon =
            epsilon.map(|own| own + job.settings.extends.iter().filter_map(|it| it.epsilon).sum::<f64>());
        Guarantee {
            unit: unit.into(),
            noise: noise.into(),
            epsilon,
            epsilon_of_change,
            delta: total_delta(job, privacy),
            noise_multiplier: privacy.noise_multiplier.or(calibrated),
            correlation: privacy.correlation.as_ref().map(|strategy| strategy.buffers().to_vec()),
            releases: None,
            statement: statement(job, privacy, epsilon, epsilon_of_change),
            trust: trust(job, privacy),
            unprotected: unprotected(job, privacy),
        }
    }

    /// The statement, the trust and the exceptions, a paragraph each.
    #[doc(hidden)]
    pub fn paragraphs(&self) -> [String; 3] {
        [
            self.statement.clone(),
            self.trust.clone(),
            format!("Not protected: {}.", self.unprotected.join("; ")),
        ]
    }
}

fn total_delta(job: &Job, privacy: &Privacy) -> f64 {
    let Some(earlier) = job.settings.extends.as_ref().and_then(|it| it.delta) else { return privacy.delta };
    // A sum such as 3 × 10⁻⁵ would otherwise print with seventeen digits.
    format!("{:.9e}", privacy.delta + earlier).parse().expect("it is a number")
}

fn statement(job: &Job, privacy: &Privacy, epsilon: Option<f64>, epsilon_of_change: Option<f64>) -> String {
    let (unit, change) = match (privacy.mechanism, &job.settings.data.subject) {
        (Mechanism::Record, _) if job.is_external() => (
            "each person, as a site's trainer tells people apart".into(),
            "Whether or not training learns from one person's examples",
        ),
        (Mechanism::Record, Some(subject)) => (
            format!("each person, with all the rows of one `{}` at one site", printable(subject)),
            "Whether or not training learns from one person's rows",
        ),
        (Mechanism::Record, None) => ("each row".into(), "Whether or not training learns from one row"),
        (Mechanism::Local, _) => ("each client's whole data".into(), "Any change to one client's data"),
        _ => ("each client's whole data".into(), "Whether or not training learns from one client's data"),
    };
    let delta = total_delta(job, privacy);
    let Some(epsilon) = epsilon else {
        return format!(
            "Differential privacy protects {unit}, at δ = {delta:e}. The job sets the noise and no budget, so ε depends \
             on the sites; set `privacy.epsilon` to bound it."
        );
    };
    let meaning = match epsilon {
        ..=10.0 => format!(
            "{change} makes no outcome of the whole run more than {:.1} times as likely, but for a chance of δ",
            (epsilon.exp() * 10.0).ceil() / 10.0
        ),
        _ => "An ε this large is a weak guarantee: it rules out little".into(),
    };
    let unknown = match privacy.mechanism {
        Mechanism::Record => {
            " A change to one person's values costs more; in a deployment, `fedra status` at a site gives that ε."
        }
        Mechanism::Central | Mechanism::Distributed if job.settings.extends.is_some() => {
            " A change to one client's data costs more."
        }
        _ => "",
    };
    let changed = epsilon_of_change.map_or(unknown.into(), |epsilon| {
        let what = if privacy.mechanism == Mechanism::Record {
            "one person's values"
        } else {
            "one client's data, such as one person's rows in it"
        };
        format!(" For a change to {what}, ε is {}.", rounded_up(epsilon))
    });
    let metrics = match privacy.has_noisy_metrics {
        true => " The same holds for whether the scores use one held-out person's rows.",
        false => "",
    };
    let earlier = match job.settings.extends.as_ref().and_then(|it| it.epsilon) {
        Some(spent) => format!(
            " The rounds that this run extends took {} of that ε, and it spends the rest.",
            rounded_up(spent)
        ),
        None => String::new(),
    };
    let simulated = match job.plan.is_simulated {
        true => {
            " This was a simulation, whose noise follows the seed: the figure describes the job, not this model."
        }
        false => "",
    };
    format!(
        "Differential privacy protects {unit}, with ε = {} and δ = {delta:e}. {meaning}.{metrics}{changed}{earlier}{simulated}",
        rounded_up(epsilon)
    )
}

fn trust(job: &Job, privacy: &Privacy) -> String {
    let turns = privacy.min_separation.zip(privacy.max_participations).map(|(gap, most)| {
        let (most, gap) = (counted(most, "turn"), counted(gap, "round"));
        format!("Each client itself refuses over {most}, and a turn within {gap} of its last.")
    });
    let correlated = privacy.correlation.as_ref().map(|_| "The noise is correlated across rounds, so the coordinator must also keep its state secret until the run ends and deletes it.".into());
    let trainer = (job.is_external() && privacy.mechanism == Mechanism::Record).then(|| "A site's own trainer must work out each person's gradient from that person's examples alone, and keep nothing of it.".into());
    let memory = (job.is_external() && job.plan.samples_secretly())
        .then(|| "A client's own trainer must keep nothing of one turn for the next.".into());
    Vec::from_iter(
        [Some(adder_of_noise(job, privacy)), correlated, turns, trainer, memory].into_iter().flatten(),
    )
    .join(" ")
}

fn adder_of_noise(job: &Job, privacy: &Privacy) -> String {
    match (privacy.mechanism, job.plan.secure) {
_ if job.plan.shares_noise() => "Each site adds a share of the noise, and the coordinator sees only the sum over all sites. It need not be trusted, provided that at most one site colludes with it and that the others are real and add their shares. A site makes sure of who they are only by pinning its `peers`.".into(),
        (Mechanism::Central, Some(_)) => {
            "The coordinator must be trusted: it sees the sum of the updates before it adds the noise.".into()
        }
        (Mechanism::Central, None) if job.plan.samples_secretly() => {
            "The coordinator must be trusted: it sees each update, adds the noise, and keeps secret whom it drew for \
             each round. The guarantee is weaker against anyone who can tell that from the network or from how long \
             rounds take."
                .into()
        }
        (Mechanism::Central, None) => "The coordinator must be trusted: it sees each update, and adds the noise.".into(),
        (Mechanism::Distributed, _) => {
            "Each client adds a share of the noise, and the coordinator sees only a sum with enough shares in it. The \
             other clients must be real and add theirs: one of them may be curious, or the share that \
             `secure_aggregation.corruption` allows for, and no more may collude than the masks hold against. Above 100 clients in a round, or with `neighbours` set, the coordinator must also follow \
             the protocol."
                .into()
        }
        (Mechanism::Local | Mechanism::Record, _) => {
            "Nobody else must be trusted: each site adds all the noise itself, and keeps its own ledger.".into()
        }
    }
}

fn unprotected(job: &Job, privacy: &Privacy) -> Vec<String> {
    let (plan, data) = (&job.plan, &job.settings.data);
    let is_record = privacy.mechanism == Mechanism::Record;
    let items = [
        (
            plan.is_simulated && !privacy.has_noisy_metrics && !job.counts_with_noise(),
            "the metrics and counts that a simulation shows, which are the true ones",
        ),
        (
            plan.is_simulated && job.counts_with_noise(),
            "the metrics that a simulation shows, which are the true ones",
        ),
        (
            plan.is_simulated && privacy.has_noisy_metrics,
            "the counts and baselines that a simulation shows, which are the true ones",
        ),
        (
            privacy.shares_metrics,
            "the held-out rows, whose metrics are sent without noise and may choose the model",
        ),
        (
            is_record && plan.counts_exactly,
            "how many people each site trains on, which one person's presence in its file changes",
        ),
        (
            job.training.personal.is_on(),
            "each site's personal model, which it trains on its rows without noise",
        ),
        (
            job.exposes_personal_models(),
            "the training rows too, as far as the scores of that model show them, since those are sent without noise",
        ),
        (
            is_record && data.subject.is_none() && !job.is_external(),
            "a person's several rows together, unless `data.subject` names them",
        ),
        (
            is_record && job.is_external(),
            "a person's several examples together, unless the trainer counts them as one",
        ),
        (is_record && job.is_external(), "whether a site has as many people as its own policy's `min_rows`"),
        (
            is_record && !plan.shares_noise(),
            "a person's rows at several sites together, whose guarantees add up",
        ),
        (
            plan.shares_noise(),
            "a person's rows at several sites together, which move the one sum that many times as far",
        ),
        (!plan.samples_secretly(), "who takes part in each round"),
        (plan.is_fleet(), "each device's speed and hours, which show in the record and shape the model"),
        (data.format == Some(Format::Idx), "the size of the images"),
        (data.format == Some(Format::Table), "the `ranges` and `levels` written in the job"),
        (job.settings.model.initial.is_some(), "whatever the initial model was trained on"),
        (true, "how long a site takes, whether its file or its trainer fails, and whether its file changes"),
        (true, "other runs on the same data, such as those that tuned this job"),
    ];
    items.into_iter().filter(|(applies, _)| *applies).map(|(_, item)| item.into()).collect()
}

/// An ε to three decimals. Rounding to the nearest could claim more privacy than there is.
pub fn rounded_up(epsilon: f64) -> f64 {
    // The nudge keeps a budget such as 0.3 from being raised by the error of its own product.
    if epsilon < 1e12 { (epsilon * 1e3 * (1.0 - f64::EPSILON)).ceil() / 1e3 } else { epsilon }
}
