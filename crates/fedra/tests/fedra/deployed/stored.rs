//! What a released Fedra stored opens whole in this one. The fixtures are never made again.

use super::{Consortium, Process, free_port};
use crate::harness::*;

const SITES: [&str; 3] = ["east", "north", "west"];

const HALFWAY: [&str; 6] = ["scaffold", "adam", "feedback", "personal", "by-client", "by-record"];

fn stored(folder: &str) -> Desk {
    let desk = Desk::new();
    desk.copy_in(&in_project("crates/fedra/tests/stored").join(folder), "");
    desk
}

/// Serves a stored federation's `run` to its end.
fn resume(desk: Desk, run: &str, arguments: &str) -> Consortium {
    let (names, invitations) = Default::default();
    let consortium = Consortium { desk, port: free_port(), names, invitations };
    let serve = consortium.serve(run, arguments);
    SITES.map(|name| rejoin(&consortium, name, run)).into_iter().for_each(|site| _ = site.succeeds());
    serve.succeeds();
    consortium
}

fn rejoin(consortium: &Consortium, name: &str, run: &str) -> Process {
    let url = format!("https://127.0.0.1:{}", consortium.port);
    consortium.start(name, &format!("join --home {name} --data {name}.csv --url {url} --out {run}-{name}"))
}

/// Processors round differently, so the release's own model is matched closely and not exactly.
fn assert_ends_as_unbroken(desk: &Desk, run: &str, name: &str) {
    for tensor in ["0.weight", "0.bias", "2.weight"] {
        let unbroken = desk.tensor(&format!("{name}-unbroken"), tensor);
        for (resumed, unbroken) in desk.tensor(run, tensor).into_iter().zip(unbroken) {
            assert!((resumed - unbroken).abs() < 2e-4, "{run}: {resumed} in place of {unbroken}");
        }
    }
}

#[test]
fn finished_runs_predict_as_they_did_and_give_their_reports() {
    let desk = stored("format-1");
    let probabilities = |csv: &str| -> Vec<f64> {
        csv.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse().unwrap()).collect()
    };
    for (model, stored) in
        [("simulated", "simulated.csv"), ("served", "served.csv"), ("served-east", "served.csv")]
    {
        let (now, then) = (
            probabilities(&desk.ok(&format!("predict {model} --data east.csv")).stdout),
            probabilities(&desk.read(stored)),
        );
        assert_eq!((now.len(), then.len()), (60, 60));
        now.into_iter().zip(then).for_each(|(now, then)| assert_near(now, then, 1e-5));
    }
    desk.ok("verify served served-east --home east");
    for (run, section) in [("simulated", "Was federating worth it?"), ("served", "ε = 2 spent")] {
        desk.ok(&format!("report {run}"));
        assert_has(&desk.read(&format!("{run}/report.html")), &[section, "What it goes by"]);
    }
}

#[test]
fn a_finished_run_is_extended_unless_it_was_private() {
    let desk = stored("format-1");
    let longer = "--set training.rounds=6";
    desk.ok(&format!("simulate plain.toml {longer} --extend simulated --out longer"));
    assert_eq!(desk.rounds("longer")[..3], desk.rounds("simulated"));
    assert_eq!(desk.rounds("longer").len(), 6);
    desk.fails(
        &format!("serve job.toml {longer} --home home --extend served --out again --listen 127.0.0.1:0"),
        &["a private run of an earlier Fedra"],
    );
}

#[test]
fn an_interrupted_simulation_ends_as_an_unbroken_one() {
    let desk = stored("format-1");
    let (before, job) = (desk.rounds("interrupted"), "simulate plain.toml --set training.rounds=300");
    desk.ok(&format!("{job} --resume --out interrupted"));
    desk.ok(&format!("{job} --out unbroken"));
    assert!((1..300).contains(&before.len()));
    assert_eq!(desk.rounds("interrupted")[..before.len()], before);
    for (resumed, unbroken) in
        desk.tensor("interrupted", "0.weight").into_iter().zip(desk.tensor("unbroken", "0.weight"))
    {
        assert_near(resumed, unbroken.into(), 1e-3);
    }
}

#[test]
fn a_federation_resumes_its_run_and_its_sites_remember_what_they_spent() {
    let desk = stored("format-1");
    let before = desk.read("run/record.jsonl");
    assert_has(&desk.ok("members --home home").stdout, &["east", "north", "west", "south", "revoked"]);

    let consortium = resume(desk, "run", "--set training.rounds=30");
    let desk = &consortium.desk;
    assert!(
        desk.read("run/record.jsonl").starts_with(&before)
            && desk.rounds("run").len() > before.lines().count()
    );
    desk.ok("verify run run-west --home west");

    // Its policy allows ε = 5, and each of the two stored runs cost 2.
    let _serve = consortium.serve("third", "");
    assert_has(&rejoin(&consortium, "east", "third").exits(1), &["max_epsilon"]);
}

#[test]
fn a_simulation_that_stopped_halfway_keeps_every_kind_of_state() {
    let desk = stored("format-1-halfway");
    for name in HALFWAY {
        let run = format!("{name}-simulated");
        assert!((4..7).contains(&desk.rounds(&run).len()));
        desk.ok(&format!("simulate {name}.toml --resume --out {run}"));
        assert_ends_as_unbroken(&desk, &run, name);
        let spent = |run: &str| desk.json(&format!("{run}/summary.json"))["privacy"]["releases"].clone();
        assert_eq!(spent(&run), spent(&format!("{name}-unbroken")));
    }
}

#[test]
fn so_do_a_coordinator_and_its_sites() {
    for name in HALFWAY {
        let (desk, run) = (stored("format-1-halfway"), format!("{name}-served"));
        desk.write("job.toml", desk.read(&format!("{name}.toml")));
        let (record, ledger) = (desk.read(&format!("{run}/record.jsonl")), desk.read("east/ledger.jsonl"));
        let desk = resume(desk, &run, "").desk;
        desk.ok(&format!("verify {run} {run}-west --home west"));
        assert!(desk.read(&format!("{run}/record.jsonl")).starts_with(&record));
        assert!(desk.read("east/ledger.jsonl").starts_with(&ledger));
        let privacy = &desk.json(&format!("{run}/summary.json"))["privacy"];
        if privacy.is_null() {
            assert_ends_as_unbroken(&desk, &run, name);
        } else {
            // A deployment's noise is its own. The charges from before the stop still count.
            assert_eq!(privacy["releases"], 8);
            assert_eq!(desk.read(&format!("{run}/ledger.jsonl")).lines().count(), 8);
        }
    }
}
