//! Boosted trees, where closed forms and Fedra's own promises are enough. `tests/test_trees.py` compares them with XGBoost.

use rand::RngExt;
use serde_json::Value;

use crate::harness::{Desk, SECURE, assert_has, assert_near, number, random};

pub const SITES: [&str; 3] = ["a", "b", "c"];
const HEADER: &str = "income,debt,region,opened,w,bad,loss,grade,part\n";
const FEATURES: &str = "features = ['income', 'debt', 'region', 'opened']";

/// 1,500 loans in `all.csv`, and the same at three unlike sites.
pub fn loans() -> Desk {
    let (desk, mut random) = (Desk::new(), random(7));
    let rows = Vec::from_iter((0..1500).map(|row| {
        let (income, debt, region): (f64, f64, u32) =
            (random.random(), random.random(), random.random_range(0..20));
        let (month, is_known) = (random.random_range(1..13), random.random_bool(0.85));
        let risk = if is_known { 3.0 * debt * (1.0 - income) } else { 2.0 }
            + f64::from(region % 3 == 0)
            + random.random::<f64>();
        let debt = if is_known { format!("{debt:.3}") } else { String::new() };
        let (part, grade) =
            (["test", "validation", "train", "train", "train"][row % 5], (risk as u32).min(2));
        let labels = format!("{},{:.2},g{grade}", u8::from(risk > 1.8), 1000.0 * risk);
        (
            income,
            format!(
                "{:.0},{debt},r{region},2020-{month:02}-15,{},{labels},{part}\n",
                9e4 * income,
                1 + row % 3
            ),
        )
    }));
    let file = |low: f64, high: f64| {
        rows.iter()
            .filter(|(income, _)| (low..high).contains(income))
            .fold(HEADER.to_owned(), |all, (_, row)| all + row)
    };
    for (name, low, high) in [("all", 0.0, 1.0), ("a", 0.0, 0.1), ("b", 0.1, 0.5), ("c", 0.5, 1.0)] {
        desk.write(&format!("{name}.csv"), file(low, high));
    }
    let levels = Vec::from_iter((0..20).map(|region| format!("r{region}")));
    desk.write(
        "job.toml",
        format!(
            "data = {{ label = 'bad', split = 'part', {FEATURES}, levels.region = {levels:?} }}\n\
         model = {{ kind = 'trees', depth = 4 }}\ntraining = {{ rounds = 12, learning_rate = 0.3 }}\n\
         simulation.sites = {{ a = 'a.csv', b = 'b.csv', c = 'c.csv' }}"
        ),
    );
    desk
}

pub fn predictions(desk: &Desk, run: &str) -> String {
    desk.ok(&format!("predict {run} --data all.csv")).stdout
}

fn last_column(csv: &str) -> Vec<f64> {
    csv.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse().unwrap()).collect()
}

fn dealt(clients: usize) -> String {
    format!(
        "--set simulation.sites= --set simulation.data=all.csv --set simulation.partition.clients={clients}"
    )
}

const REGRESSION: &str = "--set data.task=regression --set data.label=loss";

#[test]
fn the_trees_do_not_depend_on_who_holds_which_rows() {
    let desk = loans();
    let jobs = [
        "--set model.row_fraction=0.6 --set model.column_fraction=0.7 --set training.class_weight=balanced"
            .into(),
        format!("{REGRESSION} --set data.weights=w"),
        "--set data.task=multiclass --set data.label=grade --set data.min_count=1".into(),
    ];
    for (job, keys) in jobs.iter().enumerate() {
        let spreads = [dealt(1), "--threads 1".into(), SECURE.into(), format!("{} --threads 3", dealt(50))];
        let all = Vec::from_iter(spreads.iter().enumerate().map(|(run, spread)| {
            desk.simulate(&format!("{job}-{run}"), &format!("{keys} {spread}"));
            predictions(&desk, &format!("{job}-{run}"))
        }));
        assert!(all.iter().all(|it| *it == all[0]), "{keys}");
    }
}

