//! A stored file that is damaged or lost gives the same result or an error that names it, and never refunds a budget.

use std::fs;
use std::path::{Path, PathBuf};

use rand::RngExt;
use serde_json::Value;

use super::exact::ward;
use super::{Consortium, free_port};
use crate::harness::*;

/// Between them these keep every kind of state.
const PLAIN: &str = "--set training.rounds=6 --set model.kind=mlp --set model.hidden=[80] --set aggregation.optimizer=adam \
    --set aggregation.learning_rate=0.01 --set compression={bits=4,error_feedback=true}";
const PRIVATE: &str = "--set training.rounds=6 --set data.ranges={a=[0,1e6],b=[0,1e6],c=[0,1e6],y=[0,60]} \
    --set privacy={unit='record',noise_multiplier=5,epsilon=9}";

/// Kills both parties while the coordinator stores round 4.
fn killed_halfway(job: &str) -> Consortium {
    let consortium = ward("");
    let serve = consortium.serve("run", job);
    serve.wait_for("serving");
    // Opening a pipe for writing blocks.
    let pipe = consortium.desk.path("run/state/checkpoint-4.safetensors.partial");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let last = if job == PLAIN { "evaluation" } else { "training" };
    let is_last = |line: &Value| line["purpose"] == last && line["round"] == 4;
    let site = consortium.join("ward", "--out model");
    eventually(|| {
        files_in(&consortium.desk.path("ward/runs")).iter().any(|it| {
            it.ends_with("sent.jsonl") && consortium.desk.lines(it.to_str().unwrap()).iter().any(is_last)
        })
    });
    drop((serve, site));
    fs::remove_file(pipe).unwrap();
    consortium
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    let Ok(children) = fs::read_dir(path) else {
        return Vec::from_iter(path.is_file().then(|| path.to_owned()));
    };
    let mut files: Vec<_> = children.flat_map(|child| files_in(&child.unwrap().path())).collect();
    files.sort();
    files
}

fn copy_of(original: &Consortium) -> Consortium {
    let (desk, names, invitations) = (Desk::new(), original.names.clone(), original.invitations.clone());
    desk.copy_in(&original.desk.path(""), "");
    Consortium { desk, port: free_port(), names, invitations }
}

/// Finishes the run, or returns the log of whichever party fails first.
fn resume(consortium: &Consortium, job: &str) -> Result<(), String> {
    let url = format!("--url https://127.0.0.1:{} --out model", consortium.port);
    let mut parties = [consortium.serve("run", job), consortium.join("ward", &url)];
    let mut failure = None;
    eventually(|| {
        let exits = parties.each_mut().map(|party| party.child.try_wait().unwrap());
        failure = exits.iter().position(|exit| exit.is_some_and(|it| !it.success()));
        failure.is_some() || exits.iter().all(Option::is_some)
    });
    failure.map_or(Ok(()), |party| Err(parties[party].log()))
}

fn site_epsilon(desk: &Desk) -> f64 {
    number(
        &serde_json::from_str::<Value>(&desk.ok("status --home ward --json").stdout).unwrap()["privacy"]["epsilon"],
    )
}

/// Damages each stored file in each way, and compares what then comes of the run by `is_as_good`.
fn damage_each_file(job: &str, is_as_good: impl Fn(&Desk, &Desk) -> bool) {
    let (original, mut random, mut refusals) = (killed_halfway(job), random(15), 0);
    let whole = copy_of(&original);
    resume(&whole, job).unwrap();
    for file in ["home", "run", "ward"].iter().flat_map(|folder| files_in(&original.desk.path(folder))) {
        let (name, bytes) =
            (file.strip_prefix(original.desk.path("")).unwrap().to_str().unwrap(), fs::read(&file).unwrap());
        let mut damages = vec![None];
        if !bytes.is_empty() {
            let (mut flipped, at) = (bytes.clone(), random.random_range(0..bytes.len()));
            flipped[at] ^= 1 << random.random_range(0..8);
            damages.extend([Some(flipped), Some(bytes[..at].to_vec())]);
        }
        for (kind, damaged) in ["deleted", "flipped", "cut"].into_iter().zip(damages) {
            let copy = copy_of(&original);
            damaged.map_or_else(
                || fs::remove_file(copy.desk.path(name)).unwrap(),
                |bytes| copy.desk.write(name, bytes),
            );
            match resume(&copy, job) {
                Ok(()) => assert!(is_as_good(&copy.desk, &whole.desk), "{name} was {kind}"),
                Err(log) => {
                    assert_has(
                        &format!("{kind}: {}", log.rsplit("error: ").next().unwrap()),
                        &[name.rsplit('/').next().unwrap()],
                    );
                    refusals += 1;
                }
            }
        }
    }
    assert!(refusals > 20, "{refusals}");
}

#[test]
fn any_damage_gives_the_same_model_or_names_the_file() {
    damage_each_file(PLAIN, |damaged, whole| damaged.model("run") == whole.model("run"));
}

#[test]
fn no_damage_lowers_an_epsilon() {
    let stated = |desk: &Desk| number(&desk.json("run/summary.json")["privacy"]["epsilon"]);
    damage_each_file(PRIVATE, |damaged, whole| {
        stated(damaged) >= stated(whole) && site_epsilon(damaged) >= site_epsilon(whole)
    });
}

