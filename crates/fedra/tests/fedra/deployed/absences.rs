//! Sites that are out of a run, and what its results say of them.

use super::*;

#[test]
fn a_site_that_withdraws_misses_every_later_round_and_the_score_says_so() {
    let (consortium, job) = (Consortium::of_hospitals(), "--set training.rounds=150");
    let desk = &consortium.desk;
    let (serve, mut sites) = (consortium.serve("run", job), consortium.join_all("run"));
    consortium.wait_for_round("run", 3);
    desk.ok("withdraw --home switzerland");
    sites.pop().unwrap().exits(130);
    sites.into_iter().for_each(|site| _ = site.succeeds());
    assert_has(
        &serve.succeeds(),
        &[
            "leaves out the held-out examples of switzerland",
            "-150 (it declined: its owner has withdrawn it)",
        ],
    );

    let (summary, lacking) = (
        desk.json("run/summary.json"),
        desk.rounds("run").iter().filter(|round| round["reported"] == 3).count(),
    );
    assert_eq!(summary["missed"]["switzerland"], serde_json::json!([[151 - lacking, 150]]));
    assert_eq!(summary["unscored"], serde_json::json!(["switzerland"]));
    assert_has(
        &desk.read("run/report.html"),
        &[&format!("switzerland</th><td>{lacking}</td>"), "owner has withdrawn it"],
    );
}

#[test]
fn a_site_that_declined_or_never_came_is_recorded_across_a_restart() {
    let consortium = Consortium::of_hospitals();
    let (desk, job) = (&consortium.desk, "--set training.rounds=150 --set federation.min_clients=2");
    desk.write("hungary/policy.toml", "min_rows = 5000");
    let serve = consortium.serve("run", job);
    consortium.join("hungary", "").exits(1);
    serve.wait_for("declined the job");
    let sites = ["cleveland", "long-beach"].map(|name| consortium.join(name, &format!("--out run-{name}")));
    consortium.wait_for_round("run", 3);
    drop(serve);

    let serve = consortium.serve("run", job);
    sites.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
    let summary = desk.json("run/summary.json");
    assert_eq!(summary["missed"].to_string(), r#"{"hungary":[[1,150]],"switzerland":[[1,150]]}"#);
    assert_has(&summary["absences"].to_string(), &["min_rows = 5000", "had not connected"]);
    assert_eq!(summary["resumed_after"].as_array().unwrap().len(), 1);
    assert_eq!(consortium.status()["run"]["sites"]["hungary"], "declined");
    assert_has(
        &desk.read("run/report.html"),
        &["2 of 4 sites trained", "min_rows = 5000", "Restarted after round"],
    );
}

#[test]
fn a_site_with_min_rows_scores_a_saved_model_on_every_row() {
    let consortium = Consortium::new(Desk::with_hospitals(), &["hungary"]);
    consortium.desk.simulate("first", "--set training.rounds=2");
    consortium.desk.write("hungary/policy.toml", "min_rows = 100\nmin_count = 5");
    consortium.complete(
        "run",
        "--set training.rounds=0 --set model.initial=first/model.safetensors --set data.test_fraction=1",
    );
    assert_eq!(consortium.desk.json("run/summary.json")["test_examples"], 294);
}
