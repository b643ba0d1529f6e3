//! `[simulation]`: where the clients and their data come from, and how they misbehave.

use fedra_core::Plan;
use fedra_core::rules::{FIXED_COHORT, Verdict, excludes, refuse, unused};

use super::{BELOW_ONE, KEEP_ONE, POSITIVE, UP_TO_ONE, at_least_one, is_site_name, within};
use crate::settings::{
    Attack, AttackKind, Fleet, Format, ModelKind, Partition, PartitionKind, Settings, Unit,
};

const MAX_CLIENTS: usize = 4_000_000;

pub fn check(settings @ Settings { simulation, model, .. }: &Settings) -> Verdict {
    simulation.attack.iter().try_for_each(|attack| check_attack(attack, settings))?;
    simulation.fleet.iter().try_for_each(check_fleet)?;
    within("simulation.dropout", simulation.dropout, BELOW_ONE)?;
    let (has_sites, has_data) = (!simulation.sites.is_empty(), simulation.data.is_some());
    if model.kind == ModelKind::External {
        unused(has_sites, "simulation.sites", "an external model")?;
        unused(has_data, "simulation.data", "an external model")?;
    }
    refuse(has_sites && has_data, "simulation.data", "and `sites` are both set", KEEP_ONE)?;
    for name in simulation.sites.keys() {
        let problem = format!("has the name {name:?}");
        refuse(!is_site_name(name), "simulation.sites", &problem, "use 1 to 64 printable characters")?;
    }
    let Some(partition) = &simulation.partition else {
        let help = "add partition = { kind = \"iid\", clients = 10 }";
        return refuse(has_data, "simulation.data", "needs a `partition`", help);
    };
    refuse(!has_data, "simulation.partition", "needs a file to divide", "set `simulation.data`")?;
    check_partition(partition, settings.data.format)
}

/// The checks that need to know what the job's choices add up to.
pub fn check_against_plan(Settings { simulation, .. }: &Settings, plan: &Plan) -> Verdict {
    unused(plan.has_fixed_cohort && simulation.dropout.is_some(), "simulation.dropout", FIXED_COHORT)?;
    let drops_out = simulation.fleet.as_ref().is_some_and(|fleet| fleet.dropout > 0.0);
    unused(plan.has_fixed_cohort && drops_out, "simulation.fleet.dropout", FIXED_COHORT)?;
    let is_sometimes_away = simulation.fleet.as_ref().is_some_and(|fleet| fleet.availability < 1.0);
    let why = "is below 1, but this job expects its clients to be there";
    let help = "make them devices that check in, with `federation.require`";
    refuse(is_sometimes_away && !plan.is_fleet(), "simulation.fleet.availability", why, help)
}

fn check_partition(partition: &Partition, format: Option<Format>) -> Verdict {
    let &Partition { kind, clients, examples, per_client, alpha, ref by } = partition;
    let (under, by_column) = (format!("`kind = \"{kind}\"`"), kind == PartitionKind::Column);
    unused(examples.is_some() && kind != PartitionKind::Iid, "simulation.partition.examples", &under)?;
    let has_alpha = matches!(kind, PartitionKind::Dirichlet | PartitionKind::Quantity);
    unused(alpha.is_some() && !has_alpha, "simulation.partition.alpha", &under)?;
    within("simulation.partition.alpha", alpha, (1e-12..=1e12, "from 1e-12 to 1e12"))?;
    unused(per_client.is_some() && kind != PartitionKind::Shards, "simulation.partition.per_client", &under)?;
    unused(!by.0.is_empty() && !by_column, "simulation.partition.by", &under)?;
    unused(clients.is_some() && by_column, "simulation.partition.clients", &under)?;
    at_least_one("simulation.partition.examples", examples)?;
    at_least_one("simulation.partition.per_client", per_client)?;
    if !by_column {
        let allowed = (1..=MAX_CLIENTS, "from 1 to four million");
        return within("simulation.partition.clients", clients.unwrap_or(0), allowed);
    }
    let why = "is column, but images have none";
    refuse(format == Some(Format::Idx), "simulation.partition.kind", why, "use iid or shards")?;
    let help = "name the column that says which client a row belongs to";
    refuse(by.0.is_empty(), "simulation.partition.by", "is missing", help)
}

fn check_attack(
    &Attack { kind, fraction, scale }: &Attack,
    Settings { model, data, privacy, .. }: &Settings,
) -> Verdict {
    within("simulation.attack.fraction", fraction, (0.0..=1.0, "from 0 to 1"))?;
    within("simulation.attack.scale", scale, (0.0..=1e9, "from 0 to 1e9"))?;
    let others = [
        (kind == AttackKind::LabelFlip && !data.has_labels(), "needs a built-in model with labels"),
        (kind == AttackKind::LittleIsEnough && model.kind == ModelKind::External, "needs a built-in model"),
        (
            privacy.as_ref().is_some_and(|it| it.unit == Unit::Record),
            "is not played under record-level privacy",
        ),
    ];
    excludes("simulation.attack", &format!("is {kind}, which"), &others)
}

fn check_fleet(fleet: &Fleet) -> Verdict {
    within("simulation.fleet.compute_sigma", fleet.compute_sigma, (0.0..=5.0, "from 0 to 5"))?;
    within("simulation.fleet.bandwidth_sigma", fleet.bandwidth_sigma, (0.0..=5.0, "from 0 to 5"))?;
    within("simulation.fleet.latency_sigma", fleet.latency_sigma, (0.0..=5.0, "from 0 to 5"))?;
    within("simulation.fleet.upload_mbps", fleet.upload_mbps, POSITIVE)?;
    within("simulation.fleet.download_mbps", fleet.download_mbps, POSITIVE)?;
    within("simulation.fleet.dropout", fleet.dropout, BELOW_ONE)?;
    within("simulation.fleet.availability", fleet.availability, UP_TO_ONE)
}
