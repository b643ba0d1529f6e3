//! Forms: all that a job takes from a site, lane by lane and in plain words.
//!
//! Both the consent text and the [`Guard`](crate::Guard) read the forms, so a lane that the text does not describe
//! cannot be sent.

use fedra_privacy::masking::{Graph, GraphRule};

use crate::message::Purpose;
use crate::plan::Plan;

/// Stands for an update's number of examples, as if that were a lane.
pub const EXAMPLES: &str = "examples";
/// Stands for the same number, where it counts people and not rows.
pub const PEOPLE: &str = "people";

/// What a lane is, which decides how the guard treats it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A change to the model, or a figure that follows from it.
    Delta,
    /// A count or a sum over training rows.
    Statistic,
    /// How well the model does. A site's policy may withhold it.
    Metric,
    /// Names. They cannot be added up, so they alone may leave unmasked in a secure job.
    Declaration,
}

/// One line of the consent text, with the lanes that it describes.
#[derive(Clone, Debug)]
pub struct Form {
    purpose: Purpose,
    /// When it is sent, such as "Once".
    occasion: String,
    phrases: Vec<String>,
    /// A name that ends in `*` stands for all that begin like it.
    lanes: Vec<(String, Role)>,
}

impl Form {
    /// A form that takes nothing yet. It lets a site be asked, and answer with zeros.
    pub fn new(purpose: Purpose, occasion: impl Into<String>) -> Form {
        Form { purpose, occasion: occasion.into(), phrases: Vec::new(), lanes: Vec::new() }
    }

    /// The same, for a question that each of the `rounds` may ask.
    pub fn in_each_round(purpose: Purpose, rounds: u32) -> Form {
        Form::new(purpose, format!("In each of up to {}", crate::counted(rounds, "round")))
    }

    /// Adds `lanes`, and the `phrase` that says what they hold.
    pub fn with(mut self, role: Role, lanes: &[&str], phrase: impl Into<String>) -> Form {
        self.lanes.extend(lanes.iter().map(|&lane| (lane.to_owned(), role)));
        self.phrases.push(phrase.into());
        self
    }

    fn line(&self) -> Option<String> {
        let (last, others) = self.phrases.split_last()?;
        let others: String = others.iter().map(|phrase| format!("{phrase}, ")).collect();
        Some(format!("{}: {others}{}{last}.", self.occasion, if others.is_empty() { "" } else { "and " }))
    }
}

/// A job's forms, with the sentences about protection that only its computations can write.
#[derive(Clone, Debug, Default)]
pub struct Forms {
    pub all: Vec<Form>,
    /// What the coordinator still sees of each site under secure aggregation.
    pub unmasked: String,
    /// What a very small site gives away without secure aggregation.
    pub small_sites: Option<String>,
    /// What every site receives, and what that may reveal without differential privacy.
    pub published: String,
    /// The lanes of an evaluation that this site sends as zeros, since too few people are behind them.
    pub withheld: Vec<&'static str>,
}

/// The sites that a coordinator can choose among for a secure sum.
#[derive(Clone, Copy, Default)]
pub struct Company {
    /// Their number, if it is known.
    pub sites: Option<usize>,
    /// The fewest inputs that the reader's own policy allows.
    pub min_clients: usize,
}

impl Forms {
    pub(crate) fn lanes(&self, purpose: Purpose) -> Option<impl Iterator<Item = (&str, Role)>> {
        // A calibration is a round of training of which only the range leaves.
        let purpose = if purpose.trains() { Purpose::Train } else { purpose };
        let mut forms = self.all.iter().filter(move |form| form.purpose == purpose).peekable();
        forms
            .peek()
            .is_some()
            .then(|| forms.flat_map(|form| form.lanes.iter().map(|(lane, role)| (&**lane, *role))))
    }

    /// The role of `lane` by the closest name that a form has for it.
    pub(crate) fn role(&self, purpose: Purpose, lane: &str) -> Option<Role> {
        self.lanes(purpose)?
            .filter(|(name, _)| stands_for(name, lane))
            .max_by_key(|(name, _)| name.len())
            .map(|it| it.1)
    }

    pub(crate) fn withholds(&self, lane: &str) -> bool {
        self.withheld.iter().any(|name| stands_for(name, lane))
    }