#[test]
fn a_stump_has_the_values_of_the_closed_form() {
    let desk = Desk::new();
    desk.write(
        "all.csv",
        format!("x,y\n{}{}{}", "1,10\n".repeat(30), "3,20\n".repeat(10), ",20\n".repeat(10)),
    );
    desk.write(
        "job.toml",
        "data = { label = 'y', task = 'regression', test_fraction = 0 }\nsimulation.sites.all = 'all.csv'\n\
         model = { kind = 'trees', depth = 1, l2 = 10 }\ntraining = { rounds = 1, learning_rate = 0.5 }",
    );
    desk.simulate("run", "");
    desk.write("all.csv", "x,z\n1.9,0\n2.1,0\n,0\n");
    let (low, high) = (14.0 - 0.5 * 120.0 / 40.0, 14.0 + 0.5 * 120.0 / 30.0);
    for (found, expected) in last_column(&predictions(&desk, "run")).into_iter().zip([low, high, high]) {
        assert_near(found, expected, 1e-4);
    }
}

#[test]
fn no_leaf_rests_on_fewer_than_min_count_rows() {
    let desk = loans();
    desk.simulate(
        "run",
        &format!("{REGRESSION} --set model.depth=9 --set data.min_count=11 --set model.row_fraction=0.5"),
    );
    // With squared errors, a node's cover is its number of rows.
    let covers = Vec::from_iter(desk.tensor("run", "nodes").chunks(6).map(|node| node[4]));
    assert!(covers.len() > 300 && covers.iter().all(|&rows| rows >= 11.0) && covers.contains(&11.0));
}

#[test]
fn a_weight_counts_as_so_many_rows() {
    let desk = loans();
    let keys = "--set data.features=[region,opened] --set data.min_count=1";
    desk.simulate("weighted", &format!("{keys} --set data.weights=w"));
    desk.simulate("plain", keys);
    for site in SITES {
        let times = |line: &str| line.split(',').nth(4).unwrap().parse().unwrap_or(1);
        desk.edit(&format!("{site}.csv"), |table| {
            table.split_inclusive('\n').map(|it| it.repeat(times(it))).collect()
        });
    }
    desk.simulate("repeated", keys);
    let [weighted, repeated, plain] =
        ["weighted", "repeated", "plain"].map(|run| last_column(&predictions(&desk, run)));
    let gap = |other: &[f64]| {
        weighted.iter().zip(other).map(|(one, other)| (one - other).abs()).fold(0.0, f64::max)
    };
    assert!(gap(&repeated) < 1e-5 && gap(&plain) > 0.01, "{}", gap(&repeated));
}

#[test]
fn a_monotone_feature_moves_the_output_one_way_only() {
    let desk = loans();
    desk.simulate("free", "");
    desk.simulate("bound", "--set model.monotone.income=decreasing");
    let rows = (0..400).map(|at| format!("{},0.{},r3,2020-06-15\n", at % 100 * 900, 2 * (at / 100) + 1));
    desk.write("all.csv", format!("income,debt,region,opened\n{}", rows.collect::<String>()));
    let falls = |run| {
        last_column(&predictions(&desk, run)).chunks(100).all(|it| it.is_sorted_by(|one, next| one >= next))
    };
    assert!(falls("bound") && !falls("free"));
}

#[test]
fn baselines_folds_early_stopping_and_the_report_work_as_for_other_models() {
    let desk = loans();
    let stopping = "--set training.rounds=200 --set evaluation.early_stopping={metric=loss,patience=3}";
    let summary = desk.simulate("run", &format!("{SECURE} {stopping} --baselines --set evaluation.folds=2"));
    let (metrics, kept) = (&summary["metrics"], number(&summary["kept_round"]));
    assert_eq!((number(&summary["rounds"]), desk.tensor("run", "sizes").len() as f64), (kept + 3.0, kept));
    assert_near(number(&summary["baselines"]["pooled"]["metrics"]["loss"]), number(&metrics["loss"]), 1e-6);
    assert!(number(&summary["baselines"]["alone"]["a"]["metrics"]["loss"]) > number(&metrics["loss"]));
    assert_near(number(&metrics["gini"]), 2.0 * number(&metrics["auc"]) - 1.0, 1e-9);
    assert!((0.6..1.0).contains(&number(&metrics["ks"])));
    let folds = summary["folds"]["folds"].as_array().unwrap();
    assert!(
        folds.len() == 2 && folds.iter().all(|fold| (0.9..0.995).contains(&number(&fold["metrics"]["auc"]))),
        "{folds:?}"
    );
    assert_has(&desk.read("run/report.html"), &["What it goes by", "The shape of the main effects", "debt"]);
    assert_has(&desk.ok("sweep job.toml --set model.depth=1,3").stdout, &["depth"]);
}

