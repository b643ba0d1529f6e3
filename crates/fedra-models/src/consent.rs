//! The forms of a job with a built-in model: all that it takes from a site.

use fedra_core::{EXAMPLES, Form, Forms, Purpose, Role};
use fedra_job::settings::{Data, Format, Task};
use fedra_job::{Folds, Job};
use fedra_learn::PUBLISHED_MODEL;

use crate::private::declares_batches;
use crate::scores::errors;
use crate::survey::{FACTS, FIGURES, FLOW};

/// `features` are those of a file at hand, for a job that does not list its own.
pub fn builtin_forms(job: &Job, features: Option<&[String]>) -> Forms {
    let training = match job.has_trees() {
        true => crate::trees::forms(job).into_iter().filter(|_| job.plan.rounds > 0).collect(),
        false => job.training.forms(&job.plan),
    };
    let data = &job.settings.data;
    let once = match job.settings.model.initial {
        Some(_) => "Once, unless `model.initial` is a model that Fedra saved",
        None => "Once",
    };
    let surveyed = if job.plan.privacy.is_some() { declarations(job) } else { survey(data, features) };
    let surveyed = surveyed
        .into_iter()
        .filter(|(is_sent, ..)| *is_sent)
        .map(|(_, role, lanes, phrase)| Form::new(Purpose::Survey, once).with(role, lanes, phrase));
    let min_count = data.min_count.unwrap_or(1);
    let unmasked = match data.format {
        Some(Format::Idx) => "The size of each site's images and its highest class are not masked.".into(),
        Some(Format::Text) => "Text needs no survey of names, so nothing about it goes unmasked.".into(),
        _ => format!(
            "Names cannot be added up, so the survey's are not masked. Unless the job declares them, the coordinator \
             sees which site has which kinds of column, and which categories and label values at least {min_count} people \
             there share. It does not see how many."
        ),
    };
    let small_sites = data.min_count.map(|_| {
        format!(
            "A site with fewer than {min_count} people to train on still sends all that is listed above, \
             unless its policy has `min_count`: with one person, it can amount to their record."
        )
    });
    let published = if data.text.is_some() { PUBLISHED_TEXT_MODEL } else { PUBLISHED_MODEL }.into();
    let flow = (!data.include.0.is_empty() && job.plan.privacy.is_none()).then(|| {
        Form::new(Purpose::Survey, "Once").with(
            Role::Statistic,
            &[FLOW],
            "how many rows it has, and how many are left after each condition",
        )
    });
    let all = flow
        .into_iter()
        .chain(surveyed)
        .chain(training)
        .chain(job.plan.shares_metrics().then(|| evaluation(data, job.settings.evaluation.folds.is_some())))
        .chain(job.plan.has_noisy_metrics().then(|| noisy_evaluation(data)))
        .chain(
            job.settings
                .evaluation
                .folds
                .map(|it| folds(it, if job.has_trees() { Purpose::Compute } else { Purpose::Train })),
        )
        .collect();
    Forms { all, unmasked, small_sites, published, withheld: Vec::new() }
}

const PUBLISHED_TEXT_MODEL: &str = "Every site receives the model. There is no differential privacy, so it may repeat \
    lines that it was trained on, word for word; `fedra audit` tests that.";

/// Whether the job asks for it, its lanes, and what they hold.
type Item = (bool, Role, &'static [&'static str], String);

fn declared(is_sent: bool, phrase: impl Into<String>) -> Item {
    (is_sent, Role::Declaration, &[FACTS], phrase.into())
}

fn counted(is_sent: bool, phrase: &str) -> Item {
    (is_sent, Role::Statistic, &[FIGURES, EXAMPLES], phrase.into())
}

fn declarations(job: &Job) -> Vec<Item> {
    vec![
        declared(job.settings.data.format == Some(Format::Idx), "the size of its images"),
        declared(declares_batches(job).is_some(), "how many batches its count of people fills, unmasked"),
    ]
}

