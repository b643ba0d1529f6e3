//! Where the clients of `[simulation]` get their rows.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fedra_core::{Presence, Result, Roster};
use fedra_data::{Partition, Table};
use fedra_job::{Job, settings};

/// The name and the file of each site that the job asks.
pub fn site_files(job: &Job) -> Result<Vec<(String, PathBuf)>> {
    let sites = &job.settings.simulation.sites;
    if sites.is_empty() {
        let help = "list a file for each site under [simulation.sites], or set `data` and `partition`";
        return Err(job.error("simulation", "names no data").help(help));
    }
    job.check_sites(sites.keys().map(String::as_str))?;
    Ok(sites.clone().into_iter().filter(|(name, _)| job.asks(name)).collect())
}

/// The one file that the job divides among its clients, and how, if it has one.
pub fn divided_file(job: &Job) -> Result<Option<(&PathBuf, &settings::Partition)>> {
    let divided = job.settings.simulation.data.as_ref().zip(job.settings.simulation.partition.as_ref());
    if divided.is_some() && job.settings.federation.sites.is_some() {
        return Err(job
            .error("federation.sites", "has no effect on the clients of one file")
            .help("use `data.include`"));
    }
    Ok(divided)
}

/// A client for each value of the columns that the job's partition is by.
pub fn named_groups(job: &Job, table: &Table) -> Result<(Roster, Partition)> {
    let (names, groups): (Vec<_>, Vec<_>) = table.groups().into_iter().unzip();
    let roster = Roster::named(names, Presence::Present);
    if roster.members() != groups.len() {
        return Err(
            job.error("simulation.partition.by", "gives two clients one name, because a value contains `/`")
        );
    }
    Ok((roster, Partition::from_groups(groups)))
}

/// A warning for each file that several sites read.
pub fn repeated_files(job: &Job) -> Vec<String> {
    let mut readers = BTreeMap::<_, Vec<&str>>::new();
    for (name, path) in &job.settings.simulation.sites {
        readers.entry(path.canonicalize().unwrap_or(path.clone())).or_default().push(name);
    }
    let repeated = readers.into_iter().filter(|(_, names)| names.len() > 1).map(|(path, names)| {
        format!(
            "the sites {} all read {}, so its rows count more than once and metrics may flatter",
            names.join(", "),
            path.display()
        )
    });
    repeated.collect()
}
