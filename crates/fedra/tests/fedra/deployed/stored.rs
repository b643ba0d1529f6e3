//! What a released Fedra stored opens whole in this one. The fixtures are never made again.

use super::{Consortium, free_port};
use crate::harness::*;

const SITES: [&str; 3] = ["east", "north", "west"];

fn format_1() -> Desk {
    let desk = Desk::new();
    desk.copy_in(&in_project("crates/fedra/tests/stored/format-1"), "");
    desk
}

#[test]
fn finished_runs_predict_as_they_did_and_give_their_reports() {
    let desk = format_1();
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
fn an_interrupted_simulation_ends_as_an_unbroken_one() {
    let desk = format_1();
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
    let (names, invitations) = Default::default();
    let consortium = Consortium { desk: format_1(), port: free_port(), names, invitations };
    let (desk, port) = (&consortium.desk, consortium.port);
    let before = desk.read("run/record.jsonl");
    assert_has(&desk.ok("members --home home").stdout, &["east", "north", "west", "south", "revoked"]);

    let join = |name, out: &str| {
        let arguments =
            format!("join --home {name} --data {name}.csv --url https://127.0.0.1:{port} --out {out}-{name}");
        consortium.start(name, &arguments)
    };
    let serve = consortium.serve("run", "--set training.rounds=30");
    SITES.map(|name| join(name, "run")).into_iter().for_each(|site| _ = site.succeeds());
    serve.succeeds();
    assert!(
        desk.read("run/record.jsonl").starts_with(&before)
            && desk.rounds("run").len() > before.lines().count()
    );
    desk.ok("verify run run-west --home west");

    // Its policy allows ε = 5, and each of the two stored runs cost 2.
    let _serve = consortium.serve("third", "");
    assert_has(&join("east", "third").exits(1), &["max_epsilon"]);
}