/// An item is left out only where the job's declarations rule it out.
fn survey(data: &Data, features: Option<&[String]>) -> Vec<Item> {
    match data.format {
        Some(Format::Idx) => {
            return vec![
                declared(true, "the size of its images"),
                counted(true, "how many images it has of each class"),
            ];
        }
        Some(Format::Text) => {
            return vec![counted(
                true,
                "the number of its training lines. No list of its words or characters is sent",
            )];
        }
        _ => {}
    }
    let is_declared = |column: &String| names(data.ranges.keys().chain(data.levels.keys()), column);
    let any_undeclared = |holds: &dyn Fn(&String) -> bool| {
        features.is_none_or(|all| all.iter().any(|it| !is_declared(it) && holds(it)))
    };
    let is_regression = data.task == Some(Task::Regression);
    let is_label_declared = if data.task == Some(Task::Binary) {
        !data.negative.0.is_empty()
    } else {
        data.label.iter().any(is_declared)
    };
    let common = format!("that at least {} people there share", data.min_count.unwrap_or(1));
    let kinds = format!(
        "for each feature without declared `ranges` or `levels`, whether it holds numbers, dates or text; \
         each of its categories {common}; and the number of rows with a rarer one"
    );
    let moments = "the count, sum and sum of squares of each number or date column without a declared range";
    vec![
        declared(any_undeclared(&|_| true), kinds),
        counted(any_undeclared(&|column| !names(&data.categorical.0, column)), moments),
        counted(
            !data.commonest.is_empty(),
            &format!("for the columns in `commonest`, the number of rows in each category {common}"),
        ),
        counted(is_regression && !is_label_declared, "the sum and sum of squares of the label"),
        declared(!is_regression && !is_label_declared, format!("each label value {common}")),
        counted(!is_regression, "the number of training rows in each class"),
        counted(is_regression, "the number of training rows"),
    ]
}

fn names<'a>(declared: impl IntoIterator<Item = &'a String>, column: &str) -> bool {
    declared.into_iter().any(|name| name.eq_ignore_ascii_case(column))
}

fn evaluation(data: &Data, has_folds: bool) -> Form {
    let form = Form::new(
        Purpose::Evaluate,
        format!(
            "At each evaluation, for its held-out {}",
            if data.text.is_some() { "lines" } else { "rows" }
        ),
    );
    // Only a job for a table or text can rule it out: a folder of images may have its own test set.
    let has_fraction =
        [data.test_fraction, data.validation_fraction].into_iter().flatten().any(|share| share > 0.0);
    if data.format != Some(Format::Idx) && data.split.is_none() && !has_fraction && !has_folds {
        return form;
    }
    let phrase = match data.task.unwrap_or_default() {
        Task::Binary => {
            "their number, summed errors, and a fine histogram of the model's scores for each class, in which a bin \
             often holds one person. Where scores crowd together, the coordinator may ask again with bins of its choice"
        }
        Task::Multiclass => {
            "their number, summed errors and, with up to 32 classes, how many of each class were taken for each other"
        }
        Task::NextCharacter => "their number, their number of characters, and summed errors",
        Task::Regression => {
            "their number, summed errors, the sum and sum of squares of the label, and for the final scores the summed \
 predictions and labels of up to ten groups, each of at least `min_count` people"
        }
    };
    form.with(Role::Metric, &[EXAMPLES, "test/*", "validation/*", errors::LANES], phrase)
}

fn folds(folds: Folds, purpose: Purpose) -> Form {
    let each = match folds {
        Folds::Sites => "each site".into(),
        Folds::Count(count) => format!("each of {count} folds of its rows"),
    };
    let phrase = "as many rounds again, on all other rows whether held out or not, and then an evaluation of those left out";
    Form::new(purpose, format!("Then, leaving out {each} in turn")).with(Role::Delta, &[], phrase)
}

fn noisy_evaluation(data: &Data) -> Form {
    let sums = match data.task.unwrap_or_default() {
        Task::Binary => "a histogram of the model's scores for each class",
        Task::Regression => "their number and their summed squared errors",
        _ => "how many the model gets right and wrong",
    };
    let form = Form::new(Purpose::Evaluate, "Once, for its held-out people");
    form.with(Role::Statistic, &[fedra_core::NoisyMetrics::LANE], format!("{sums}, with noise"))
}
