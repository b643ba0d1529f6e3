//! Text, the next-character task and the LSTM go together, and with nothing that needs labels.

use super::Rules;
use crate::error::Result;
use crate::job::settings::{Format, ModelKind, PartitionKind, Settings, Task};

impl Rules<'_> {
    pub(super) fn text(&self) -> Result<()> {
        let Settings { data, model, training, simulation, .. } = self.settings;
        if data.format != Some(Format::Text) {
            let help = "set `data.format = \"text\"`";
            self.refuse(model.kind == ModelKind::Lstm, "model.kind", "is lstm, which needs text", help)?;
            let is_next = data.task == Some(Task::NextCharacter);
            self.refuse(is_next, "data.task", "is next-character, which needs text", help)?;
            return self.refuse(
                data.text.is_some(),
                "data.text",
                "has no effect unless the format is text",
                help,
            );
        }
        let is_other = data.task != Some(Task::NextCharacter);
        self.refuse(is_other, "data.task", "must be next-character for text", "remove it")?;
        let is_other = model.kind != ModelKind::Lstm;
        self.refuse(is_other, "model.kind", "must be lstm for text", "set `model.kind = \"lstm\"`")?;
        self.refuse(data.text.is_none(), "data.text", "is missing", "name the column that holds the lines")?;
        let for_text = [
            "format",
            "task",
            "text",
            "columns",
            "sheet",
            "subject",
            "split",
            "split_seed",
            "test_fraction",
            "validation_fraction",
        ];
        self.only_keys("data", data, &for_text, "text")?;
        let in_order = "text and no `subject`, since each client then holds out its last lines";
        self.unused(data.split_seed.is_some() && data.subject.is_none(), "data.split_seed", in_order)?;
        self.unused(training.class_weight.is_some(), "training.class_weight", "text")?;
        let Some(partition) = &simulation.partition else { return Ok(()) };
        self.refuse(
            matches!(
                partition.kind,
                PartitionKind::Shards | PartitionKind::Dirichlet | PartitionKind::Feature
            ),
            "simulation.partition.kind",
            &format!("is {}, but text has no labels or features to divide by", partition.kind),
            "use column, iid or quantity",
        )
    }
}
