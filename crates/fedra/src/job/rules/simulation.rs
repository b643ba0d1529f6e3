//! Where a simulation's clients and their data come from.

use super::{KEEP_ONE, Rules, is_site_name};
use crate::error::Result;
use crate::job::settings::{Format, ModelKind, PartitionKind, Settings};

const MAX_CLIENTS: usize = 4_000_000;

impl Rules<'_> {
    pub(super) fn simulation(&self) -> Result<()> {
        let Settings { simulation, model, data, .. } = self.settings;
        self.within(
            "simulation.dropout",
            simulation.dropout.unwrap_or(0.0),
            0.0..1.0,
            "at least 0 and below 1",
        )?;
        let (has_sites, has_data) = (!simulation.sites.is_empty(), simulation.data.is_some());
        if model.kind == ModelKind::External {
            self.unused(has_sites, "simulation.sites", "an external model")?;
            self.unused(has_data, "simulation.data", "an external model")?;
        }
        self.refuse(has_sites && has_data, "simulation.data", "and `sites` are both set", KEEP_ONE)?;
        for name in simulation.sites.keys() {
            let problem = format!("has the name {name:?}");
            self.refuse(
                !is_site_name(name),
                "simulation.sites",
                &problem,
                "use 1 to 64 printable characters",
            )?;
        }
        let Some(partition) = &simulation.partition else {
            let help = "add partition = { kind = \"iid\", clients = 10 }";
            return self.refuse(has_data, "simulation.data", "needs a `partition`", help);
        };
        self.refuse(!has_data, "simulation.partition", "needs a file to divide", "set `simulation.data`")?;
        let kind = format!("`kind = \"{}\"`", partition.kind);
        let by_column = partition.kind == PartitionKind::Column;
        let stray_examples = partition.examples.is_some() && partition.kind != PartitionKind::Iid;
        let stray_shards = partition.per_client.is_some() && partition.kind != PartitionKind::Shards;
        self.unused(stray_examples, "simulation.partition.examples", &kind)?;
        let has_alpha = matches!(partition.kind, PartitionKind::Dirichlet | PartitionKind::Quantity);
        self.unused(partition.alpha.is_some() && !has_alpha, "simulation.partition.alpha", &kind)?;
        self.within(
            "simulation.partition.alpha",
            partition.alpha.unwrap_or(1.0),
            1e-12..=1e12,
            "from 1e-12 to 1e12",
        )?;
        self.unused(stray_shards, "simulation.partition.per_client", &kind)?;
        self.unused(!partition.by.0.is_empty() && !by_column, "simulation.partition.by", &kind)?;
        self.unused(partition.clients.is_some() && by_column, "simulation.partition.clients", &kind)?;
        self.at_least_one("simulation.partition.examples", partition.examples)?;
        self.at_least_one("simulation.partition.per_client", partition.per_client)?;
        if by_column {
            let images = data.format == Some(Format::Idx);
            self.refuse(
                images,
                "simulation.partition.kind",
                "is column, but images have none",
                "use iid or shards",
            )?;
            let help = "name the column that says which client a row belongs to";
            return self.refuse(partition.by.0.is_empty(), "simulation.partition.by", "is missing", help);
        }
        let clients = partition.clients.unwrap_or(0);
        self.within("simulation.partition.clients", clients, 1..=MAX_CLIENTS, "from 1 to four million")
    }
}