    /// What leaves a site, a sentence for each form.
    pub fn leaves(&self) -> Vec<String> {
        self.all.iter().filter_map(Form::line).collect()
    }

    /// Who can learn what from it, on this plan's pipeline.
    pub fn protection(&self, plan: &Plan, company: Company) -> Vec<String> {
        let covered = "Every site receives each round's model, which the guarantee covers.";
        let Some(secure) = plan.secure else {
            if plan.privacy.is_some() {
                return vec![
                    "The coordinator sees each site's contribution on its own.".into(),
                    covered.into(),
                ];
            }
            let rows = std::iter::once(SMALL_SUMS).chain(self.small_sites.as_deref());
            return vec![Vec::from_iter(rows).join(" "), IN_THE_OPEN.into(), self.published.clone()];
        };
        let min_clients = secure.min_clients.max(company.min_clients);
        let collusion = match plan.has_fixed_cohort {
            true => format!("{FIXED_COHORT}{OWN_SITES}"),
            false => collusion(secure.rule, min_clients, company.sites) + OWN_SITES,
        };
        let mut sentences = match plan.privacy {
            Some(_) => vec![
                format!(
                    "Secure aggregation shows the coordinator only totals over at least {min_clients} sites."
                ),
                collusion,
            ],
            None => {
                let totals = format!(
                    "Secure aggregation masks every number. The coordinator learns who took part, and only the totals over \
                     at least {min_clients} sites. A total is still one site's figure if the others add nothing, as \
                     when they withhold their metrics."
                );
                let when = if plan.has_fixed_cohort { "" } else { "when it drops out, or " };
                vec![totals, self.unmasked.clone(), collusion, DIFFERENCING.replace("{when}", when)]
            }
        };
        sentences.extend((min_clients < 3).then(|| TWO_SITES.into()));
        sentences.push(if plan.privacy.is_some() { covered.into() } else { self.published.clone() });
        sentences
    }
}

fn stands_for(name: &str, lane: &str) -> bool {
    name.strip_suffix('*').map_or(name == lane, |start| lane.starts_with(start))
}

/// How many sites a coordinator needs on its side, in the sum that suits it best. It chooses who is in each.
fn collusion(rule: GraphRule, min_clients: usize, sites: Option<usize>) -> String {
    const LARGEST_COMPLETE: usize = 255;
    let sizes = min_clients..=sites.unwrap_or(100).min(LARGEST_COMPLETE + 1).max(min_clients);
    let (complete, sparse): (Vec<_>, Vec<_>) =
        sizes.filter_map(|size| rule.graph(size as u32).ok()).partition(|graph| graph.is_complete());
    let withstood = complete.iter().map(|graph| graph.colluders_withstood(min_clients)).min();
    let mut text = match withstood {
        None | Some(0) => {
            "With a single site on its side, a coordinator that cheats could unmask another.".into()
        }
        Some(1) => {
            "The masks hold against a coordinator that cheats with 1 site on its side, and not with 2.".into()
        }
        Some(most) => format!(
            "The masks hold against a coordinator that cheats with {most} sites on its side, and not with {}.",
            most + 1
        ),
    };
    if let Some(Graph { size, .. }) = sparse.first() {
        text += &format!(" In a sum of {size} or more, they hold only if it follows the protocol.");
    }
    text
}

const FIXED_COHORT: &str = "Every site is in every sum, and a site refuses a sum over other sites than the run's first. \
    The masks hold against a coordinator that cheats with all but two of the sites on its side, though it then knows \
    the total of those two.";
const OWN_SITES: &str =
    " It can enrol sites of its own, and a site keeps those out only by pinning its `peers` in its policy.";
const SMALL_SUMS: &str =
    "No row is sent as such, but a count or sum over very few people can give away their own values.";
const IN_THE_OPEN: &str = "Secure aggregation is off, so the coordinator sees each site's contribution on its own. \
    An update can reveal the rows behind it, above all when they are few, so the sites must trust the coordinator.";
const DIFFERENCING: &str = "The coordinator can still work out a site's part by comparing a total that has it with \
    a like one that does not: {when}when the others run the job again without it. No site can \
    prevent that alone. It takes every site pinning the same `peers`, with a `min_clients` that counts them all, \
    and keeping that policy for as long as it keeps the data.";
const TWO_SITES: &str = "The job allows a sum of two sites. Each of the two can then subtract its own update, and learn the other's.";
