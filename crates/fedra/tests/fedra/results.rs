//! Results that could mislead, against their true values.

use std::sync::atomic::AtomicBool;

use fedra_models::{Predictor, Supply, Wishes};
use rand::RngExt;
use serde_json::Value;

use crate::harness::*;

/// Three sites, `a` to `c`. `row` gets a site's index, a uniform number and a normal one.
fn sites(header: &str, rows: usize, job: &str, row: impl Fn(usize, [f64; 2], f64) -> String) -> Desk {
    let (desk, mut random) = (Desk::new(), random(17));
    for (site, name) in ["a", "b", "c"].iter().enumerate() {
        let lines = (0..rows).map(|_| {
            let [u, v, w, x]: [f64; 4] = random.random();
            row(site, [w, x], (-2.0 * u.ln()).sqrt() * (std::f64::consts::TAU * v).cos()) + "\n"
        });
        desk.write(&format!("{name}.csv"), format!("{header}\n{}", lines.collect::<String>()));
    }
    desk.write("job.toml", format!("{job}\nsimulation.sites = {{ a = 'a.csv', b = 'b.csv', c = 'c.csv' }}"));
    desk
}

fn label(uniform: f64, logit: f64) -> u8 {
    u8::from(uniform < 1.0 / (1.0 + (-logit).exp()))
}

fn risks(desk: &Desk, run: &str, file: &str) -> (Vec<f64>, String) {
    let outcome = desk.ok(&format!("predict {run} --data {file} --json"));
    let rows: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap();
    (rows.iter().map(|row| number(&row["probability"])).collect(), outcome.stderr)
}

#[test]
fn an_input_that_training_never_saw_is_neutral_and_announced() {
    let desk = sites("x,ward,y", 1500, "data.label = 'y'", |_, [u, v], z| {
        format!("{z},{},{}", ["east", "west"][usize::from(v < 0.5)], label(u, z - 3.3))
    });
    desk.write("new.csv", "x,ward\n0,east\n0,west\n0,\n0,north\n");
    let settings = [
        "",
        SECURE,
        "--set training.weight_decay=0.001",
        "--set model.kind=mlp",
        "--set aggregation.optimizer=adam --set aggregation.learning_rate=0.1",
    ];
    for (run, settings) in settings.iter().enumerate() {
        desk.simulate(&format!("run-{run}"), settings);
        let (risks, said) = risks(&desk, &format!("run-{run}/model.safetensors"), "new.csv");
        for unseen in &risks[2..] {
            assert_near(*unseen, (risks[0] + risks[1]) / 2.0, 0.01);
        }
        assert_has(&said, &["training never saw", "`ward` is (missing) in 1 row", "new to the model"]);
    }
    desk.simulate("private", "--set privacy.unit=record --set privacy.epsilon=3 --set data.ranges.x=[-4,4] --set data.levels.ward=[east,west]");
    assert_has(&risks(&desk, "private", "new.csv").1, &["does not say whether training saw these blanks"]);
}

#[test]
fn the_auc_is_right_however_the_scores_crowd_together() {
    for spread in [3.0, 4.0] {
        let desk = sites("x,part,y", 3000, "data = { label = 'y', split = 'part' }", |_, [u, v], z| {
            format!(
                "{},{},{}",
                (4.0 + spread * z).exp(),
                ["train", "test"][usize::from(v < 0.3)],
                label(u, 1.6 * z)
            )
        });
        let all = ["a", "b", "c"].map(|site| desk.read(&format!("{site}.csv"))).concat();
        let tested = Vec::from_iter(all.lines().filter(|line| line.contains("test")));
        desk.write("test.csv", format!("x,part,y\n{}\n", tested.join("\n")));
        let of_class = |class| {
            Vec::from_iter(
                tested
                    .iter()
                    .filter(|line| line.ends_with(class))
                    .map(|line| line.split(',').next().unwrap().parse::<f64>().unwrap()),
            )
        };
        let (negatives, positives) = (of_class('0'), of_class('1'));
        let ordered =
            positives.iter().map(|high| negatives.iter().filter(|&low| low < high).count()).sum::<usize>();
        let exact = ordered as f64 / (negatives.len() * positives.len()) as f64;
        for (run, settings) in [("plain", ""), ("secure", SECURE)] {
            assert_near(number(&desk.simulate(run, settings)["metrics"]["auc"]), exact, 0.002);
            assert_near(number(&desk.rounds(run)[10]["metrics"]["auc"]), exact, 0.01);
        }
        let evaluated: Value =
            serde_json::from_str(&desk.ok("evaluate plain --data test.csv --json").stdout).unwrap();
        assert_near(number(&evaluated["metrics"]["auc"]), exact, 0.002);
    }
}

#[test]
fn baselines_compare_each_site_on_its_own_rows_under_masks_too() {
    // The sites' slopes differ, which a personal intercept cannot mend.
    let job =
        "data = { label = 'y', task = 'regression' }\nmodel.personal = ['0.bias']\ntraining.rounds = 40";
    let desk = sites("x,y", 300, job, |site, [u, _], z| {
        format!("{z},{}", 10.0 * site as f64 + [1.0, 2.0, 6.0][site] * z + u)
    });
    let plain = desk.simulate("plain", "--baselines");
    let printed = desk.ok(&format!("simulate job.toml --baselines --out secure {SECURE}")).stdout;
    assert_has(
        &printed,
        &["better RMSE than training alone at 0 of 3 sites and a worse one at 3", "on each site's own"],
    );
    assert!(!printed.contains("a alone"), "{printed}");
    let secure = desk.json("secure/summary.json");
    let mut squares = 0.0;
    for site in ["a", "b", "c"] {
        let own = &plain["sites"][site];
        assert_near(
            number(&secure["baselines"]["alone"][site]["federated_metrics"]["rmse"]),
            number(&own["metrics"]["rmse"]),
            0.01,
        );
        squares += number(&own["test_examples"])
            * number(&plain["baselines"]["alone"][site]["own_metrics"]["rmse"]).powi(2);
    }
    assert_near(
        number(&plain["baselines"]["each_alone"]["rmse"]),
        (squares / number(&plain["test_examples"])).sqrt(),
        1e-6,
    );
}

