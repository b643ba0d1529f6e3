use serde_json::Value;

use crate::harness::*;

#[test]
fn the_hospitals_do_about_as_well_as_if_they_pooled() {
    let desk = Desk::with_hospitals();
    let printed = desk.ok("simulate job.toml --baselines --out run").stdout;
    assert_has(&printed, &["federated", "pooled", "switzerland alone", "model.safetensors"]);
    let summary = desk.json("run/summary.json");
    let (auc, baselines) = (number(&summary["metrics"]["auc"]), &summary["baselines"]);
    assert!(auc > 0.84, "{auc}");
    assert_near(auc, number(&baselines["pooled"]["metrics"]["auc"]), 0.015);
    assert!(auc > number(&baselines["alone"]["switzerland"]["metrics"]["auc"]));
    assert_eq!(number(&summary["train_examples"]) + number(&summary["test_examples"]), 920.0);

    let rounds = desk.rounds("run");
    assert_eq!(rounds.len(), 50);
    assert_eq!((&rounds[49]["round"], &rounds[49]["reported"]), (&50.into(), &4.into()));
    assert_eq!((number(&rounds[49]["epochs"]), &rounds[49]["metrics"]), (50.0, &summary["metrics"]));
    assert_eq!(
        rounds.iter().map(|round| number(&round["bytes_up"])).sum::<f64>(),
        number(&summary["bytes_up"])
    );

    desk.ok("simulate run/job.toml --out again");
    assert_eq!(desk.model("again"), desk.model("run"));
}

#[test]
fn init_writes_a_job_that_runs_unedited_from_any_folder() {
    let desk = Desk::with_hospitals();
    let job = desk.ok("init cleveland.csv hungary.csv long-beach.csv switzerland.csv --label num").stdout;
    assert_has(&job, &["features = [", "typical angina", "enabled = true"]);
    desk.write("elsewhere/drafted.toml", job);
    desk.ok("check elsewhere/drafted.toml");
    desk.ok("simulate elsewhere/drafted.toml");
    assert!(number(&desk.json("runs/drafted-1/summary.json")["metrics"]["accuracy"]) > 0.45);
    desk.fails("init cleveland.csv --label thalach", &["thalach", "thalch"]);
}

#[test]
fn check_says_what_leaves_a_site_and_writes_nothing() {
    let desk = Desk::with_hospitals();
    assert_has(
        &desk.ok("check job.toml").stdout,
        &["switzerland", "What leaves a site", "no differential privacy"],
    );
    let one: Value =
        serde_json::from_str(&desk.ok("check job.toml --data hungary.csv --json").stdout).unwrap();
    let site = &one["data"]["sites"][0];
    assert_eq!(number(&site["train"]) + number(&site["test"]), 294.0);
    assert!(!desk.path("runs").exists());
    desk.fails("check job.toml --data absent.csv", &["absent.csv"]);
}

#[test]
fn predictions_give_the_metrics_that_evaluate_reports() {
    let desk = Desk::with_hospitals();
    desk.simulate("run", "");
    let printed = desk.ok("predict run --data cleveland.csv --keep num").stdout;
    assert!(printed.starts_with("num,prediction,probability\n"));
    let rows: Vec<(bool, f64)> = (printed.lines().skip(1))
        .map(|line| (!line.starts_with("0,"), line.rsplit(',').next().unwrap().parse().unwrap()))
        .collect();
    assert_eq!(rows.len(), 303);
    let mean =
        |term: &dyn Fn(bool, f64) -> f64| rows.iter().map(|&(ill, p)| term(ill, p)).sum::<f64>() / 303.0;

    let evaluated: Value =
        serde_json::from_str(&desk.ok("evaluate run --data cleveland.csv --json").stdout).unwrap();
    let metric = |name: &str| number(&evaluated["metrics"][name]);
    assert_near(metric("accuracy"), mean(&|ill, p| f64::from(ill == (p >= 0.5))), 1e-9);
    assert_near(metric("brier"), mean(&|ill, p| (p - f64::from(ill)).powi(2)), 1e-6);
    assert_near(metric("loss"), mean(&|ill, p| -(if ill { p } else { 1.0 - p }).ln()), 1e-5);
    assert_near(metric("prevalence"), 139.0 / 303.0, 1e-9);
    assert_near(metric("auc"), crate::learning::exact_auc(&rows), 5e-4);

    let cautious = desk.ok("predict run --data cleveland.csv --threshold 0.9").stdout;
    let negatives = cautious.lines().filter(|line| line.starts_with("0,")).count();
    assert_eq!(negatives, rows.iter().filter(|(_, p)| *p < 0.9).count());
}

