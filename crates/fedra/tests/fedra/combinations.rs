//! Features that each work alone must also work together, or be refused.

use crate::harness::{Desk, assert_has, assert_near, number};

const OPEN: &str = "--set secure_aggregation=";

#[test]
fn folds_refuse_a_model_that_may_know_them_and_checkpoints_that_they_would_fill() {
    let desk = Desk::with_hospitals();
    desk.simulate("first", "--set training.rounds=1");
    let folds = "simulate job.toml --set evaluation.folds=sites";
    desk.fails(&format!("{folds} --set model.initial=first/model.safetensors"), &["trained on that fold"]);
    desk.fails(&format!("{folds} --set checkpoints.keep=3"), &["`[checkpoints]` would keep"]);
}

#[test]
fn a_saved_model_that_learns_another_label_is_scored_on_that_one() {
    let desk = Desk::with_hospitals();
    let job = |label: &str| {
        format!(
            "{OPEN} --set data={{task=regression,label={label},features=[age,sex],test_fraction=0.2}} \
             --set training={{rounds=30,learning_rate=0.05}}"
        )
    };
    desk.simulate("first", &job("thalch"));
    let initial = "--set model.initial=first/model.safetensors --set data.ranges.age=[0,99]";
    let summary = desk.simulate("second", &format!("{} {initial}", job("oldpeak")));
    assert_has(
        &summary["warnings"].to_string(),
        &["was trained for `thalch`", "`data.ranges` does not change"],
    );
    let ignoring = |label: &str, other: &str| {
        format!(
            "{OPEN} --set data={{task=regression,label={label},ignore=[{other}]}} --set training={{rounds=1,learning_rate=0.01}}"
        )
    };
    desk.simulate("third", &ignoring("thalch", "oldpeak"));
    desk.simulate(
        "fourth",
        &(ignoring("oldpeak", "thalch") + " --set model.initial=third/model.safetensors"),
    );
    desk.fails(
        &format!(
            "simulate job.toml {} --set model.initial=third/model.safetensors",
            ignoring("age", "thalch")
        ),
        &["takes `age` as an input"],
    );
    desk.ok("evaluate fourth --data hungary.csv");
    let scores = desk.ok("evaluate second --data hungary.csv --json").stdout;
    let scores: serde_json::Value = serde_json::from_str(&scores).unwrap();
    assert_near(number(&scores["metrics"]["rmse"]), number(&summary["metrics"]["rmse"]), 3.0);
}

#[test]
fn an_extension_with_diverse_sampling_equals_one_long_run() {
    let desk = Desk::with_hospitals();
    let job = format!(
        "{OPEN} --set training.clients_per_round=2 --set federation.sampling=diverse --set training.rounds"
    );
    desk.simulate("long", &format!("{job}=10"));
    desk.simulate("short", &format!("{job}=5"));
    desk.simulate("extended", &format!("{job}=10 --extend short"));
    assert!(desk.model("extended") == desk.model("long"));
}

#[test]
fn the_baselines_of_personal_models_outlast_a_resume_and_an_extension() {
    let (desk, job) =
        (Desk::with_hospitals(), "--set training.rounds=2 --set training.finetune_epochs=1 --baselines");
    let baselines = desk.simulate("run", job)["baselines"].take();
    assert!(baselines["alone"]["hungary"]["federated_metrics"]["auc"].is_number());
    assert_eq!(desk.simulate("run", &format!("{job} --resume"))["baselines"], baselines);

    let job = "--set training={finetune_epochs=1,learning_rate=0.3,rounds=200} --set model={kind=mlp,hidden=[16]} \
               --baselines --set evaluation.early_stopping.metric=loss --set evaluation.early_stopping.patience";
    let short = desk.simulate("short", &format!("{job}=8"));
    let longer = desk.simulate("longer", &format!("{job}=9 --extend short"));
    assert_eq!(longer["kept_round"], short["kept_round"]);
    let [short, longer] =
        [short, longer].map(|it| it["baselines"]["alone"]["hungary"]["federated_metrics"].clone());
    assert!(short["auc"].is_number() && longer == short, "{longer} in place of {short}");
}

#[test]
fn a_placeholder_cannot_slip_through_a_table_files_conversion() {
    let desk = Desk::with_hospitals();
    desk.write("site.toml", "file = 'hungary.csv'\nmissing.chol = [999]\ncolumns.chol = 'trestbps * 2'");
    desk.fails("check job.toml --data site.toml", &["`missing` for `chol`", "the site's own column"]);

    let warnings = |missing: &str| {
        desk.write("site.toml", format!("file = 'hungary.csv'\n{missing}\ncolumns.chol = 'trestbps * 2'"));
        desk.ok("check job.toml --data site.toml --set data.missing.chol=[0,120]").stderr
    };
    assert_has(&warnings(""), &["column `trestbps`: line 3 has a value", "turns it into 240"]);
    assert!(!warnings("missing.trestbps = [120]").contains("takes for missing"));
}
