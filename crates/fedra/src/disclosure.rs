//! What a job takes from a site and what protects it, in plain words.

use std::fmt;

use crate::job::Job;
use crate::job::settings::{Data, Format, Task};

/// What leaves a site under a job, and who can learn what from it.
#[derive(serde::Serialize)]
pub struct Disclosure {
    columns: Option<Vec<String>>,
    leaves: Vec<String>,
    protection: Vec<String>,
}

impl Disclosure {
    /// `features` are those of a file at hand, for a job that does not list its own.
    pub fn of(job: &Job, features: Option<&[String]>) -> Disclosure {
        let data = &job.settings.data;
        let features =
            features.map(<[String]>::to_vec).or_else(|| data.features.clone().map(|names| names.0));
        let columns = features.map(|features| features.into_iter().chain(data.label.clone()).collect());
        let mut leaves = survey(data);
        if job.plan.rounds > 0 {
            leaves.push(format!(
                "In each of up to {} rounds: the change that its training made to the model, its number of training \
                 examples, and its training metrics.",
                job.plan.rounds
            ));
        }
        leaves.push(evaluation(data).into());
        Disclosure { columns, leaves, protection: protection() }
    }
}

fn survey(data: &Data) -> Vec<String> {
    match data.format {
        None => Vec::new(),
        Some(Format::Idx) => vec!["Once: the size of its images, and how many it has of each class.".into()],
        Some(Format::Table) => vec![
            format!(
                "Once: whether each column holds numbers or text, and each category or label value that at least {} \
                 people there share, unless the job declares that column's `levels`.",
                data.min_count.unwrap_or(1)
            ),
            "Once: the count, sum and sum of squares of each number column without a declared range; the number of \
             rows in each class; and the number with a rare category."
                .into(),
        ],
    }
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
            "At each evaluation, for its held-out rows: their number, and summed errors."
        }
        Some(Task::Regression) => {
            "At each evaluation, for its held-out rows: their number, summed errors, and the sum and sum of squares \
             of the label."
        }
    }
}

fn protection() -> Vec<String> {
    vec![
        "No row is sent.".into(),
        "The coordinator sees each site's contribution on its own. An update can reveal the rows behind it, above \
         all when they are few, so the sites must trust the coordinator."
            .into(),
        "Every site receives the model, with the shared means and categories. There is no differential privacy, so \
         the model may reveal something about the people that it was trained on."
            .into(),
    ]
}

impl fmt::Display for Disclosure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(columns) = &self.columns {
            let names: Vec<_> = columns.iter().map(|name| fedra_core::message::printable(name)).collect();
            writeln!(f, "Columns used: {}.\n", names.join(", "))?;
        }
        let list = |items: &[String]| items.iter().map(|item| format!("\n  - {item}")).collect::<String>();
        write!(f, "What leaves a site:{}\n\nWho learns what:{}", list(&self.leaves), list(&self.protection))
    }
}
