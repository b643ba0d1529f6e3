//! The keys of boosted trees.

use fedra_core::rules::{Verdict, refuse, unused};

use super::{UP_TO_ONE, only_keys, within};
use crate::settings::{Format, SecureCohort, Settings, Task};

pub fn check(settings @ Settings { model, data, secure_aggregation, simulation, .. }: &Settings) -> Verdict {
    if !settings.has_trees() {
        let of_networks = ["kind", "hidden", "initial", "personal", "buffers"];
        return only_keys("model", model, &of_networks, &format!("`kind = \"{}\"`", model.kind));
    }
    refuse(
        data.format != Some(Format::Table),
        "model.kind",
        "is trees, which need a table",
        "use another kind",
    )?;
    within("model.depth", model.depth, (1..=16, "from 1 to 16"))?;
    within("model.bins", model.bins, (2..=1000, "from 2 to 1000"))?;
    for (key, value) in
        [("l2", model.l2), ("min_child_weight", model.min_child_weight), ("min_gain", model.min_gain)]
    {
        within(&format!("model.{key}"), value, (0.0..1e30, "at least 0"))?;
    }
    within("model.row_fraction", model.row_fraction, UP_TO_ONE)?;
    within("model.column_fraction", model.column_fraction, UP_TO_ONE)?;
    let has_no_order = !model.monotone.is_empty() && data.task == Some(Task::Multiclass);
    refuse(
        has_no_order,
        "model.monotone",
        "needs one output, and a multiclass model has several",
        "remove it",
    )?;
    unused(!data.ranges.is_empty(), "data.ranges", "trees, which go only by the order of a column's values")?;
    let is_flexible = secure_aggregation.cohort == Some(SecureCohort::Flexible);
    refuse(is_flexible, "secure_aggregation.cohort", "is always fixed for trees", "remove it")?;
    let shares_rows = simulation.partition.as_ref().is_some_and(|partition| partition.examples.is_some());
    unused(shares_rows, "simulation.partition.examples", "trees, which count each row once")
}
