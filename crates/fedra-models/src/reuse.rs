//! Starting from a saved model: what of the job it overrules, and whether it may have seen the held-out rows.

use std::collections::BTreeMap;

use fedra_core::{Result, bail};
use fedra_data::column_key;
use fedra_job::settings::Format;
use fedra_job::{Job, table_spec};
use fedra_store::names;

use crate::shape::{Built, Description, Input};

/// How the warning begins.
pub const REUSED_ROWS: &str = "`model.initial` may have been trained on rows that this job holds out";

/// The `saved` model as this job's. It keeps its encoding, and takes the job's label.
pub(crate) fn adopt(saved: Built, job: &Job, mut warn: impl FnMut(String)) -> Result<Built> {
    fn adds<T: PartialEq>(ours: &BTreeMap<String, T>, theirs: &BTreeMap<String, T>) -> bool {
        ours.iter().any(|(name, it)| theirs.get(name) != Some(it))
    }
    let Some((encoding, ours)) = saved.encoding().zip(table_spec(&job.settings)) else { return Ok(saved) };
    let theirs = encoding.spec();
    let keys = [
        ("ranges", adds(&ours.ranges, &theirs.ranges)),
        ("levels", adds(&ours.levels, &theirs.levels)),
        ("commonest", adds(&ours.commonest, &theirs.commonest)),
    ];
    for (key, _) in keys.into_iter().filter(|(_, differs)| *differs) {
        warn(format!(
            "`data.{key}` does not change the inputs, since `model.initial` brings its own encoding"
        ));
    }
    if column_key(&ours.label) == column_key(&theirs.label) {
        return Ok(saved);
    }
    if encoding.has_feature(&ours.label) {
        bail!("`model.initial` takes `{}` as an input, so that cannot be the label", ours.label);
    }
    warn(format!(
        "`model.initial` was trained for `{}`, and keeps that label's scale or classes",
        theirs.label
    ));
    let input = Input::Encoding(encoding.relabelled(&ours).into());
    Built::new(Description { input, ..saved.description })
}

/// A warning, unless the job of the model's own run is beside it and splits the rows in the same way.
pub fn reused_rows(job: &Job) -> Option<String> {
    let (data, initial) = (&job.settings.data, job.settings.model.initial.as_ref()?);
    let has_own_test_set = data.format == Some(Format::Idx) && data.test_fraction.is_none();
    if has_own_test_set || (data.test_fraction == Some(0.0) && data.validation_fraction.is_none()) {
        return None;
    }
    let earlier = std::fs::read_to_string(initial.with_file_name(names::JOB))
        .ok()
        .and_then(|text| text.parse::<Job>().ok());
    let why = match earlier.filter(|earlier| earlier.settings.model.initial.is_none()) {
        Some(earlier) => format!("its run had another {}", difference(&earlier, job)?),
        None => "how its run split them is not known".into(),
    };
    Some(format!("{REUSED_ROWS}: {why}. The scores are fair only if it never saw these sites' rows"))
}

/// The first of the settings that decide the split in which two jobs differ.
fn difference(earlier: &Job, job: &Job) -> Option<&'static str> {
    let [then, now] = [earlier, job].map(|job| &job.settings);
    let (was, is) = (&then.data, &now.data);
    if is.split.is_some() {
        return (was.split != is.split).then_some("`data.split`");
    }
    let is_renamed = !then.simulation.sites.is_empty()
        && !now.simulation.sites.is_empty()
        && !now.simulation.sites.keys().all(|name| then.simulation.sites.contains_key(name));
    let is_redealt = then.simulation.partition != now.simulation.partition
        || (now.simulation.partition.is_some() && then.seed != now.seed);
    let differences = [
        (was.split_seed.unwrap_or(then.seed) != is.split_seed.unwrap_or(now.seed), "seed"),
        (was.test_fraction != is.test_fraction, "`data.test_fraction`"),
        (was.validation_fraction != is.validation_fraction, "`data.validation_fraction`"),
        (was.subject != is.subject, "`data.subject`"),
        (was.include != is.include, "`data.include`"),
        (was.label != is.label, "`data.label`"),
        (
            earlier.plan.privacy.is_some() || job.plan.privacy.is_some(),
            "split, or a secret one under `[privacy]`",
        ),
        (is_renamed || is_redealt, "set of clients"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}
