use super::*;

const SHORT: &str = "--set training.rounds=2";

#[test]
fn a_job_that_breaks_the_policy_is_declined_with_the_reason_on_both_sides() {
    let consortium = Consortium::of_hospitals();
    let (desk, serve) = (&consortium.desk, consortium.serve("run", SHORT));
    let breaches = [
        (
            "columns = ['AGE', 'sex', 'cp', 'trestbps', 'fbs', 'restecg', 'thalch', 'exang', 'oldpeak', 'slope', 'ca', 'thal']",
            "allow: chol, num",
        ),
        ("min_clients = 5", "min_clients = 5"),
        ("min_rows = 1000", "min_rows = 1000"),
        ("min_count = 10", "min_count = 10"),
    ];
    for (policy, reason) in breaches {
        desk.write("hungary/policy.toml", policy);
        assert_has(&consortium.join("hungary", "").exits(1), &["declined the job", reason]);
        serve.wait_for(reason);
    }
    eventually(|| consortium.status()["run"]["sites"]["hungary"] == "declined");
    eventually(|| consortium.status()["run"]["phase"].as_str().unwrap().ends_with("; declined by hungary"));
    desk.write("hungary/policy.toml", "min_row = 5");
    assert_has(&consortium.join("hungary", "").exits(1), &["policy.toml:1", "did you mean `min_rows`"]);

    desk.write("hungary/policy.toml", "min_clients = 4\nmin_rows = 200\nmin_count = 5");
    consortium.join_all("run").into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
    assert_eq!(desk.rounds("run")[1]["reported"], 4);
}

#[test]
fn a_job_cannot_reach_a_barred_column_by_renaming_it_or_splitting_on_it() {
    let consortium = Consortium::new(Desk::new(), &["ward"]);
    let desk = &consortium.desk;
    desk.write("ward.csv", "61,1,0\n47,0,1\n".repeat(10));
    desk.write("job.toml", "data = { label = 'ill', features = ['age'] }");
    let attempts = [
        ("", "columns=[other,age,ill]", Some("by position")),
        ("file_columns = ['age', 'hiv', 'ill']", "columns=[hiv,age,ill]", Some("not the file_columns")),
        (
            "file_columns = ['age', 'hiv', 'ill']",
            "columns=[age,hiv,ill] --set data.subject=hiv",
            Some("allow: hiv"),
        ),
        ("file_columns = ['age', 'hiv', 'ill']", "columns=[age,hiv,ill]", None),
    ];
    for (index, (layout, setting, reason)) in attempts.into_iter().enumerate() {
        desk.write("ward/policy.toml", format!("columns = ['age', 'ill']\n{layout}"));
        let _serve = consortium.serve(&format!("run-{index}"), &format!("--set data.{setting}"));
        assert_has(&consortium.join("ward", "--dry-run").exits(reason.is_some().into()), reason.as_slice());
    }
}

#[test]
fn a_site_can_keep_its_metrics_to_itself() {
    let consortium = Consortium::of_hospitals();
    let desk = &consortium.desk;
    desk.write("hungary/policy.toml", "share_metrics = false");
    let everyone = desk.simulate("simulated", SHORT);
    consortium.complete("run", SHORT);
    let (summary, own) = (desk.json("run/summary.json"), desk.json("run-hungary/summary.json"));
    assert!(summary["sites"]["hungary"].is_null() && desk.model("run") == desk.model("simulated"));
    assert_eq!(
        number(&summary["test_examples"]) + number(&own["own_test_examples"]),
        number(&everyone["test_examples"])
    );
    let losses_withheld =
        |name: &str| desk.read(&format!("run-{name}/sent.jsonl")).matches("\"mean/loss\":[0.0,0.0]").count();
    assert_eq!((losses_withheld("hungary"), losses_withheld("cleveland")), (2, 0));
}

#[test]
fn a_dry_run_shows_the_job_whose_hash_can_then_be_required() {
    let consortium = Consortium::of_hospitals();
    let (desk, serve) = (&consortium.desk, consortium.serve("run", SHORT));
    let shown = consortium.join("hungary", "--dry-run").succeeds();
    assert_has(&shown, &["rounds = 2", "What leaves a site"]);
    assert!(!shown.contains("cleveland.csv") && !desk.path("hungary/runs").exists());
    let hash = &shown.split("Job hash: ").nth(1).unwrap()[..64];
    assert_eq!(hash, Digest::of([desk.read("run/job.toml").as_bytes()]).to_string());

    assert_has(
        &consortium.join("hungary", &format!("--job {}", "0".repeat(64))).exits(1),
        &["accepts only the job"],
    );
    let sites = HOSPITALS.map(|name| consortium.join(name, &format!("--job {hash}")));
    sites.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
}

#[test]
fn a_site_s_data_error_stays_at_the_site() {
    let consortium = Consortium::of_hospitals();
    consortium.desk.edit("hungary.csv", |text| text.replacen(",120,", ",Sentinel,", 1));
    let serve = consortium.serve("run", "");
    assert_has(&consortium.join("hungary", "").exits(1), &["hungary.csv:", "Sentinel"]);
    serve.wait_for("holds another kind of value");
    assert!(!serve.log().to_lowercase().contains("sentinel"));
}

#[test]
fn a_site_that_stays_takes_job_after_job_under_its_policy() {
    let consortium = Consortium::new(Desk::with_hospitals(), &["hungary"]);
    assert_has(&consortium.join("hungary", "--stay").exits(1), &["needs a policy"]);
    consortium.desk.write("hungary/policy.toml", "min_count = 5");
    let site = consortium.join("hungary", "--stay --out results");
    consortium.serve("first", SHORT).succeeds();
    consortium.serve("lax", "--set data.min_count=1").wait_for("declined the job");
    consortium.serve("second", "--set training.rounds=3").succeeds();
    site.wait_for("after 3 rounds");
    assert_eq!(std::fs::read_dir(consortium.desk.path("results")).unwrap().count(), 2);
}
