//! Studies and fixed cohorts: every site is in every sum, whoever is killed.

use super::Consortium;
use crate::harness::{Desk, SECURE, assert_has, eventually, number};
use crate::studies::{ODDS, trial};

const FIXED: &str = "--set secure_aggregation.cohort=fixed";

fn study_of_hospitals() -> Consortium {
    let consortium = Consortium::of_hospitals();
    consortium.desk.write("job.toml", consortium.desk.read("study.toml"));
    consortium
}

fn tables(desk: &Desk, run: &str) -> [String; 2] {
    ["patients", "adjusted"].map(|name| desk.read(&format!("{run}/results/{name}.csv")))
}

#[test]
fn every_site_gets_the_simulated_results_and_can_verify_them() {
    let consortium = study_of_hospitals();
    let desk = &consortium.desk;
    desk.simulate("simulated", "");
    consortium.complete("run", "");
    assert!(["run", "run-hungary"].iter().all(|run| tables(desk, run) == tables(desk, "simulated")));
    assert_has(&desk.read("run-hungary/report.html"), &["<svg", "thalch"]);
    let rounds = desk.rounds("run").len();
    assert_has(&desk.ok("status --home home").stdout, &[&format!("\n{rounds} rounds done")]);
    // One agreement on keys serves every sum.
    assert_eq!(desk.read("run-hungary/sent.jsonl").matches("\"advertise\"").count(), 1);
    desk.ok("verify run --home hungary");
    desk.edit("run/results/adjusted.csv", |table| table.replacen("0.", "1.", 1));
    desk.fails("verify run --home hungary", &["adjusted.csv was edited"]);
}

#[test]
fn a_kill_of_any_party_changes_no_result() {
    let consortium = study_of_hospitals();
    consortium.desk.simulate("simulated", "");
    let (mut serve, mut sites) = (consortium.serve("run", ""), consortium.join_all("run"));
    // With a site down the study stands still, so both kills fall inside it.
    for round in [1, 3] {
        consortium.wait_for_round("run", round);
        drop(sites.pop());
        if round == 3 {
            drop(serve);
            serve = consortium.serve("run", "");
        }
        let whole = consortium.desk.read("switzerland.csv");
        consortium.desk.write("switzerland.csv", whole.trim_end().rsplit_once('\n').unwrap().0);
        assert_has(&consortium.join("switzerland", "").exits(1), &["changed in the middle of the study"]);
        consortium.desk.write("switzerland.csv", whole);
        sites.push(consortium.join("switzerland", "--out run-switzerland"));
    }
    sites.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
    assert_eq!(tables(&consortium.desk, "run"), tables(&consortium.desk, "simulated"));
}

#[test]
fn a_site_that_comes_back_only_for_the_results_may_have_other_data() {
    let consortium = study_of_hospitals();
    let desk = &consortium.desk;
    let (serve, last) = (consortium.serve("run", ""), consortium.join("switzerland", "--out results/run"));
    serve.wait_for("1 of 4 are here");
    desk.write("results", "a file, where the site wants a folder");
    let others = Vec::from_iter(
        consortium.names[..3].iter().map(|it| consortium.join(it, &format!("--out run-{it}"))),
    );
    assert_has(&last.exits(1), &["results"]);
    desk.edit("switzerland.csv", |rows| rows.trim_end().rsplit_once('\n').unwrap().0.into());
    consortium.join("switzerland", "--out run-switzerland").succeeds();
    others.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
    assert_eq!(tables(desk, "run-switzerland"), tables(desk, "run"));
}

#[test]
fn a_missing_site_is_waited_for_and_never_left_out() {
    let consortium = Consortium::of_hospitals();
    let desk = &consortium.desk;
    let job = format!("{SECURE} {FIXED} --set training.rounds=40 --set federation.round_timeout=2s");
    desk.simulate("simulated", &job);
    let (serve, mut sites) = (consortium.serve("run", &job), consortium.join_all("run"));
    consortium.wait_for_round("run", 2);
    drop(sites.pop());
    assert_has(&serve.exits(1), &["switzerland"]);
    drop(sites);
    consortium.complete("run", &job);
    assert!(desk.model("run") == desk.model("simulated"));
    assert!(desk.rounds("run").iter().all(|round| round["reported"] == 4));
}

#[test]
fn the_hospitals_job_uploads_under_a_megabyte_in_a_fixed_cohort() {
    let summary = Desk::with_hospitals().simulate("run", &format!("{SECURE} {FIXED}"));
    assert!(number(&summary["bytes_up"]) < 1e6 && number(&summary["metrics"]["auc"]) > 0.85, "{summary}");
}

#[test]
fn a_policy_holds_a_study_whose_masks_would_not_hide_the_sites_small_cells() {
    let consortium = Consortium::new(trial(&[ODDS]), &["a", "b", "c"]);
    let desk = &consortium.desk;
    desk.write("a/policy.toml", "min_count = 5");
    consortium.complete("masked", "");
    let plan = desk.read("job.toml");
    let exposing = [
        "kind = 'kaplan-meier', formula = 'Surv(days, ill) ~ site'",
        "kind = 'describe', columns = ['age'], by = 'site'",
        "kind = 'glm', family = 'binomial', formula = 'ill ~ blood', per_site = true",
        "kind = 'glm', formula = 'ill ~ offset(days)'",
    ];
    for (run, keys) in exposing.iter().enumerate() {
        desk.write("job.toml", plan.replace(ODDS, keys) + "\ndata.levels.blood = ['a', 'ab', 'b', 'o']");
        let serve = consortium.serve(&format!("run-{run}"), "");
        assert_has(&consortium.join("a", "").exits(1), &["Its analysis `a1`", "fedra approve"]);
        eventually(|| serve.log().contains("declined"));
        assert!(!serve.log().contains("person") && !serve.log().contains("people here"));
    }
}

#[test]
fn a_policy_holds_splines_that_aim_together_and_a_curve_of_identifiers() {
    let aiming = [
        "kind = 'glm', formula = 'ill ~ spline(days, 10, 25, 40)'",
        "kind = 'glm', formula = 'ill ~ spline(days, 10, 26, 40)'",
        "kind = 'kaplan-meier', formula = 'Surv(mrn, ill) ~ 1'",
    ];
    let consortium = Consortium::new(trial(&aiming), &["a", "b", "c"]);
    consortium.desk.write("a/policy.toml", "min_count = 5");
    consortium.desk.edit("a.csv", |table| table.replace("age", "mrn"));
    let _serve = consortium.serve("run", "");
    assert_has(&consortium.join("a", "").exits(1), &["different knots", "seems to identify people"]);
}

#[test]
fn a_policys_subject_changes_no_robust_error() {
    let consortium = Consortium::new(trial(&[&format!("{ODDS}, errors = 'robust'")]), &["a", "b", "c"]);
    let desk = &consortium.desk;
    let table = |run: &str| desk.read(&format!("{run}/results/a1.csv"));
    desk.edit("a.csv", |text| text.clone() + text.split_once('\n').unwrap().1);
    desk.write("a/policy.toml", "subject = 'days'");
    desk.simulate("by-row", "");
    desk.simulate("by-person", "--set data.subject=days");
    consortium.complete("run", "");
    assert_eq!(table("run"), table("by-row"));
    assert_ne!(table("run"), table("by-person"));
}
