//! What a page holds and leaves out. `tests/test_browser.py` opens the pages.

use serde_json::Value;

use crate::harness::*;

/// The data of the chart that has this title, which a page may have several of.
fn charts(page: &str, title: &str) -> Vec<Value> {
    let marker = format!("aria-label=\"{title}\" data-chart=\"");
    let attributes = page.split(&marker).skip(1).map(|rest| rest.split('"').next().unwrap());
    attributes.map(|text| serde_json::from_str(&text.replace("&quot;", "\"")).unwrap()).collect()
}

fn points(chart: &Value, series: usize) -> Vec<[f64; 2]> {
    serde_json::from_value(chart["series"][series]["points"].clone()).unwrap()
}

fn sections(page: &str) -> Vec<&str> {
    page.split("<section id=\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect()
}

#[test]
fn the_charts_hold_the_runs_own_figures() {
    let desk = Desk::with_hospitals();
    let (summary, page) = (desk.simulate("run", "--baselines"), desk.read("run/report.html"));
    let auc = number(&summary["metrics"]["auc"]);
    assert_has(
        &page,
        &["4 sites trained one model to predict “num” in 50 rounds", &format!("its AUC is {auc:.3}")],
    );
    let all = [
        "baselines",
        "quality",
        "coefficients",
        "learning",
        "loss",
        "sites",
        "participation",
        "privacy",
        "settings",
    ];
    assert_eq!(sections(&page), all);

    for (point, round) in
        points(&charts(&page, "By rounds of communication")[0], 0).iter().zip(desk.rounds("run"))
    {
        assert_eq!(point[0], number(&round["round"]));
        assert_near(point[1], number(&round["metrics"]["auc"]), 1e-6);
    }
    let roc = points(&charts(&page, "ROC curve")[0], 0);
    assert_near(
        roc.windows(2).map(|pair| (pair[1][0] - pair[0][0]) * (pair[0][1] + pair[1][1]) / 2.0).sum::<f64>(),
        auc,
        1e-5,
    );
    let precision = points(&charts(&page, "Precision and recall")[0], 0);
    assert_near(precision.last().unwrap()[1], number(&summary["metrics"]["prevalence"]), 1e-6);

    desk.ok("report run --out again.html");
    assert!(desk.read("again.html") == page);
    assert!(
        !page.contains(desk.path("").to_str().unwrap()),
        "a page that is sent on must not name local folders"
    );
}

#[test]
fn the_confusion_matrix_gives_the_accuracy_under_secure_aggregation_too() {
    let desk = Desk::with_hospitals();
    let classes =
        "--set data.task=multiclass --set data.positive= --set data.negative= --set training.rounds=3";
    for (run, settings) in [("plain", ""), ("secure", SECURE)] {
        let summary = desk.simulate(run, &format!("{classes} {settings}"));
        let rows: Vec<Vec<f64>> =
            serde_json::from_value(desk.json(&format!("{run}/outcomes.json"))["confusion"].clone()).unwrap();
        let (right, all) =
            ((0..5).map(|class| rows[class][class]).sum::<f64>(), rows.concat().iter().sum::<f64>());
        assert_eq!(all, number(&summary["test_examples"]));
        assert_near(right / all, number(&summary["metrics"]["accuracy"]), 1e-9);
        assert_has(&desk.read(&format!("{run}/report.html")), &["class=\"confusion\""]);
    }
}

#[test]
fn a_page_singles_out_no_site_that_the_job_hides() {
    let desk = Desk::with_hospitals();
    desk.simulate("open", "--set training.rounds=2");
    let open = desk.read("open/report.html");
    let (mix, spread) = ("Mix of labels", "AUC on each site’s own examples");
    assert_eq!((charts(&open, mix).len(), charts(&open, spread).len()), (1, 1));

    desk.simulate("secure", &format!("--set training.rounds=2 {SECURE}"));
    desk.ok(
        "simulate private.toml --set training.rounds=2 --set secure_aggregation.enabled=false --out private",
    );
    for page in ["secure/report.html", "private/report.html"].map(|name| desk.read(name)) {
        assert_eq!((charts(&page, mix).len(), charts(&page, spread).len()), (0, 0));
    }
    let private = desk.read("private/report.html");
    assert_has(&private, &["ε = 1 spent", "which are the true ones"]);
    assert!(!private.contains("At each evaluation"), "deployed, this job sends no evaluation");

    desk.write_images("images", 3, 400);
    desk.write(
        "job.toml",
        "data = { format = 'idx', classes = 3 }\ntraining = { rounds = 2, fraction = 0.5 }\nprivacy.epsilon = 8\n\
         simulation = { data = 'images', partition.clients = 100, dropout = 0.3 }",
    );
    desk.simulate("sampled", "");
    let sampled = desk.read("sampled/report.html");
    assert_has(&sampled, &["and how many, is secret"]);
    assert!(
        ["client-", "By data uploaded", "By time", "Data moved"].iter().all(|text| !sampled.contains(text))
    );
}

#[test]
fn an_audits_records_reach_only_the_page_that_asks_for_them() {
    let desk = Desk::new();
    desk.write_images("images", 3, 200);
    desk.write(
        "job.toml",
        "data.format = 'idx'\ntraining.rounds = 1\nsimulation = { data = 'images', partition.clients = 4 }",
    );
    desk.simulate("run", "");
    desk.ok("audit job.toml --out audit --seconds 2");
    assert_has(&desk.ok("report run audit").stderr, &["holds real records"]);
    assert_has(
        &desk.read("audit/report.html"),
        &["What an attacker gets", "data:image/png;base64,iVBOR", "How it learnt"],
    );
    assert!(!desk.read("run/report.html").contains("data:image/png;base64,"));
}

#[test]
fn a_long_run_and_a_million_clients_give_small_pages() {
    let desk = Desk::new();
    desk.write("all.csv", format!("x,y\n{}", "1,0\n2,1\n3,1\n".repeat(20)));
    desk.write(
        "job.toml",
        "data.label = 'y'\nsimulation = { data = 'all.csv', partition = { clients = 4, examples = 6 } }",
    );
    desk.simulate(
        "long",
        "--set training.rounds=3 --set simulation.dropout=0.1 --set federation.min_reports=1",
    );
    let round = desk.rounds("long").remove(0).to_string();
    let rounds =
        (1..=10_000).map(|number| round.replace("\"round\":1,", &format!("\"round\":{number},")) + "\n");
    desk.write("long/rounds.jsonl", rounds.collect::<String>());
    desk.ok("report long");
    let by_round = points(&charts(&desk.read("long/report.html"), "By rounds of communication")[0], 0);
    assert_eq!((by_round[0][0], by_round.last().unwrap()[0]), (1.0, 10_000.0));

    let sample = "--set training.clients_per_round=50 --set evaluation.clients=50 --set data.ranges.x=[0,4]";
    desk.simulate(
        "wide",
        &format!("--set simulation.partition.clients=1000000 --set training.rounds=2 {sample}"),
    );
    assert_has(&desk.read("wide/report.html"), &["1,000,000 clients"]);
    for run in ["long", "wide"] {
        assert!(desk.read(&format!("{run}/report.html")).len() < 1_000_000);
    }
}

#[test]
fn a_sweep_runs_each_combination_as_simulate_would_and_compares_them() {
    let desk = Desk::with_hospitals();
    let sweep =
        "sweep job.toml --set training.batch_size=16,full --set training.rounds=4 --seeds 2 --out sweep";
    let compared: Value = serde_json::from_str(&desk.ok(&format!("{sweep} --json")).stdout).unwrap();
    let alone = desk.simulate("alone", "--set training.batch_size=full --set training.rounds=4 --set seed=2");
    assert_eq!(desk.model("sweep/run-4"), desk.model("alone"));
    let groups = compared["groups"].as_array().unwrap();
    assert_eq!(
        (groups.len(), &groups[1]["settings"]),
        (2, &serde_json::json!({ "training.batch_size": "full" }))
    );
    assert_eq!(groups[1]["results"][1][1], alone["metrics"]["auc"]);

    let page = desk.read("sweep/report.html");
    for title in ["By rounds of communication", "By local computation"] {
        let chart = &charts(&page, title)[0];
        assert_eq!(
            [0, 2].map(|run| chart["series"][run]["name"].as_str().unwrap()),
            ["batch_size = 16", "batch_size = full"]
        );
        assert!(points(chart, 0)[3][1] > points(chart, 2)[3][1], "FedAvg is ahead of FedSGD");
    }

    desk.fails(sweep, &["not empty", "--resume"]);
    std::fs::remove_dir_all(desk.path("sweep/run-4")).unwrap();
    desk.ok(&format!("{sweep} --resume"));
    assert_eq!(desk.model("sweep/run-4"), desk.model("alone"));
}

#[test]
fn a_comparison_doubts_a_lead_that_is_within_the_seeds_spread() {
    let desk = Desk::with_hospitals();
    desk.ok("sweep job.toml --set training.rounds=4,5 --seeds 3 --out close");
    assert_has(&desk.read("close/report.html"), &["ranges overlap"]);
    desk.ok(
        "sweep job.toml --set training.learning_rate=1e-9,0.05 --set training.rounds=4 --seeds 3 --out far",
    );
    assert!(!desk.read("far/report.html").contains("ranges overlap"));
}

#[test]
fn a_sweep_checks_every_job_first_and_outlives_a_run_that_diverges() {
    let desk = Desk::with_hospitals();
    desk.fails("sweep job.toml --set training.rounds=2,many", &["rounds"]);
    desk.fails("sweep job.toml --set training.rounds=2", &["from 2 to 200"]);
    assert!(!desk.path("runs").exists());
    let networks = "--set model.kind=mlp --set model.hidden=[4,4],[8] --set training.rounds=2";
    let outcome = desk.ok(&format!("sweep job.toml {networks} --set training.learning_rate=0.1,1e20"));
    assert_has(&outcome.stderr, &["run 4 of 4", "run 2 failed"]);
    assert_has(&outcome.stdout, &["model.hidden = [4, 4]", "Diverged in round 1"]);
}

#[test]
fn a_report_names_what_it_cannot_read_and_replaces_only_a_report() {
    let desk = Desk::with_hospitals();
    desk.simulate("run", "--set training.rounds=2");
    desk.fails("report nowhere", &["nowhere is not a run's folder"]);
    desk.fails("report run --out hungary.csv", &["hungary.csv", "not one of Fedra's reports"]);
    desk.edit("run/rounds.jsonl", |log| log + "torn\n");
    desk.fails("report run", &["line 3", "rounds.jsonl"]);
    desk.fails("simulate job.toml --dashboard 0.0.0.0:0", &["loopback"]);
}

#[test]
fn only_runs_that_differ_in_nothing_but_the_seed_are_averaged() {
    let desk = Desk::with_hospitals();
    let groups = |settings: &str| {
        let printed = desk.ok(&format!("sweep job.toml --json --set training.rounds=1 {settings}")).stdout;
        serde_json::from_str::<Value>(&printed).unwrap()["groups"].as_array().unwrap().len()
    };
    assert_eq!(groups("--set data.split_seed=1 --seeds 3"), 1);
    desk.write("old/data/site.csv", desk.read("hungary.csv"));
    desk.write("new/data/site.csv", desk.read("cleveland.csv"));
    assert_eq!(groups("--set simulation.sites.cleveland=old/data/site.csv,new/data/site.csv"), 2);
}

#[test]
fn baselines_are_scored_on_the_rows_of_the_devices_that_scored_the_model() {
    let settings = "--set training.rounds=5 --set federation.buffer=2 --set simulation.fleet.dropout=0.2";
    let summary = Desk::with_hospitals().simulate("run", &format!("{settings} --baselines"));
    assert!(number(&summary["test_examples"]) < 276.0);
    assert_eq!(summary["baselines"]["pooled"]["metrics"]["prevalence"], summary["metrics"]["prevalence"]);
}
