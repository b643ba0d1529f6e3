//! Cross-validation of the built-in models, against runs that leave the same rows out.

use crate::harness::{Desk, HOSPITALS, SECURE, assert_has, assert_near, number};

const SHORT: &str = "--set training.rounds=8 --set data.test_fraction=0";

#[test]
fn a_site_that_is_left_out_is_scored_as_by_a_run_without_it() {
    let desk = Desk::with_hospitals();
    let summary = desk.simulate("folds", &format!("{SHORT} {SECURE} --set evaluation.folds=sites"));
    for (site, fold) in HOSPITALS.iter().zip(summary["folds"]["folds"].as_array().unwrap()) {
        desk.simulate(site, &format!("{SHORT} --set simulation.sites.{site}="));
        let scored = desk.ok(&format!("evaluate {site} --data {site}.csv --json")).stdout;
        let scored: serde_json::Value = serde_json::from_str(&scored).unwrap();
        assert_eq!((&fold["name"], &fold["examples"]), (&(*site).into(), &scored["examples"]));
        // The folds keep the scales of all sites' columns.
        assert_near(number(&fold["metrics"]["auc"]), number(&scored["metrics"]["auc"]), 0.02);
    }
    assert_has(&desk.read("folds/report.html"), &["id=\"folds\"", "switzerland"]);
}

#[test]
fn folds_cover_each_row_once_and_leave_the_model_as_it_is() {
    let desk = Desk::with_hospitals();
    let (plain, folded) =
        (desk.simulate("plain", SHORT), desk.simulate("folds", &format!("{SHORT} --set evaluation.folds=3")));
    let rows = folded["folds"]["folds"].as_array().unwrap().iter().map(|fold| number(&fold["examples"]));
    assert_eq!(rows.sum::<f64>(), number(&plain["train_examples"]));
    assert!(desk.model("plain") == desk.model("folds") && plain["rounds"] == folded["rounds"]);
    desk.fails("check private.toml --set evaluation.folds=3", &["evaluation.folds"]);
}

#[test]
fn a_model_that_has_learnt_noise_by_heart_gains_nothing_on_its_folds() {
    use rand::RngExt;
    let (desk, mut random) = (Desk::new(), crate::harness::random(3));
    let mut line = || (0..41).map(|_| random.random_range(0..2).to_string()).collect::<Vec<_>>().join(",");
    let header = (0..40).map(|column| format!("x{column},")).collect::<String>();
    desk.write("all.csv", format!("{header}y\n{}", (0..400).map(|_| line() + "\n").collect::<String>()));
    desk.write(
        "job.toml",
        "data = { label = 'y', test_fraction = 0 }\nmodel.kind = 'mlp'\nevaluation.folds = 4\n\
         training = { rounds = 30, epochs = 5, learning_rate = 0.3 }\nsimulation = { data = 'all.csv', partition.clients = 2 }",
    );
    let folds = desk.simulate("run", "")["folds"]["folds"].take();
    let aucs = folds.as_array().unwrap().iter().map(|fold| number(&fold["metrics"]["auc"]));
    assert_near(aucs.sum::<f64>() / 4.0, 0.5, 0.1);
    assert_has(&desk.ok("evaluate run --data all.csv --json").stdout, &["\"auc\": 1.0"]);
}
