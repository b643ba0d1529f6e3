//! Built-in models under differential privacy: inputs that need no survey, and each person's gradient.

use std::collections::BTreeSet;

use fedra_core::algorithm::dpsgd::{self, Gradients};
use fedra_core::coordinator::DROWNED_BELOW;
use fedra_core::privacy::Mechanism;
#[cfg(feature = "coordinator")]
use fedra_core::sum::Totals;
use fedra_core::update::{Update, Values};
use fedra_data::{Encoding, TableSpec};
use fedra_nn::{Engine, Examples};
use serde::{Deserialize, Serialize};

use super::dataset::{Contents, Share};
use super::shape::{Built, ImageShape, Input, Workshop};
use super::survey::FACTS;
use super::text::TextShape;
use crate::error::{Error, Result};
use crate::job::Job;

/// All that a site declares before a private run. None of it depends on what any row holds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Fact {
    ImageSize([usize; 3]),
    /// The batches in its epoch, from which the coordinator works out the ε of a given noise.
    Batches(u32),
}

/// Whether the coordinator needs any [`Fact`].
#[cfg(feature = "coordinator")]
pub fn needs_declarations(job: &Job) -> bool {
    job.settings.data.classes.is_some() || declares_batches(job)
}

fn declares_batches(job: &Job) -> bool {
    job.plan
        .privacy
        .as_ref()
        .is_some_and(|it| it.mechanism == Mechanism::Record && it.noise_multiplier.is_some())
}

pub fn declare(job: &Job, share: &Share) -> Update {
    let batches =
        declares_batches(job).then(|| Fact::Batches(dpsgd::batches(&job.plan.local, share.people().len())));
    let facts = image_size(share).map(Fact::ImageSize).into_iter().chain(batches);
    let facts = facts.map(|fact| serde_json::to_string(&fact).expect("a fact is plain data"));
    Update::new(0).with(FACTS, Values::Names(facts.collect()))
}

fn image_size(share: &Share) -> Option<[usize; 3]> {
    if let Contents::Images { train, .. } = &share.dataset.contents { Some(train.size()) } else { None }
}

/// The image sizes and the batch counts among the sites' declarations.
#[cfg(feature = "coordinator")]
pub fn read_declarations(totals: Option<&Totals>) -> (BTreeSet<[usize; 3]>, BTreeSet<u32>) {
    let (mut sizes, mut batches) = (BTreeSet::new(), BTreeSet::new());
    for fact in
        totals.iter().flat_map(|totals| totals.names(FACTS)).flat_map(|fact| serde_json::from_str(fact))
    {
        match fact {
            Fact::ImageSize(size) => sizes.insert(size),
            Fact::Batches(count) => batches.insert(count.max(1)),
        };
    }
    (sizes, batches)
}

/// The model's input, from the job's own words and the `sizes` of the sites' images.
pub fn declared_input(
    job: &Job,
    table: Option<&(TableSpec, Vec<String>)>,
    sizes: BTreeSet<[usize; 3]>,
) -> Result<Input> {
    if let Some(shape) = TextShape::of(job) {
        return Ok(Input::Text(shape));
    }
    let Some((spec, features)) = table else {
        let class_counts = vec![0; job.settings.data.classes.unwrap_or(0)];
        return Ok(Input::Images(ImageShape { size: super::survey::only_size(sizes)?, class_counts }));
    };
    let encoding = Encoding::declared(spec, features).map_err(|error| {
        job.error("privacy", format!("rules out a survey of the data, and {}", error))
            .help("declare public bounds in [data.ranges] and categories in [data.levels]; `fedra init --private` drafts them")
    });
    Ok(Input::Encoding(Box::new(encoding?)))
}

/// A warning if record-level noise will leave little to learn from sites like this one, so many of which train.
pub fn drowning(workshop: &Workshop, share: &Share, sites: usize) -> Option<String> {
    let (job, people) = (&workshop.job, share.people().len());
    let privacy = job.plan.privacy.as_ref().filter(|privacy| privacy.mechanism == Mechanism::Record)?;
    let table = super::table_spec(job).zip(share.dataset.table().map(fedra_data::Table::feature_names));
    let input = declared_input(job, table.as_ref(), image_size(share).into_iter().collect()).ok()?;
    let values = Built::new(workshop.describe(input)).ok()?.blueprint.layout.narrow_len();
    let account = privacy.site_account(&job.plan, people).ok()?;
    let schedule = account.schedule;
    let sums = schedule.steps as f64 * f64::from(job.plan.rounds.min(account.max_releases)) * sites as f64;
    let ratio =
        account.noise_multiplier * (values as f64 / sums).sqrt() / (people as f64 * schedule.sampling_rate);
    (DROWNED_BELOW * ratio > 1.0).then(|| {
        format!(
            "the noise will drown the signal: over the whole run it is {ratio:.1} times the most that sites of {people} \
             people can teach a model of {values} values. Use a smaller model, more data or a larger epsilon"
        )
    })
}

/// Each person's gradient, which is the mean over their rows.
pub struct PersonGradients<'a> {
    pub engine: &'a mut Engine,
    pub examples: Examples<'a>,
    /// Each person's rows that the model has a class for. A person without any still counts, and adds nothing.
    pub people: Vec<Vec<u32>>,
}

impl Gradients for PersonGradients<'_> {
    fn load(&mut self, parameters: &[f32]) {
        self.engine.load(parameters);
    }

    fn gradient(&mut self, person: usize, gradient: &mut [f32]) {
        self.engine.gradient(self.examples, &self.people[person], gradient);
    }
}

/// A class beyond the declared ones would be skipped in silence, since no survey counts it.
pub fn check_classes(job: &Job, labels: &[u8], path: &std::path::Path) -> Result<()> {
    match job.settings.data.classes.zip(labels.iter().max()) {
        Some((classes, &highest)) if usize::from(highest) >= classes => {
            let problem =
                format!("{} has the label {highest}, and the job has {classes} classes", path.display());
            Err(Error::new(problem).help("set `data.classes`"))
        }
        _ => Ok(()),
    }
}
