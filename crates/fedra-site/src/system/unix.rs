//! The device's state as Linux reports it. macOS tells only its power.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::{Ticks, WINDOW};

pub fn ticks() -> Option<Ticks> {
    Ticks::parse(&fs::read_to_string("/proc/stat").ok()?, &fs::read_to_string("/proc/self/stat").ok()?)
}

impl Ticks {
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
}

pub fn is_charging() -> Option<bool> {
    if !cfg!(target_os = "macos") {
        return is_on_mains(Path::new("/sys/class/power_supply"));
    }
    // Its first line is such as: Now drawing from 'AC Power'
    Some(ask("/usr/bin/pmset", "-g ps")?.split('\'').nth(1)? == "AC Power")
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
pub fn is_unmetered() -> Option<bool> {
    const NAME: &str = "org.freedesktop.NetworkManager";
    const PATH: &str = "/org/freedesktop/NetworkManager";
    let get = format!("org.freedesktop.DBus.Properties.Get string:{NAME} string:Metered");
    let answer =
        ask("busctl", &format!("--system get-property {NAME} {PATH} {NAME} Metered")).or_else(|| {
            ask("dbus-send", &format!("--system --print-reply=literal --dest={NAME} {PATH} {get}"))
        })?;
    // NMMetered: unknown, yes, no, and then its guesses of yes and no.
    match answer.split_whitespace().last()? {
        "1" | "3" => Some(false),
        "2" | "4" => Some(true),
        _ => None,
    }
}

/// What a `tool` prints, if it is there and answers in time.
fn ask(tool: &str, arguments: &str) -> Option<String> {
    let mut tool = Command::new(tool)
        .args(arguments.split(' '))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let deadline = Instant::now() + WINDOW;
    while matches!(tool.try_wait(), Ok(None)) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = tool.kill();
    tool.wait().ok().filter(|status| status.success())?;
    let mut answer = String::new();
    tool.stdout?.read_to_string(&mut answer).ok().map(|_| answer)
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
