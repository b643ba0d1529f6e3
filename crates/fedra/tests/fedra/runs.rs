use crate::harness::*;

const IMAGES: &str = r#"
data.format = "idx"
model = { kind = "mlp", hidden = [24] }
training = { rounds = 6, clients_per_round = 7, batch_size = 5, momentum = 0.5 }
aggregation = { optimizer = "adam", learning_rate = 0.01 }
simulation = { data = "images", partition = { kind = "shards", clients = 20 } }
"#;

pub fn images() -> Desk {
    let desk = Desk::new();
    desk.write_images("images", 4, 400);
    desk.write("job.toml", IMAGES);
    desk
}

#[test]
fn the_model_is_the_same_bytes_on_any_number_of_threads() {
    for (desk, settings) in [(images(), ""), (images(), "--set model.kind=cnn"), (Desk::with_hospitals(), "")]
    {
        let summaries = [1, 2, 8]
            .map(|threads| desk.simulate(&format!("t{threads}"), &format!("{settings} --threads {threads}")));
        assert!(desk.model("t1") == desk.model("t2") && desk.model("t1") == desk.model("t8"));
        assert_eq!(summaries[0]["metrics"], summaries[2]["metrics"]);
        desk.simulate("reseeded", &format!("{settings} --set seed=2"));
        assert!(desk.model("t1") != desk.model("reseeded"));
    }
}

#[cfg(unix)]
#[test]
fn an_interrupted_or_killed_run_resumes_to_the_same_bytes() {
    let desk = images();
    let long =
        "--set training.rounds=400 --set evaluation.early_stopping.patience=400 --set compression.top_k=0.1";
    desk.simulate("unbroken", long);
    let mut command = format!("simulate job.toml {long}");
    let mut run = String::new();
    for (after, name) in [(10, "INT"), (120, "KILL"), (200, "INT")] {
        let process = desk.command(&command).stderr(std::process::Stdio::piped()).spawn().unwrap();
        eventually(|| {
            let folder = std::fs::read_dir(desk.path("runs")).ok().and_then(|mut runs| runs.next());
            run = folder.map_or(String::new(), |folder| folder.unwrap().path().display().to_string());
            desk.rounds(&run).len() >= after
        });
        signal(&process, name);
        let outcome = Outcome::from(process.wait_with_output().unwrap());
        if name == "INT" {
            assert_eq!(outcome.code, Some(130));
            assert_has(&outcome.stderr, &["interrupted after round", "--resume"]);
        }
        command = format!("simulate job.toml {long} --resume");
    }
    desk.fails(&format!("simulate job.toml {long} --out {run}"), &["unfinished run", "--resume"]);
    desk.fails(&format!("{command} --out {run} --set seed=5"), &["another job", "seed = 5"]);
    desk.ok(&command);
    assert!(desk.model(&run) == desk.model("unbroken"));
    let metrics =
        |run: &str| desk.rounds(run).iter().map(|round| round["metrics"].clone()).collect::<Vec<_>>();
    assert_eq!(metrics(&run), metrics("unbroken"));
}

#[test]
fn nothing_is_overwritten() {
    let desk = Desk::with_hospitals();
    desk.simulate("run", "--set training.rounds=1");
    let (model, job) = (desk.model("run"), desk.read("job.toml"));
    desk.fails("simulate job.toml --out run", &["holds a finished run"]);
    desk.fails("simulate job.toml --out .", &["would overwrite its job.toml"]);
    desk.edit("hungary.csv", |rows| rows.replacen("Male", "Female", 1));
    desk.fails("simulate job.toml --out run --resume --set training.rounds=1", &["`hungary` has changed"]);
    assert!(desk.model("run") == model && desk.read("job.toml") == job);
}

#[test]
fn a_diverging_run_stops_and_suggests_a_lower_rate() {
    let desk = Desk::with_hospitals();
    let regression = "--set data.task=regression --set data.positive= --set data.negative=";
    let advice = ["diverged in round", "lower learning rate", "training.learning_rate=0.1"];
    desk.fails(&format!("simulate job.toml --out run {regression} --set training.learning_rate=5"), &advice);
    desk.fails("simulate job.toml --set training.learning_rate=1e9", &advice);
    assert!(!desk.path("run/model.safetensors").exists());
}

#[test]
fn a_run_stops_at_its_target() {
    let desk = images();
    let summary = desk.simulate("run", "--set training.rounds=500 --set evaluation.stop_at.accuracy=0.95");
    let accuracies: Vec<f64> =
        desk.rounds("run").iter().map(|round| number(&round["metrics"]["accuracy"])).collect();
    let (last, earlier) = accuracies.split_last().unwrap();
    assert!(*last >= 0.95 && earlier.iter().all(|&accuracy| accuracy < 0.95), "{accuracies:?}");
    assert_eq!((&summary["ended"], number(&summary["test_examples"])), (&"target".into(), 200.0));
}

#[test]
fn early_stopping_watches_validation_rows_and_keeps_the_best_model() {
    let desk = Desk::with_hospitals();
    let overfit = "--set model.kind=mlp --set training.epochs=5 --set data.validation_fraction=0.2";
    let summary = desk.simulate("run", &format!("{overfit} --set evaluation.early_stopping.patience=3"));
    let rounds = desk.rounds("run");
    let loss = |round: &&serde_json::Value| number(&round["validation_metrics"]["loss"]);
    let best = rounds.iter().min_by(|a, b| loss(a).total_cmp(&loss(b))).unwrap();
    assert_eq!(number(&best["round"]) + 3.0, rounds.len() as f64);
    assert_eq!((&summary["kept_round"], &summary["metrics"]), (&best["round"], &best["metrics"]));
    desk.simulate("short", &format!("{overfit} --set training.rounds={}", best["round"]));
    assert!(desk.model("short") == desk.model("run"));
}

#[test]
fn evaluation_follows_its_settings() {
    let desk = Desk::with_hospitals();
    let sparse = "--set training.rounds=7 --set evaluation.every=3 --set training.fraction=0.5";
    let summary = desk.simulate("run", &format!("{sparse} --set evaluation.clients=3"));
    let rounds = desk.rounds("run");
    let evaluated: Vec<_> =
        rounds.iter().filter(|r| r["metrics"].is_object()).map(|r| number(&r["round"])).collect();
    assert_eq!(evaluated, [3.0, 6.0, 7.0]);
    assert!(rounds.iter().all(|round| round["selected"] == 2));
    assert_eq!(summary["sites"].as_object().unwrap().len(), 3);
    assert!(desk.simulate("quiet", "--set evaluation.per_site=false")["sites"].is_null());
}
