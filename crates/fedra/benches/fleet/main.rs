//! A load generator: one coordinator, and up to 10,000 devices over mutual TLS on loopback (Linux).
//!
//! Arguments choose among `thousand`, `ten-thousand`, `large-model` and `secure`. Each takes at most five minutes.

mod device;
#[path = "../support/mod.rs"]
mod support;

use std::io::{Read, Write};
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use device::{Fleet, Member};
use fedra_net::Invitation;
use support::{invite, median_seconds, memory_mib, quantile, serve, write_job};

const DASHBOARD: &str = "127.0.0.1:17444";
const TIME_LIMIT: Duration = Duration::from_secs(300);
/// Below the coordinator's limit on connections without a certificate from one address.
const ENROLLING_AT_ONCE: usize = 20;

struct Load {
    devices: usize,
    reports: usize,
    values: usize,
    rounds: usize,
    is_secure: bool,
}

fn main() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let usual = Load { devices: 10_000, reports: 1000, values: 7850, rounds: 12, is_secure: false };
    let loads = [
        ("thousand", Load { devices: 1000, reports: 100, rounds: 40, ..usual }),
        ("ten-thousand", Load { ..usual }),
        ("large-model", Load { values: 199_210, rounds: 4, ..usual }),
        ("secure", Load { reports: 500, rounds: 3, is_secure: true, ..usual }),
    ];
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let Some(stray) = chosen.iter().find(|chosen| loads.iter().all(|(name, _)| name != chosen)) {
        panic!("there is no benchmark `{stray}`");
    }
    for (name, load) in
        loads.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name))
    {
        println!("{name}:");
        measure(load);
    }
}

/// Ends with the benchmark, however that ends.
struct Coordinator(Child);

impl Drop for Coordinator {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Coordinator {
    fn processor_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.0.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }
}

fn connections() -> Option<usize> {
    let (mut stream, mut page) = (std::net::TcpStream::connect(DASHBOARD).ok()?, String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").ok()?;
    stream.read_to_string(&mut page).ok()?;
    page.lines().find_map(|line| line.strip_prefix("fedra_connections ")?.parse().ok())
}

fn measure(&Load { devices, reports, values, rounds, is_secure }: &Load) {
    let (scratch, began) = (tempfile::tempdir().unwrap(), Instant::now());
    let folder = scratch.path();
    let settings = format!(
        "training = {{ rounds = 1000000, clients_per_round = {reports} }}\nevaluation.every = 1000000\n\
         federation = {{ over_select = 1.3, min_clients = {devices} }}\nsecure_aggregation.enabled = {is_secure}"
    );
    write_job(folder, &vec![0.0; values], &settings);
    let job = &*Box::leak(Box::new(fedra_job::Job::read(&folder.join("job.toml"), Vec::new()).unwrap()));
    let forms = Box::leak(Box::new(fedra_learn::external_forms(&job.training, &job.plan)));
    let guard = fedra_core::Guard { plan: &job.plan, forms, limits: Default::default() };
    let invitation =
        Invitation::from_text(&invite(folder, &format!("device --uses {}", devices + 1))[0]).unwrap();
    let fleet = Arc::new(Fleet { invitation, guard, restarts: 0.into(), returned: 0.into() });
    let start = || Coordinator(serve(folder, &format!("job.toml --dashboard {DASHBOARD}")));
    let wait_until = |happened: &mut dyn FnMut() -> bool| {
        while !happened() {
            assert!(
                began.elapsed() < TIME_LIMIT,
                "time is up after {} rounds",
                support::rounds(folder).len()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    };

    let coordinator = start();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().max_blocking_threads(2).enable_all().build().unwrap();
    let probe = runtime.block_on(Member::enrol(&fleet.invitation));
    for _ in 0..ENROLLING_AT_ONCE {
        let fleet = fleet.clone();
        runtime.spawn(async move {
            for _ in 0..devices / ENROLLING_AT_ONCE {
                tokio::spawn(Member::enrol(&fleet.invitation).await.take_part(fleet.clone()));
            }
        });
    }
    wait_until(&mut || connections() >= Some(devices));
    let idle = memory_mib(&coordinator.0, "VmRSS:").unwrap();
    println!(
        "  {devices} enrolled and connected in {:.0?}; the coordinator takes {idle:.0} MiB",
        began.elapsed()
    );

    wait_until(&mut || !support::rounds(folder).is_empty());
    let (first, processor) = (support::rounds(folder).len(), coordinator.processor_seconds());
    let (mut check_ins, mut connected) = (Vec::new(), Vec::new());
    wait_until(&mut || {
        // A new TLS connection each time, as a device has after it was away.
        let (asked, connection) = (Instant::now(), probe.connect(&fleet.invitation));
        wait_until(&mut || connection.offer(&AtomicBool::new(false)).is_ok());
        check_ins.push(asked.elapsed().as_secs_f64() * 1e3);
        connected.extend(connections().map(|count| count as f64));
        support::rounds(folder).len() >= first + rounds
    });
    let done = &support::rounds(folder)[first..];
    println!(
        "  {:.1} rounds a minute, of {:.0} reports each; {:.2} s of the coordinator's processor time for each\n  \
         check-in: median {:.0} ms, 95th percentile {:.0} ms; {:.0} connections; peak {:.0} MiB",
        60.0 / median_seconds(done),
        quantile(done.iter().map(|round| round.reported as f64), 0.0),
        (coordinator.processor_seconds() - processor) / done.len() as f64,
        quantile(check_ins.clone(), 0.5),
        quantile(check_ins, 0.95),
        quantile(connected, 0.5),
        memory_mib(&coordinator.0, "VmHWM:").unwrap()
    );

    drop(coordinator);
    // Answers that were on their way must not count as returns.
    std::thread::sleep(Duration::from_secs(2));
    let (before, restarted) = (support::rounds(folder).len(), Instant::now());
    fleet.restarts.store(1, Ordering::Relaxed);
    let coordinator = start();
    wait_until(&mut || support::rounds(folder).len() > before);
    let next_round = restarted.elapsed();
    wait_until(&mut || fleet.returned.load(Ordering::Relaxed) == devices);
    println!(
        "  after SIGKILL: the next round in {next_round:.0?}, every device back in {:.0?}; peak {:.0} MiB",
        restarted.elapsed(),
        memory_mib(&coordinator.0, "VmHWM:").unwrap()
    );
}