#[test]
fn a_whole_charge_is_never_dropped_and_a_changed_digit_is_refused_with_or_without_a_seal() {
    let original = killed_halfway(PRIVATE);
    let (spent, ledger) = (site_epsilon(&original.desk), original.desk.read("ward/ledger.jsonl"));
    for is_sealed in [true, false] {
        let consortium = copy_of(&original);
        let desk = &consortium.desk;
        if !is_sealed {
            fs::remove_file(desk.path("ward/ledger.seal")).unwrap();
        }
        let (before, digits) = ledger.rsplit_once(&format!("\"epsilon\":{spent}")).unwrap();
        desk.write("ward/ledger.jsonl", format!("{before}\"epsilon\":{}{digits}", spent - 0.1));
        desk.fails("status --home ward", &["ledger.jsonl is damaged"]);

        desk.write("ward/ledger.jsonl", ledger.trim_end());
        assert_eq!(site_epsilon(desk), spent);
        resume(&consortium, PRIVATE).unwrap();
        assert!(desk.read("ward/ledger.jsonl").starts_with(&ledger) && site_epsilon(desk) > spent);
    }
}

#[test]
fn a_run_that_lost_its_log_file_is_refused_and_keeps_its_record() {
    let consortium = killed_halfway(PRIVATE);
    let (desk, record) = (&consortium.desk, consortium.desk.read("run/record.jsonl"));
    fs::remove_file(desk.path("run/state/run.sqlite-wal")).unwrap();
    assert_has(&consortium.serve("run", PRIVATE).exits(1), &["run.sqlite-wal"]);
    assert!(desk.read("run/record.jsonl") == record && desk.rounds("run").len() == 3);

    // With the record gone too it begins anew, and the ledger's charges still count.
    fs::remove_file(desk.path("run/record.jsonl")).unwrap();
    resume(&consortium, PRIVATE).unwrap();
    assert_eq!(desk.json("run/summary.json")["privacy"]["releases"], 10);
    desk.ok("verify run");
    desk.edit("run/ledger.jsonl", |ledger| ledger + "{\"format\":1,\"release\":11,\"round\":7}\n");
    desk.fails("verify run", &["11 charges", "only 10"]);
}

#[test]
fn a_changed_value_in_a_database_is_noticed() {
    let consortium = ward("");
    consortium.try_job("run", PLAIN).unwrap();
    let mut bytes = fs::read(consortium.desk.path("run/state/run.sqlite")).unwrap();
    let places: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"\"round\":6")).collect();
    places.into_iter().for_each(|at| bytes[at + 8] = b'4');
    consortium.desk.write("run/state/run.sqlite", bytes);
    assert_has(&consortium.serve("run", PLAIN).exits(1), &["run.sqlite is damaged"]);
}

#[test]
fn a_site_that_comes_back_on_other_data_says_so_and_the_record_shows_it() {
    let consortium = killed_halfway(PLAIN);
    let desk = &consortium.desk;
    desk.edit("ward.csv", |rows| rows + "late,0,0,0,5\n");
    resume(&consortium, PLAIN).unwrap();
    assert_has(&desk.read("ward.log"), &["data has changed"]);
    let changed = |line: &&Value| line["entry"]["event"]["round"]["data_changed"][0] == "ward";
    let record = desk.lines("model/record.jsonl");
    assert_eq!(Vec::from_iter(record.iter().filter(changed)), [&record[4]]);
    assert_has(&desk.read("run/summary.json"), &["the data of ward changed during the run"]);
}

#[test]
fn a_home_that_cannot_be_written_to_can_be_looked_at() {
    use std::os::unix::fs::MetadataExt;
    use std::os::unix::process::CommandExt;

    let consortium = ward("");
    consortium.try_job("run", "").unwrap();
    let (desk, nobody) = (&consortium.desk, 65534);
    let change = |command: &str| {
        assert!(
            std::process::Command::new("sh")
                .args(["-c", command])
                .current_dir(desk.path(""))
                .status()
                .unwrap()
                .success()
        )
    };
    // No permission binds root, so the commands then run as somebody else, from a copy that they can reach.
    let is_root = fs::metadata(desk.path("home")).unwrap().uid() == 0;
    fs::copy(FEDRA, desk.path("fedra")).unwrap();
    change(&format!("chmod -R a-w home ward {}", if is_root { "&& chown -R 65534 ." } else { "" }));
    let commands = [
        ("members --home home", "enrolled"),
        ("status --home home", "No coordinator"),
        ("verify run --home home", "holds"),
        ("status --home ward", "Site ward"),
        ("verify run --home ward", "holds"),
    ];
    for (arguments, words) in commands {
        let mut command = desk.command_of(desk.path("fedra").to_str().unwrap(), arguments);
        if is_root {
            command.uid(nobody);
        }
        let outcome = Outcome::from(command.output().unwrap());
        assert_has(&(outcome.stdout + &outcome.stderr), &[words]);
    }
    change("chmod -R u+w home ward");
}
