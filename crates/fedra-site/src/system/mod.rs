//! The device's state and memory, as far as its system tells them.

#[cfg(not(windows))]
mod unix;
#[cfg(windows)]
mod windows;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use fedra_core::Condition;
use parking_lot::Mutex;
#[cfg(not(windows))]
use unix::{is_charging, is_unmetered, ticks};
#[cfg(windows)]
use windows::{is_charging, is_unmetered, ticks};

use crate::gate::DeviceState;

/// How long a reading is good for. It leaves time to stop within a second.
const WINDOW: Duration = Duration::from_millis(400);
/// How long the load must stay low once it was high, so that a short lull starts no work.
const CALM: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct System {
    load: Mutex<Option<Load>>,
    power: Reading,
    network: Reading,
}

type Reading = Mutex<Option<(Instant, Option<bool>)>>;

fn recent(reading: &Reading, read: fn() -> Option<bool>) -> Option<bool> {
    let mut reading = reading.lock();
    reading.take_if(|(taken, _)| taken.elapsed() >= WINDOW);
    reading.get_or_insert_with(|| (Instant::now(), read())).1
}

struct Load {
    measured: Instant,
    ticks: Ticks,
    last_busy: Option<Instant>,
}

/// Processor time since the machine started.
#[derive(Clone, Copy)]
struct Ticks {
    cores: u64,
    all: u64,
    busy: u64,
    own: u64,
}

impl DeviceState for System {
    fn holds(&self, condition: Condition) -> Option<bool> {
        match condition {
            Condition::Idle => self.is_idle(),
            Condition::Charging => recent(&self.power, is_charging),
            Condition::Unmetered => recent(&self.network, is_unmetered),
            _ => None,
        }
    }
}

impl System {
    /// The load average would count this process's own training, and lags by a minute.
    fn is_idle(&self) -> Option<bool> {
        let mut load = self.load.lock();
        load.take_if(|load| load.measured.elapsed() > CALM);
        if load.is_none() {
            *load = Some(Load { measured: Instant::now(), ticks: ticks()?, last_busy: None });
            std::thread::sleep(WINDOW);
        }
        let load = load.as_mut()?;
        if load.measured.elapsed() >= WINDOW {
            let ticks = ticks()?;
            if ticks.others_were_busy_since(load.ticks)? {
                load.last_busy = Some(Instant::now());
            }
            (load.measured, load.ticks) = (Instant::now(), ticks);
        }
        Some(load.last_busy.is_none_or(|busy| busy.elapsed() >= CALM))
    }
}

impl Ticks {
    /// Whether other processes took over half a core, and over a tenth of the machine.
    fn others_were_busy_since(self, earlier: Ticks) -> Option<bool> {
        let all = self.all.checked_sub(earlier.all).filter(|&all| all > 0)?;
        let others =
            self.busy.saturating_sub(earlier.busy).saturating_sub(self.own.saturating_sub(earlier.own));
        Some(2 * others * self.cores > all && 10 * others > all)
    }
}

/// The bytes that this process may have in use: the least of what the machine has free, and of what its control
/// groups and its own limits allow.
pub fn available_memory() -> Option<u64> {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let figure = |text: &str, name: &str| {
        text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    let (status, limits) = (read("/proc/self/status"), read("/proc/self/limits"));
    let in_use = figure(&status, "VmRSS:")? << 10;
    let machine = figure(&read("/proc/meminfo"), "MemAvailable:").map(|free| (free << 10) + in_use);
    let own = [("Max address space", "VmSize:"), ("Max data size", "VmData:")].map(|(limit, taken)| {
        Some(figure(&limits, limit)?.saturating_sub(figure(&status, taken)? << 10) + in_use)
    });
    let groups = cgroup_limit(&read("/proc/self/cgroup"), Path::new("/sys/fs/cgroup"));
    own.into_iter().chain([machine, groups]).flatten().min()
}

/// The lowest limit among a process's control groups and those above them, in either version.
fn cgroup_limit(membership: &str, root: &Path) -> Option<u64> {
    let files = membership.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => Some((root.to_owned(), group, "memory.max")),
        [_, controllers, group] if controllers.split(',').any(|it| it == "memory") => {
            Some((root.join("memory"), group, "memory.limit_in_bytes"))
        }
        _ => None,
    });
    let paths = files.flat_map(|(mount, group, file)| {
        Path::new(group.trim_start_matches('/')).ancestors().map(move |group| mount.join(group).join(file))
    });
    paths.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_a_control_group_or_its_parents_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in
            [("a/memory.max", "600"), ("a/b/memory.max", "max"), ("memory/memory.limit_in_bytes", "900")]
        {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, format!("{limit}\n")))
                .unwrap();
        }
        assert_eq!(cgroup_limit("0::/a/b\n", root.path()), Some(600));
        assert_eq!(cgroup_limit("5:cpu:/a\n4:memory:/docker/c\n", root.path()), Some(900));
        assert_eq!(cgroup_limit("0::/other\n", root.path()), None);
    }
}