#[test]
fn a_new_category_gets_a_prediction_and_one_warning_and_a_formula_stays_text() {
    let desk = Desk::with_hospitals();
    desk.simulate("run", "--set training.rounds=2");
    let header = "id,age,sex,cp,trestbps,chol,fbs,restecg,thalch,exang,oldpeak,slope,ca,thal";
    let row = "63,Male,unheard of,145,233,TRUE,normal,150,FALSE,2.3,flat,0,normal";
    desk.write("new.csv", format!("{header}\n=1+1,{row}\n-5,{row}\n"));
    let outcome = desk.ok("predict run --data new.csv --keep id");
    let ids: Vec<_> = outcome.stdout.lines().map(|line| line.split(',').next().unwrap()).collect();
    assert_eq!(ids, ["id", "'=1+1", "-5"]);
    assert_eq!(outcome.stderr.matches("warning").count(), 1, "{}", outcome.stderr);
}

#[test]
fn a_damaged_or_missing_model_is_an_error() {
    let desk = Desk::with_hospitals();
    desk.simulate("run", "--set training.rounds=1");
    let model = desk.model("run");
    desk.write("cut.safetensors", &model[..model.len() - 3]);
    desk.fails("predict cut.safetensors --data hungary.csv", &["cut.safetensors", "not a model"]);
    desk.fails("evaluate nowhere --data hungary.csv", &["no model at nowhere"]);
    desk.fails("predict run --data hungary.csv --threshold 50", &["--threshold"]);
}

#[test]
fn a_job_of_no_rounds_evaluates_a_saved_model_across_the_sites() {
    let desk = Desk::with_hospitals();
    let trained = desk.simulate("run", "--set training.rounds=5");
    let only = "--set training.rounds=0 --set model.initial=run/model.safetensors";
    let evaluated = desk.simulate("scores", only);
    assert_eq!((&evaluated["metrics"], &evaluated["sites"]), (&trained["metrics"], &trained["sites"]));
    assert_eq!(desk.model("scores"), desk.model("run"));
    desk.fails(&format!("simulate job.toml {only} --set model.kind=mlp"), &["model.kind", "linear"]);
    let other_classes = "--set data.positive=[0] --set data.negative=[1,2,3,4]";
    desk.fails(&format!("simulate job.toml {only} {other_classes}"), &["model.initial", "positive"]);
}

#[test]
fn clients_too_small_to_hide_their_people_get_one_warning() {
    let desk = Desk::new();
    desk.write("all.csv", format!("x,y\n{}", "1,0\n2,1\n".repeat(10)));
    desk.write("job.toml", "data.label = 'y'\nsimulation = { data = 'all.csv', partition.clients = 10 }");
    for command in ["check", "simulate"] {
        let warned = desk.ok(&format!("{command} job.toml")).stderr;
        assert_has(&warned, &["10 clients (", "`ranges`"]);
        assert_eq!(warned.matches("their own values").count(), 1);
    }
    let saved = "model.initial=runs/first/model.safetensors";
    desk.simulate("runs/first", "");
    for remedy in ["data.ranges.x=[0,3]", "simulation.partition.clients=2", saved] {
        assert_eq!(desk.ok(&format!("check job.toml --set {remedy}")).stderr, "");
    }
}

#[test]
fn the_disclosure_lists_only_what_the_job_sends() {
    let desk = Desk::new();
    desk.write("job.toml", "data = { task = 'regression', label = 'y', features = ['x'] }");
    let told = |settings: &str| desk.ok(&format!("check job.toml {settings}")).stdout;
    assert_has(&told(""), &["dates", "squares of the label", "held-out", "fewer than 5 people"]);
    assert!(!told("").contains("class"));
    assert!(!told("--set data.test_fraction=0").contains("held-out"));
    assert!(!told("--set data.test_fraction=0 --set data.ranges={x=[0,1],y=[0,1]}").contains("squares"));
    assert_has(&told("--set model.initial=saved.safetensors"), &["Once, unless `model.initial`"]);
}

#[test]
fn one_file_as_two_sites_is_a_warning() {
    let warned = Desk::with_hospitals().ok("check job.toml --set simulation.sites.twin=./hungary.csv").stderr;
    assert_has(&warned, &["hungary, twin", "more than once"]);
}
