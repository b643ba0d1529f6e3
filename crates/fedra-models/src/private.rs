//! Built-in models under differential privacy, whose inputs need no survey.

use std::collections::BTreeSet;

use fedra_core::{Rejection, Result, Totals, Turn, Update, Values};
use fedra_data::{Encoding, TableSpec};
use fedra_job::{Job, table_spec};
use fedra_learn::dpsgd::DpSgd;
use serde::{Deserialize, Serialize};

use crate::dataset::{Contents, Share};
use crate::shape::{Built, ImageShape, Input, ModelFactory, TextShape};
use crate::survey::{FACTS, only_size};

/// All that a site declares before a private run. None of it depends on any one person, except through a noisy count.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Fact {
    ImageSize([usize; 3]),
    /// The batches in its epoch, from which the coordinator works out the ε of a given noise.
    Batches(u32),
}

pub fn needs_declarations(job: &Job) -> bool {
    job.settings.data.classes.is_some() || declares_batches(job).is_some()
}

pub fn declares_batches(job: &Job) -> Option<DpSgd<'_>> {
    DpSgd::new(&job.plan, &job.training.local).filter(|dp_sgd| dp_sgd.needs_batches())
}

pub fn declare(job: &Job, share: &Share, turn: &Turn) -> Result<Update, Rejection> {
    let batches = |dp_sgd: DpSgd| {
        Ok::<_, Rejection>(Fact::Batches(
            dp_sgd.batches(dp_sgd.people(turn.headcount(share.people().len())?)),
        ))
    };
    let facts = image_size(share)
        .map(Fact::ImageSize)
        .into_iter()
        .chain(declares_batches(job).map(batches).transpose()?);
    let facts = facts.map(|fact| serde_json::to_string(&fact).expect("a fact is plain data"));
    Ok(Update::new(0).with(FACTS, Values::Names(facts.collect())))
}

pub fn image_size(share: &Share) -> Option<[usize; 3]> {
    if let Contents::Images { train, .. } = &share.dataset.contents {
        Some(train.images.shape())
    } else {
        None
    }
}

/// The image sizes and the batch counts among the sites' declarations.
pub fn read_declarations(totals: &Totals) -> (BTreeSet<[usize; 3]>, BTreeSet<u32>) {
    let (mut sizes, mut batches) = (BTreeSet::new(), BTreeSet::new());
    for fact in totals.names(FACTS).iter().flat_map(|fact| serde_json::from_str(fact)) {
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
        return Ok(Input::Images(ImageShape { size: only_size(sizes)?, class_counts }));
    };
    let encoding = Encoding::declared(spec, features).map_err(|error| {
        job.error("privacy", format!("rules out a survey of the data, and {}", error))
            .help("declare public bounds in [data.ranges] and categories in [data.levels]; `fedra init --private` drafts them")
    });
    Ok(Input::Encoding(Box::new(encoding?)))
}

/// A warning if record-level noise will leave little to learn from sites like this one, so many of which train.
pub fn drowning(factory: &ModelFactory, share: &Share, sites: usize) -> Option<String> {
    let (job, dp_sgd) = (&factory.job, DpSgd::new(&factory.job.plan, &factory.job.training.local)?);
    let table = table_spec(&job.settings).zip(share.dataset.table().map(fedra_data::Table::feature_names));
    let input = declared_input(job, table.as_ref(), image_size(share).into_iter().collect()).ok()?;
    let values = Built::new(factory.describe(input)).ok()?.blueprint.layout.narrow_len();
    dp_sgd.drowning(values, share.people().len(), sites)
}
