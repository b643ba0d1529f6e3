//! Next-character prediction, on a few sayings that a small model can learn by heart.

use serde_json::Value;

use crate::deployed::Consortium;
use crate::harness::*;

const SAYINGS: [&str; 4] = ["a stitch in time", "look, then leap", "çok güzel", "no \"news\""];
const USERS: [&str; 3] = ["ann", "bo", "cy"];
const JOB: &str = "
seed = 1
data = { format = 'text', task = 'next-character', text = 'line' }
model = { kind = 'lstm', hidden = [24] }
training = { rounds = 40, batch_size = 4, learning_rate = 2 }
evaluation.every = 100
";
const SHORT: &str = "--set training.rounds=3";

/// Each user has 40 lines, in a file of their own and in one of everybody's.
fn desk() -> Desk {
    let (desk, header) = (Desk::new(), "user\tauthor\tline\n");
    let rows = USERS.map(|user| {
        let rows: String =
            (0..40).map(|row| format!("{user}\t{user}{}\t{}\n", row / 4, SAYINGS[row % 4])).collect();
        desk.write(&format!("{user}.csv"), format!("{header}{rows}"));
        rows
    });
    desk.write("all.tsv", format!("{header}{}", rows.concat()));
    let simulation = "simulation = { data = 'all.tsv', partition = { kind = 'column', by = 'user' } }";
    desk.write("job.toml", format!("{JOB}{simulation}"));
    desk
}

fn json(desk: &Desk, command: &str) -> Value {
    serde_json::from_str(&desk.ok(&format!("{command} --json")).stdout).unwrap()
}

#[test]
fn a_model_learns_lines_and_continues_them() {
    let desk = desk();
    let summary = desk.simulate("run", "");
    assert_eq!((number(&summary["train_examples"]), number(&summary["test_examples"])), (96.0, 24.0));
    // The sayings have 53 characters with their ends. Only their first can be in doubt, and one guess is right.
    assert_near(number(&summary["metrics"]["accuracy"]), 50.0 / 53.0, 1e-9);
    assert_near(number(&summary["metrics"]["loss"]), 4.0 * 4f64.ln() / 53.0, 0.05);
    let scores = json(&desk, "evaluate run --data ann.csv");
    assert_eq!(scores["examples"], 40);
    assert_near(number(&scores["metrics"]["loss"]), number(&summary["metrics"]["loss"]), 1e-6);

    desk.write("starts.csv", "id,line\n1,a st\n2,\"look, \"\n3,ço\n4,a stitch in time\n");
    desk.write("starts.txt", "a st\r\nlook, \r\nço\r\na stitch in time");
    for file in ["starts.csv --keep id", "starts.txt"] {
        let rows = json(&desk, &format!("predict run --data {file}"));
        let rows = rows.as_array().unwrap();
        let rests: Vec<_> = rows.iter().map(|row| row["prediction"].as_str().unwrap()).collect();
        assert_eq!(rests, ["itch in time", "then leap", "k güzel", ""]);
        assert!(rows.iter().all(|row| (0.5..1.0).contains(&number(&row["probability"]))));
    }
    assert_has(
        &desk.ok("predict run --data starts.csv --keep id").stdout,
        &["id,prediction,probability\n1,itch in"],
    );
    desk.write("other.csv", "id,words\n1,a st\n");
    desk.fails("predict run --data other.csv", &["has no column `line`"]);
}

#[test]
fn an_untrained_model_ends_its_lines_and_prints_no_control_character() {
    let desk = desk();
    desk.simulate("run", "--set training.rounds=1 --set training.learning_rate=1e-9");
    desk.write("long.txt", format!("a\n{}\n", "long ".repeat(500)));
    for row in json(&desk, "predict run --data long.txt").as_array().unwrap() {
        let rest = row["prediction"].as_str().unwrap();
        assert!((1..=320).contains(&rest.chars().count()) && !rest.contains(char::is_control), "{rest:?}");
    }
}

