//! What a job takes from a site and what protects it, in plain words.

use std::fmt;

use fedra_core::privacy::{Mechanism, Spending};

use crate::guarantee::Guarantee;
use crate::job::Job;
use crate::job::settings::{Data, Format, Task};

/// What leaves a site under a job, and who can learn what from it.
#[derive(serde::Serialize)]
pub struct Disclosure {
    columns: Option<Vec<String>>,
    pub leaves: Vec<String>,
    pub protection: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub privacy: Option<Guarantee>,
}

impl Disclosure {
    /// `features` are those of a file at hand, for a job that does not list its own.
    pub fn of(job: &Job, features: Option<&[String]>, spending: Option<&Spending>) -> Disclosure {
        let data = &job.settings.data;
        let features =
            features.map(<[String]>::to_vec).or_else(|| data.features.clone().map(|names| names.0));
        let features = features.or(data.text.as_ref().map(|_| Vec::new()));
        let once = match job.settings.model.initial {
            Some(_) => "Once, unless `model.initial` is a model that Fedra saved",
            None => "Once",
        };
        let surveyed =
            if job.plan.privacy.is_some() { declarations(job) } else { survey(data, features.as_deref()) };
        let mut leaves: Vec<_> = surveyed.iter().map(|item| format!("{once}: {item}.")).collect();
        let others = [&data.label, &data.text, &data.subject, &data.split].into_iter().flatten().cloned();
        let columns = features.map(|features| features.into_iter().chain(others).collect());
        let update = match job.plan.mechanism() {
            None => ", the size of that change, its number of training examples, and its training metrics",
            Some(Mechanism::Central) => ", clipped",
            Some(Mechanism::Local | Mechanism::Distributed) => ", clipped and with noise",
            Some(Mechanism::Record) => ", with noise in every step, and its number of people",
        };
        let rounds = job.plan.rounds;
        leaves.extend((rounds > 0).then(|| {
            format!(
                "In each of up to {rounds} rounds: the change that its training made to the model{update}."
            )
        }));
        leaves.extend(
            (job.plan.local.algorithm == fedra_core::algorithm::Algorithm::Scaffold)
                .then(|| "With each change: how its mean gradient has moved.".into()),
        );
        leaves
            .extend((may_hold_rows_out(data) && job.plan.shares_metrics()).then(|| evaluation(data).into()));
        Disclosure {
            columns,
            leaves,
            protection: protection(job),
            privacy: Guarantee::planned(job, spending),
        }
    }
}

fn declarations(job: &Job) -> Vec<String> {
    let privacy = job.plan.privacy.as_ref();
    let sends_batches =
        privacy.is_some_and(|it| it.mechanism == Mechanism::Record && it.noise_multiplier.is_some());
    let items = [
        (job.settings.data.format == Some(Format::Idx), "the size of its images"),
        (sends_batches, "how many batches its people fill, unmasked"),
    ];
    items.into_iter().filter(|(is_sent, _)| *is_sent).map(|(_, item)| item.into()).collect()
}

fn survey(data: &Data, features: Option<&[String]>) -> Vec<String> {
    match data.format {
        None => Vec::new(),
        Some(Format::Idx) => vec!["the size of its images, and how many it has of each class".into()],
        Some(Format::Text) => {
            vec!["the number of its training lines. No list of its words or characters is sent".into()]
        }
        Some(Format::Table) => table_survey(data, features),
    }
}

/// An item is left out only where the job's declarations rule it out.
fn table_survey(data: &Data, features: Option<&[String]>) -> Vec<String> {
    let has_range = |column: &String| names(data.ranges.keys(), column);
    let has_levels = |column: &String| names(data.levels.keys(), column);
    let any_feature = |holds: &dyn Fn(&String) -> bool| {
        features.is_none_or(|all| {
            all.iter().any(|column| !has_range(column) && !has_levels(column) && holds(column))
        })
    };
    let has_undeclared = any_feature(&|_| true);
    let may_have_numbers = any_feature(&|column| !names(&data.categorical.0, column));
    let is_regression = data.task == Some(Task::Regression);
    let is_label_declared =
        !data.negative.0.is_empty() || data.label.iter().any(|label| has_range(label) || has_levels(label));
    let common = format!("that at least {} people there share", data.min_count.unwrap_or(1));
    let items = [
        (
            has_undeclared,
            format!(
                "for each feature without declared `ranges` or `levels`, whether it holds numbers, dates or text; \
                 each of its categories {common}; and the number of rows with a rarer one"
            ),
        ),
        (
            may_have_numbers,
            "the count, sum and sum of squares of each number or date column without a declared range".into(),
        ),
        (is_regression && !is_label_declared, "the sum and sum of squares of the label".into()),
        (!is_regression && !is_label_declared, format!("each label value {common}")),
        (!is_regression, "the number of training rows in each class".into()),
        (is_regression, "the number of training rows".into()),
    ];
    items.into_iter().filter_map(|(is_sent, item)| is_sent.then_some(item)).collect()
}