#[test]
fn a_saved_model_is_doubted_on_another_split_and_can_score_every_row() {
    let desk = Desk::with_hospitals();
    let trained = desk.simulate("first", "--set training.rounds=3");
    let again = "--set training.rounds=0 --set model.initial=first/model.safetensors";
    let doubt = "may have been trained on rows that this job holds out";
    let same = desk.simulate("same", again);
    assert!(same["metrics"] == trained["metrics"] && !same.to_string().contains(doubt));
    assert_has(
        &desk.ok(&format!("simulate job.toml --out other {again} --set seed=9")).stderr,
        &[doubt, "another seed"],
    );
    assert_has(&desk.read("other/report.html"), &[doubt]);

    assert_eq!(desk.simulate("all", &format!("{again} --set data.test_fraction=1"))["test_examples"], 920);
    desk.fails(
        "simulate job.toml --set data.test_fraction=1",
        &["no row to train on", "training.rounds = 0"],
    );
}

#[test]
fn a_regressions_interval_and_groups_follow_from_its_errors() {
    let desk = sites(
        "x,part,y",
        400,
        "data = { label = 'y', task = 'regression', split = 'part' }",
        |_, [u, v], z| {
            format!("{z},{},{}", ["train", "test"][usize::from(v < 0.5)], 50.0 + 4.0 * z - 3.0 * u.ln())
        },
    );
    let summary = desk.simulate("run", SECURE);
    let (mut squares, mut labels) = (Vec::new(), 0.0);
    for site in ["a", "b", "c"] {
        let printed = desk.ok(&format!("predict run --data {site}.csv --keep part --keep y")).stdout;
        for line in printed.lines().filter_map(|line| line.strip_prefix("test,")) {
            let [label, prediction] =
                <[&str; 2]>::from(line.split_once(',').unwrap()).map(|it| it.parse::<f64>().unwrap());
            squares.push((label - prediction).powi(2));
            labels += label;
        }
    }
    let (rows, mean) = (squares.len() as f64, squares.iter().sum::<f64>() / squares.len() as f64);
    let error = (squares.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (rows - 1.0) / rows).sqrt();
    assert_near(number(&summary["intervals"]["rmse"][1]), (mean * (1.96 * error / mean).exp()).sqrt(), 1e-3);

    let groups = desk.json("run/outcomes.json")["groups"].as_array().unwrap().clone();
    assert!(groups.len() > 5 && groups.iter().all(|group| number(&group["examples"]) >= 5.0));
    assert_near(
        groups.iter().map(|group| number(&group["examples"]) * number(&group["actual"])).sum::<f64>(),
        labels,
        0.01,
    );
}

#[test]
fn a_prediction_that_can_be_cancelled_gives_the_same_rows_until_it_is() {
    let desk = Desk::with_hospitals();
    desk.simulate("run", "--set training.rounds=2 --set model.kind=mlp");
    let (predictor, file) = (Predictor::open(desk.path("run")).unwrap(), desk.path("cleveland.csv"));
    let predict = |interrupt| {
        predictor
            .predict_with(Supply::Path(&file), Wishes { interrupt, ..Wishes::default() })
            .map(|it| it.rows)
    };
    let (going, cancelled) = (AtomicBool::new(false), AtomicBool::new(true));
    let whole = predict(None).unwrap();
    assert_eq!(whole.len(), 303);
    assert_eq!(predict(Some(&going)).unwrap(), whole);
    assert_eq!(predict(Some(&cancelled)).unwrap_err().kind(), fedra::ErrorKind::Interrupted);
}

#[test]
fn an_audit_joins_only_its_own_jobs_page() {
    let desk = Desk::with_hospitals();
    desk.simulate("run", "--set training.rounds=2");
    desk.ok("audit private.toml --out other --seconds 1");
    desk.fails("report run other", &["another job"]);
    desk.ok("audit run/job.toml --out own --seconds 1");
    desk.ok("report run own");
}

#[test]
fn an_unfinished_private_run_shows_what_it_has_spent_and_a_wild_model_is_doubted() {
    let desk = Desk::with_hospitals();
    desk.ok("simulate private.toml --out run");
    std::fs::remove_file(desk.path("run/summary.json")).unwrap();
    desk.edit("run/rounds.jsonl", |log| log.split_inclusive('\n').take(5).collect());
    desk.edit("run/run.json", |notes| notes.replace("\"releases\":20", "\"releases\":5"));
    desk.ok("report run");
    let page = desk.read("run/report.html");
    let spent: f64 = page.split("At most ε = ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    // A quarter of the steps costs about half the ε.
    assert_near(spent, 0.52, 0.06);

    let wild =
        desk.ok("simulate job.toml --out wild --set training.learning_rate=500 --set training.rounds=10");
    assert!(wild.stderr.contains("far too sure") && !wild.stdout.contains("calibration slope"));
}