#[test]
fn every_kind_of_job_learns_and_repeats_on_any_thread_count() {
    let desk = desk();
    let by_record = "--set privacy={unit='record',noise_multiplier=0.01,delta=1e-5,clip=1.0}";
    let jobs = [
        "--set training.algorithm=fedprox".into(),
        "--set training.algorithm=scaffold".into(),
        "--set model.personal=['2.*']".into(),
        "--set simulation.partition={kind='iid',clients=2} --set data.validation_fraction=0.1".into(),
        "--set privacy={unit='client',noise_multiplier=0.001,delta=1e-5,clip=5.0}".into(),
        by_record.into(),
        format!("{by_record} --set data.subject=author --set training.batch_size=2"),
        SECURE.into(),
    ];
    for (index, job) in jobs.iter().enumerate() {
        let [one, two] = [1, 2].map(|threads| {
            let run = format!("run-{index}-{threads}");
            let summary = desk.simulate(&run, &format!("--set training.rounds=2 --threads {threads} {job}"));
            // A model that knows nothing has a loss of over ln 256 = 5.5.
            assert!(number(&summary["metrics"]["loss"]) < 4.5, "{job}: {summary}");
            desk.model(&run)
        });
        assert!(one == two, "{job}");
    }
}

#[test]
fn baselines_train_on_the_same_lines() {
    let desk = desk();
    let summary = desk.simulate("run", &format!("{SHORT} --baselines"));
    let loss = |of: &Value| number(&of["metrics"]["loss"]);
    // Pooling takes three times the steps, and every user's lines are alike.
    assert!(loss(&summary["baselines"]["pooled"]) < loss(&summary), "{summary}");
    assert_near(loss(&summary["baselines"]["alone"]["bo"]), loss(&summary), 0.5);
}

#[test]
fn keys_that_do_not_go_with_text_are_refused() {
    let desk = desk();
    let mistakes = [
        ("data.text=", "`data.text` is missing"),
        ("data.text=lines", "did you mean `line`"),
        ("data.format=", "needs text"),
        ("data.task=binary", "must be next-character"),
        ("model.kind=mlp", "must be lstm"),
        ("data.label=user", "no effect with text"),
        ("data.min_count=3", "no effect with text"),
        ("data.split_seed=3", "holds out its last lines"),
        ("data.subject=line", "already the `text` column"),
        ("training.class_weight=balanced", "no effect with text"),
        ("simulation.partition.by=line", "cannot name the `text` column"),
        ("simulation.partition={kind='shards',clients=2}", "no labels"),
        ("evaluation.stop_at.auc=0.9", "no metric of a next-character task"),
    ];
    for (setting, message) in mistakes {
        desk.fails(&format!("check job.toml --set {setting}"), &[message]);
    }
    Desk::with_hospitals().fails("check job.toml --set data.text=cp", &["data.text", "no effect"]);
    assert_has(&desk.ok("check job.toml").stdout, &["Columns used: line.", "word for word"]);
}

#[test]
fn a_deployment_gives_the_simulated_model_if_each_policy_allows_the_text() {
    let consortium = Consortium::new(desk(), &USERS);
    let (desk, serve) = (&consortium.desk, consortium.serve("run", SHORT));
    desk.write("bo/policy.toml", "columns = ['user']");
    assert_has(&consortium.join("bo", "").exits(1), &["declined the job", "allow: line"]);
    desk.write("bo/policy.toml", "columns = ['line']");
    consortium.join_all("run").into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
    desk.simulate("simulated", SHORT);
    assert!(desk.model("run") == desk.model("simulated"));
}

#[test]
fn a_planted_secret_is_extracted_without_privacy_and_not_with_it() {
    let desk = desk();
    let privacy = "--set privacy={unit='record',epsilon=2,delta=1e-5,clip=0.1} --set training.batch_size=8";
    let printed = desk
        .ok(&format!("audit job.toml --out audit --seconds 600 --set training.rounds=50 {privacy}"))
        .stdout;
    assert_has(&printed, &["Without privacy: EXTRACTED", "With privacy: not extracted"]);
    let secret = &desk.json("audit/audit.json")["secret"];
    let (open, private) = (&secret["without_privacy"], &secret["with_privacy"]);
    assert_eq!((&open["completion"], number(&open["rank"])), (&secret["code"], 1.0));
    assert!(number(&private["rank"]) > 10.0 && private["turns"] == 50, "{secret}");
}