fn names<'a>(declared: impl IntoIterator<Item = &'a String>, column: &str) -> bool {
    declared.into_iter().any(|name| name.eq_ignore_ascii_case(column))
}

/// Only a job for a table or text can rule it out: a folder of images or a trainer may have its own test set.
fn may_hold_rows_out(data: &Data) -> bool {
    let fractions = [data.test_fraction, data.validation_fraction];
    !matches!(data.format, Some(Format::Table | Format::Text))
        || data.split.is_some()
        || fractions.into_iter().flatten().any(|share| share > 0.0)
}

fn evaluation(data: &Data) -> &'static str {
    match data.task {
        None => {
            "At each evaluation: the number of held-out examples, and the metrics that its trainer reports."
        }
        Some(Task::Binary) => {
            "At each evaluation, for its held-out rows: their number, summed errors, and a fine histogram of the \
             model's scores for each class, in which a bin often holds one person."
        }
        Some(Task::Multiclass) => {
            "At each evaluation, for its held-out rows: their number, summed errors and, with up to 32 classes, how \
             many of each class were taken for each other."
        }
        Some(Task::NextCharacter) => {
            "At each evaluation, for its held-out lines: their number, their number of characters, and summed errors."
        }
        Some(Task::Regression) => {
            "At each evaluation, for its held-out rows: their number, summed errors, and the sum and sum of squares \
             of the label."
        }
    }
}

fn protection(job: &Job) -> Vec<String> {
    let data = &job.settings.data;
    if job.plan.privacy.is_some() {
        let sums = job.plan.secure.map_or(
            "The coordinator sees each site's contribution on its own.".into(),
            |secure| {
                format!(
                    "Secure aggregation shows the coordinator only totals over at least {} sites.",
                    secure.min_clients
                )
            },
        );
        return vec![sums, "Every site receives each round's model, which the guarantee covers.".into()];
    }
    let mut items = match job.plan.secure {
        Some(secure) => with_secure_aggregation(data, secure.min_clients),
        None => without_secure_aggregation(data),
    };
    let model = if data.text.is_some() {
        "Every site receives the model. There is no differential privacy, so it may repeat lines that it was \
         trained on, word for word; `fedra audit` tests that."
    } else {
        "Every site receives the model, with the shared means and categories. There is no differential privacy, so \
         the model may reveal something about the people that it was trained on."
    };
    items.push(model.into());
    items
}

fn without_secure_aggregation(data: &Data) -> Vec<String> {
    let mut rows = String::from(
        "No row is sent as such, but a count or sum over very few people can give away their own values.",
    );
    if let Some(min_count) = data.min_count {
        rows += &format!(
            " A site with fewer than {min_count} people to train on still sends all that is listed above: \
             with one person, it can amount to their record."
        );
    }
    let trust = "Secure aggregation is off, so the coordinator sees each site's contribution on its own. An update can \
                 reveal the rows behind it, above all when they are few, so the sites must trust the coordinator.";
    vec![rows, trust.into()]
}

fn with_secure_aggregation(data: &Data, min_clients: usize) -> Vec<String> {
    let unmasked = match data.format {
        Some(Format::Table) => format!(
            "Names cannot be added up, so the survey's are not masked. Unless the job declares them, the coordinator \
             sees which site has which kinds of column, and which categories and label values at least {} people \
             there share. It does not see how many.",
            data.min_count.unwrap_or(1)
        ),
        Some(Format::Idx) => "The size of each site's images and its highest class are not masked.".into(),
        Some(Format::Text) => "Text needs no survey of names, so nothing about it goes unmasked.".into(),
        None => "The names of the trainer's metrics are not masked.".into(),
    };
    let mut items = vec![
        format!(
            "Secure aggregation masks every number. The coordinator learns who took part, and only the totals over \
             at least {min_clients} sites. A total is still one site's figure if the others add nothing, as \
             when they withhold their metrics."
        ),
        unmasked,
        "The coordinator can still work out a site's part by comparing a total that has it with a like one that does \
         not, as when it drops out; or by summing it with colluding or fake sites. A site prevents both by pinning \
         its `peers` in its policy, with a `min_clients` that counts them all and itself."
            .into(),
    ];
    items.extend((min_clients < 3).then(|| {
        "The job allows a sum of two sites. Each of the two can then subtract its own update, and learn the other's.".into()
    }));
    items
}

impl fmt::Display for Disclosure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(columns) = &self.columns {
            let names: Vec<_> = columns.iter().map(|name| fedra_core::message::printable(name)).collect();
            writeln!(f, "Columns used: {}.\n", names.join(", "))?;
        }
        let list = |items: &[String]| items.iter().map(|item| format!("\n  - {item}")).collect::<String>();
        write!(f, "What leaves a site:{}\n\nWho learns what:{}", list(&self.leaves), list(&self.protection))?;
        self.privacy
            .iter()
            .try_for_each(|privacy| write!(f, "\n\nThe guarantee:{}", list(&privacy.paragraphs())))
    }
}
