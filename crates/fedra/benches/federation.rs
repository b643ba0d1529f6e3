//! Deployed runs on loopback, with `fedra serve` as a process of its own (Linux).
//!
//! Arguments choose among `hospitals`, `hospitals-secure`, `hospitals-fixed`, `large` and `huge`. The last needs about 20 GiB of memory.

mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fedra::{Context, Report, Site, Trainer, TrainerError, Weights};
use support::{invite, median_seconds, memory_mib, serve, start, write_job};

fn main() {
    let mut chosen: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if chosen.is_empty() {
        chosen = ["hospitals", "hospitals-secure", "hospitals-fixed", "large"].map(String::from).to_vec();
    }
    for name in chosen {
        let folder = tempfile::tempdir().unwrap();
        match &*name {
            "hospitals" => hospitals(folder.path(), "enabled=false"),
            "hospitals-secure" => hospitals(folder.path(), "cohort=flexible"),
            "hospitals-fixed" => hospitals(folder.path(), "cohort=fixed"),
            "large" => external(folder.path(), 20, 10_000_000, 8),
            "huge" => external(folder.path(), 1, 625_000_000, 1),
            other => panic!("there is no benchmark `{other}`"),
        }
    }
}

fn hospitals(folder: &Path, setting: &str) {
    let example = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../examples/hospitals");
    let names = ["cleveland", "hungary", "long-beach", "switzerland"].map(String::from);
    let job = format!("{} --set secure_aggregation.{setting}", example.join("job.toml").display());
    let (invitations, coordinator) = (invite(folder, &names.join(" ")), serve(folder, &job));
    let join = |site: usize| {
        let (name, data) = (&names[site], example.join(&names[site]).with_extension("csv"));
        start(folder, &format!("join {} --home {name} --data {}", invitations[site], data.display()))
    };
    let first = join(0);
    std::thread::sleep(Duration::from_secs(3));
    let idle = memory_mib(&first, "VmRSS:").unwrap();
    for mut process in [first, join(1), join(2), join(3), coordinator] {
        assert!(process.wait().unwrap().success());
    }
    let rounds = support::rounds(folder);
    println!(
        "hospitals, {setting}: {:.1} ms a round, {} bytes up; an idle site takes {idle:.1} MiB",
        1e3 * median_seconds(&rounds),
        rounds.iter().map(|round| round.bytes_up).sum::<u64>()
    );
}

struct AddOne;

impl Trainer for AddOne {
    fn fit(&mut self, weights: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
        weights
            .values_mut()
            .flat_map(|tensor| tensor.values_mut::<f32>().unwrap())
            .for_each(|value| *value += 1.0);
        Ok(Report::new(100))
    }
}

/// Each site adds one to every value in each round, so the right result is known exactly.
fn external(folder: &Path, sites: usize, len: usize, rounds: usize) {
    let value = |index: usize, round: usize| (index % 4099) as f32 / 64.0 + round as f32;
    let first: Vec<f32> = (0..len).map(|index| value(index, 0)).collect();
    write_job(folder, &first, &format!("training.rounds = {rounds}"));
    drop(first);
    let names: Vec<String> = (0..sites).map(|site| format!("site-{site}")).collect();
    let (began, invitations) = (Instant::now(), invite(folder, &names.join(" ")));
    let mut coordinator = serve(folder, "job.toml");
    let (mut peak, mut by_round) = (0.0, vec![0f64; rounds + 1]);
    std::thread::scope(|scope| {
        for (name, invitation) in names.iter().zip(invitations) {
            let (home, out) = (folder.join(name), folder.join(name).join("out"));
            scope.spawn(move || {
                Site::with_trainer(home, AddOne).invitation(invitation).out(out).join().unwrap()
            });
        }
        while let Some((now, highest)) =
            memory_mib(&coordinator, "VmRSS:").zip(memory_mib(&coordinator, "VmHWM:"))
        {
            let slot = &mut by_round[support::rounds(folder).len()];
            (*slot, peak) = (slot.max(now), highest);
            std::thread::sleep(Duration::from_millis(20));
        }
    });
    assert!(coordinator.wait().unwrap().success());
    let bytes = fs::read(folder.join("site-0/out/model.safetensors")).unwrap();
    let tensor = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensor("w").unwrap();
    assert!(
        tensor.data().chunks(4).enumerate().all(|(index, bytes)| bytes == value(index, rounds).to_le_bytes())
    );
    println!(
        "{sites} sites, {len} values: exact; {:.1} s a round, {:.0} s in all; coordinator peak {peak:.0} MiB, by round {:.0?}",
        median_seconds(&support::rounds(folder)),
        began.elapsed().as_secs_f64(),
        &by_round[..rounds]
    );
}
