//! The device's state and memory as Linux reports them. On other systems they are unknown.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fedra_core::Condition;
use parking_lot::Mutex;

use crate::gate::DeviceState;

/// How long a reading of the load or the network is good for. It leaves time to stop within a second.
const WINDOW: Duration = Duration::from_millis(400);
/// How long the load must stay low once it was high, so that a short lull starts no work.
const CALM: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct System {
    load: Mutex<Option<Load>>,
    network: Mutex<Option<(Instant, Option<bool>)>>,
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
            _ if !cfg!(target_os = "linux") => None,
            Condition::Idle => self.is_idle(),
            Condition::Charging => is_on_mains(Path::new("/sys/class/power_supply")),
            Condition::Unmetered => {
                let mut reading = self.network.lock();
                reading.take_if(|(taken, _)| taken.elapsed() >= WINDOW);
                reading.get_or_insert_with(|| (Instant::now(), is_unmetered())).1
            }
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
            *load = Some(Load { measured: Instant::now(), ticks: Ticks::now()?, last_busy: None });
            std::thread::sleep(WINDOW);
        }
        let load = load.as_mut()?;
        if load.measured.elapsed() >= WINDOW {
            let ticks = Ticks::now()?;
            if ticks.others_were_busy_since(load.ticks)? {
                load.last_busy = Some(Instant::now());
            }
            (load.measured, load.ticks) = (Instant::now(), ticks);
        }
        Some(load.last_busy.is_none_or(|busy| busy.elapsed() >= CALM))
    }
}

impl Ticks {
    fn now() -> Option<Ticks> {
        Ticks::parse(&fs::read_to_string("/proc/stat").ok()?, &fs::read_to_string("/proc/self/stat").ok()?)
    }

    fn parse(machine: &str, process: &str) -> Option<Ticks> {
        let numbers = |line: &str, skipped: usize, count: usize| -> Option<Vec<u64>> {
            line.split_whitespace().skip(skipped).take(count).map(|field| field.parse().ok()).collect()
        };
        let [user, nice, system, idle, waiting, irq, soft_irq, stolen] =
            numbers(machine.strip_prefix("cpu ")?, 0, 8)?.try_into().ok()?;
        // The process's name comes first, in brackets, and may hold anything.
        let [own_user, own_system] = numbers(process.rsplit_once(')')?.1, 11, 2)?.try_into().ok()?;
        let busy = user + nice + system + irq + soft_irq;
        let cores = machine.lines().skip(1).filter(|line| line.starts_with("cpu")).count() as u64;
        Some(Ticks { cores, all: busy + idle + waiting + stolen, busy, own: own_user + own_system })
    }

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

fn is_on_mains(supplies: &Path) -> Option<bool> {
    let (mut batteries, mut sockets) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(supplies).ok()? {
        let supply = entry.ok()?.path();
        let read = |name| fs::read_to_string(supply.join(name)).unwrap_or_default().trim().to_owned();
        match &*read("type") {
            // A mouse's battery, or an empty bay.
            _ if read("scope") == "Device" || read("present") == "0" => {}
            "Battery" | "UPS" => batteries.push(read("status")),
            "" => return None,
            _ => sockets.push(matches!(&*read("online"), "1" | "2")),
        }
    }
    let any = |states: &[&str]| batteries.iter().any(|status| states.contains(&&**status));
    if batteries.is_empty() {
        // Something powers it.
        Some(true)
    } else if any(&["Discharging"]) {
        Some(false)
    } else if !sockets.is_empty() {
        Some(sockets.contains(&true) || any(&["Charging"]))
    } else {
        any(&["Charging", "Full", "Not charging"]).then_some(true)
    }
}

/// Asks NetworkManager through whichever D-Bus tool there is, which spares every app a D-Bus library.
fn is_unmetered() -> Option<bool> {
    const NAME: &str = "org.freedesktop.NetworkManager";
    const PATH: &str = "/org/freedesktop/NetworkManager";
    let start = |tool: &str, arguments: String| {
        let mut command = Command::new(tool);
        command
            .args(arguments.split(' '))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
    };
    let get = format!("org.freedesktop.DBus.Properties.Get string:{NAME} string:Metered");
    let mut tool = start("busctl", format!("--system get-property {NAME} {PATH} {NAME} Metered"))
        .or_else(|_| start("dbus-send", format!("--system --print-reply=literal --dest={NAME} {PATH} {get}")))
        .ok()?;
    let deadline = Instant::now() + WINDOW;
    while matches!(tool.try_wait(), Ok(None)) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = tool.kill();
    tool.wait().ok().filter(|status| status.success())?;
    let mut answer = String::new();
    tool.stdout?.read_to_string(&mut answer).ok()?;
    // NMMetered: unknown, yes, no, and then its guesses of yes and no.
    match answer.split_whitespace().last()? {
        "1" | "3" => Some(false),
        "2" | "4" => Some(true),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn power_follows_the_machines_own_supplies() {
        let on_mains = |supplies: &[&str]| {
            let folder = tempfile::tempdir().unwrap();
            for (index, supply) in supplies.iter().enumerate() {
                let path = folder.path().join(index.to_string());
                fs::create_dir(&path).unwrap();
                for (name, value) in supply.split(',').filter_map(|pair| pair.split_once('=')) {
                    fs::write(path.join(name), format!("{value}\n")).unwrap();
                }
            }
            is_on_mains(folder.path())
        };
        assert_eq!(on_mains(&[]), Some(true));
        assert_eq!(on_mains(&["type=Battery,scope=Device,status=Discharging"]), Some(true));
        assert_eq!(on_mains(&["type=Battery,status=Not charging", "type=Mains,online=1"]), Some(true));
        assert_eq!(on_mains(&["type=Battery,status=Full", "type=Mains,online=0"]), Some(false));
        assert_eq!(on_mains(&["type=Battery,status=Discharging", "type=USB,online=1"]), Some(false));
        assert_eq!(on_mains(&["type=Battery,status=Unknown"]), None);
        assert_eq!(is_on_mains(Path::new("no such folder")), None);
    }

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

    #[test]
    fn own_training_is_no_load() {
        let ticks = |user: u64, idle: u64, own: u64| {
            let machine = format!("cpu  {user} 0 0 {idle} 0 0 0 0 0 0\ncpu0 0\ncpu1 0\nintr 5\n");
            Ticks::parse(&machine, &format!("7 (a) b) R 1 7 7 0 -1 0 0 0 0 0 {own} 0 0 0 20")).unwrap()
        };
        let start = ticks(1000, 1000, 10);
        assert_eq!(ticks(1045, 1035, 50).others_were_busy_since(start), Some(false));
        assert_eq!(ticks(1045, 1035, 10).others_were_busy_since(start), Some(true));
        assert_eq!(ticks(1080, 1000, 50).others_were_busy_since(start), Some(true));
        assert_eq!(start.others_were_busy_since(start), None);
    }
}
