//! `[data]`. Text, the next-character task and the LSTM go together, and with nothing that needs labels.

use fedra_core::rules::{Verdict, refuse, unused};

use super::{BELOW_ONE, is_site_name, only_keys, within};
use crate::settings::{Data, Format, ModelKind, PartitionKind, Settings, Task};

/// The keys that a study has too.
pub fn check_shared(data: &Data) -> Verdict {
    refuse(
        !data.table.iter().all(|name| is_site_name(name)),
        "data.table",
        "is not a name",
        "use 1 to 64 printable characters",
    )?;
    refuse(
        data.reference.values().any(|level| level.0.len() != 1),
        "data.reference",
        "needs one level for each column",
        "write it as `{ sex = \"female\" }`",
    )
}

pub fn check(settings @ Settings { data, model, training, .. }: &Settings) -> Verdict {
    if model.kind == ModelKind::External {
        return unused(*data != Data::default(), "data", "an external model, whose trainer reads its own");
    }
    let under = "a network; it is for trees, and for a study's `glm` or `cox`";
    unused(data.weights.is_some() && !settings.has_trees(), "data.weights", under)?;
    if data.test_fraction == Some(1.0) {
        let help =
            "lower it; or to score a saved model on every row, set `model.initial` and `training.rounds = 0`";
        refuse(
            training.rounds > 0 || model.initial.is_none(),
            "data.test_fraction",
            "is 1, which leaves no row to train on",
            help,
        )?;
        unused(
            data.validation_fraction.is_some_and(|share| share != 0.0),
            "data.validation_fraction",
            "`test_fraction = 1`",
        )?;
    } else {
        within("data.test_fraction", data.test_fraction, BELOW_ONE)?;
        let rest = (0.0..1.0 - data.test_fraction.unwrap_or(0.0), "at least 0, leaving rows to train on");
        within("data.validation_fraction", data.validation_fraction, rest)?;
    }
    unused(
        !data.reference.is_empty() && model.kind != ModelKind::Linear,
        "data.reference",
        "a model that is not linear",
    )?;
    if data.format == Some(Format::Text) {
        check_text(settings)?;
    } else {
        let help = "set `data.format = \"text\"`";
        refuse(model.kind == ModelKind::Lstm, "model.kind", "is lstm, which needs text", help)?;
        refuse(
            data.task == Some(Task::NextCharacter),
            "data.task",
            "is next-character, which needs text",
            help,
        )?;
        refuse(data.text.is_some(), "data.text", "has no effect unless the format is text", help)?;
    }
    if data.format == Some(Format::Idx) {
        refuse(
            data.task != Some(Task::Multiclass),
            "data.task",
            "must be multiclass for IDX images",
            "remove it",
        )?;
        let for_images =
            ["format", "task", "test_fraction", "validation_fraction", "split_seed", "classes", "table"];
        return only_keys("data", data, &for_images, "IDX images");
    }
    let help = "name the column to predict, or let `fedra init FILE --label COLUMN` write the job";
    refuse(data.label.is_none() && data.text.is_none(), "data.label", "is missing", help)?;
    if data.split.is_some() {
        unused(data.test_fraction.is_some(), "data.test_fraction", "a `split` column")?;
        unused(data.validation_fraction.is_some(), "data.validation_fraction", "a `split` column")?;
        unused(data.split_seed.is_some(), "data.split_seed", "a `split` column")?;
    }
    Ok(())
}

fn check_text(Settings { data, model, training, simulation, .. }: &Settings) -> Verdict {
    refuse(
        data.task != Some(Task::NextCharacter),
        "data.task",
        "must be next-character for text",
        "remove it",
    )?;
    refuse(
        model.kind != ModelKind::Lstm,
        "model.kind",
        "must be lstm for text",
        "set `model.kind = \"lstm\"`",
    )?;
    refuse(data.text.is_none(), "data.text", "is missing", "name the column that holds the lines")?;
    let for_reading = ["format", "task", "text", "columns", "sheet", "table"];
    let for_splitting = ["subject", "split", "split_seed", "test_fraction", "validation_fraction"];
    only_keys("data", data, &[&for_reading[..], &for_splitting].concat(), "text")?;
    let in_order = "text and no `subject`, since each client then holds out its last lines";
    unused(data.split_seed.is_some() && data.subject.is_none(), "data.split_seed", in_order)?;
    unused(training.class_weight.is_some(), "training.class_weight", "text")?;
    let Some(kind) = simulation.partition.as_ref().map(|partition| partition.kind) else { return Ok(()) };
    let needs_labels =
        matches!(kind, PartitionKind::Shards | PartitionKind::Dirichlet | PartitionKind::Feature);
    let problem = format!("is {kind}, but text has no labels or features to divide by");
    refuse(needs_labels, "simulation.partition.kind", &problem, "use column, iid or quantity")
}