#[test]
fn a_saved_forest_grows_on_as_if_it_had_never_stopped() {
    let desk = loans();
    desk.simulate("whole", "--set model.row_fraction=0.8");
    desk.simulate("half", "--set model.row_fraction=0.8 --set training.rounds=6");
    desk.simulate(
        "rest",
        "--set model.row_fraction=0.8 --set training.rounds=6 --set model.initial=half/model.safetensors",
    );
    assert!(predictions(&desk, "rest") == predictions(&desk, "whole"));
}

#[test]
fn explanations_lead_from_the_baseline_to_the_prediction() {
    let desk = loans();
    for (run, keys) in
        [("trees", ""), ("linear", "--set model={kind=linear} --set training.learning_rate=0.01")]
    {
        desk.simulate(run, &format!("{REGRESSION} {keys}"));
        let rows = desk.ok(&format!("predict {run} --data all.csv --explain 4 --json")).stdout;
        for row in serde_json::from_str::<Vec<Value>>(&rows).unwrap() {
            let parts = Vec::from_iter((1..=4).map(|rank| number(&row[format!("contribution_{rank}")])));
            assert_near(
                number(&row["baseline"]) + parts.iter().sum::<f64>(),
                number(&row["prediction"]),
                0.01,
            );
            assert!(parts.is_sorted_by(|one, next| one.abs() >= next.abs()));
        }
    }
    desk.simulate("mlp", "--set model={kind=mlp}");
    desk.fails("predict mlp --data all.csv --explain 1", &["only trees and linear models"]);
    desk.fails("export mlp --format xgboost --out model.json", &["only trees"]);
    desk.fails("export mlp --format onnx --out all.csv", &["exists, and is not such an export"]);
}

#[test]
fn what_cannot_apply_is_refused_with_the_reason_and_the_consent_text_tells_of_histograms() {
    let desk = loans();
    let settings = [
        ("privacy.epsilon=1", "exact sums"),
        ("training.batch_size=8", "no steps of gradient descent"),
        ("compression.bits=2", "compression"),
        ("model.hidden=[4]", "model.hidden"),
        ("model.depth=17", "from 1 to 16"),
        ("model.monotone.region=increasing", "no feature of numbers"),
        ("model.kind=linear", "model.depth"),
    ];
    settings.iter().for_each(|(setting, why)| desk.fails(&format!("check job.toml --set {setting}"), &[why]));
    let text = desk.ok("check job.toml").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&text, &["histograms of its training rows", "piece that row together"]);
}

#[test]
fn init_drafts_trees_by_a_flag() {
    let desk = loans();
    assert!(!desk.ok("init a.csv b.csv c.csv --label bad").stdout.contains("trees"));
    desk.write("job.toml", desk.ok("init a.csv b.csv c.csv --label bad --trees").stdout);
    assert!(number(&desk.simulate("run", "--set training.rounds=5")["metrics"]["auc"]) > 0.9);
    desk.write("more.csv", desk.read("all.csv").replace("2020", "2021"));
    assert_has(&desk.ok("init all.csv more.csv --label bad").stderr, &["--trees"]);
}

#[test]
fn a_run_whose_best_forest_is_not_its_last_opens_again() {
    let desk = loans();
    let stopping = "--set training.rounds=200 --set evaluation.early_stopping={metric=loss,patience=3}";
    for (run, job) in
        [("plain", stopping.to_owned()), ("folded", format!("{stopping} --set evaluation.folds=2"))]
    {
        let (summary, model) = (desk.simulate(run, &job), desk.model(run));
        assert!(number(&summary["kept_round"]) < number(&summary["rounds"]));
        std::fs::remove_file(desk.path(run).join("model.safetensors")).unwrap();
        desk.simulate(run, &format!("{job} --resume"));
        assert!(desk.model(run) == model);
    }
}
