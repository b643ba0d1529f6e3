use crate::harness::*;

#[test]
fn a_mistake_in_the_file_names_its_line_and_a_remedy() {
    let mistakes: [(&str, &str, &[&str]); 12] = [
        ("learning_rate", "learning_rat", &["not a known key", "did you mean `learning_rate`"]),
        ("[training]", "[trainig]", &["did you mean `training`"]),
        ("kind = \"linear\"", "kind = \"liner\"", &["did you mean `linear`"]),
        ("kind = \"linear\"", "rounds = 5", &["belongs under [training]"]),
        ("kind = \"linear\"", "hidden = [8]", &["no effect"]),
        ("kind = \"linear\"", "kind = \"cnn\"", &["needs images"]),
        ("kind = \"linear\"", "kind = linear", &["quotes"]),
        ("rounds = 50", "rounds = -1", &["training.rounds", "whole number"]),
        ("batch_size = 16", "batch_size = 0", &["\"full\""]),
        ("learning_rate = 0.05", "learning_rate = nan", &["out of range"]),
        ("test_fraction = 0.3", "test_fraction = 30", &["below 1"]),
        ("negative = [0]", "negative = [0, 1]", &["data.negative"]),
    ];
    for (right, wrong, parts) in mistakes {
        let desk = Desk::with_hospitals();
        let line = desk.read("job.toml").lines().position(|line| line.starts_with(right)).unwrap() + 1;
        desk.edit("job.toml", |job| job.replacen(right, wrong, 1));
        desk.fails("simulate job.toml", &[&[&*format!("job.toml:{line}:")], parts].concat());
        assert!(!desk.path("runs").exists());
    }
}

#[test]
fn a_mistake_in_an_override_names_the_override() {
    let desk = Desk::with_hospitals();
    let mistakes: [(&str, &[&str]); 9] = [
        ("training.round=3", &["--set training.round=3", "did you mean `rounds`"]),
        ("training.rounds", &["no `=`"]),
        ("training.epoch=", &["no `training.epoch` to remove"]),
        ("seed.inner=1", &["`seed` is not a table"]),
        ("training.clients_per_round=5", &["the 4 clients"]),
        ("evaluation.stop_at.rmse=1", &["no metric of a binary task"]),
        ("evaluation.stop_at.auc=90", &["from 0 to 1"]),
        ("training.algorithm=fedsgd", &["training.batch_size", "--set training.batch_size="]),
        ("training.class_weight={maybe=2}", &["`maybe`", "not a class"]),
    ];
    for (assignment, parts) in mistakes {
        desk.fails(&format!("check job.toml --set {assignment}"), parts);
    }
}

#[test]
fn overrides_take_bare_words_and_remove_keys() {
    let desk = Desk::with_hospitals();
    let overrides = [
        "model.kind=mlp",
        "training.rounds=2",
        "training.batch_size=",
        "data.features=[age,sex]",
        "data.missing=",
        "evaluation.early_stopping={metric=auc,patience=9}",
    ];
    desk.simulate("run", &format!("--set {}", overrides.join(" --set ")));
    let job: toml::Table = desk.read("run/job.toml").parse().unwrap();
    assert_eq!(job["model"].to_string(), "{ kind = \"mlp\", hidden = [64] }");
    assert_eq!(job["training"]["batch_size"].as_integer(), Some(32));
    assert_eq!(job["data"]["features"].to_string(), "[\"age\", \"sex\"]");
    assert_eq!(job["evaluation"]["early_stopping"]["metric"].as_str(), Some("auc"));
}

#[test]
fn a_job_saved_on_windows_reads_the_same_and_an_absurd_one_is_refused() {
    let desk = Desk::with_hospitals();
    let clean = desk.ok("check job.toml").stdout;
    desk.edit("job.toml", |job| format!("\u{feff}{}", job.replace('\n', "\r\n")));
    assert_eq!(desk.ok("check job.toml").stdout, clean);
    desk.write("deep.toml", format!("config.x = {}", "[".repeat(100_000)));
    desk.fails("check deep.toml", &["deep.toml:1"]);
    desk.write("huge.toml", "#\n".repeat(3 << 20));
    desk.fails("check huge.toml", &["too large"]);
}

#[test]
fn a_near_miss_is_told_what_to_write() {
    let desk = Desk::with_hospitals();
    desk.fails("check job.toml --set config.depth=3", &["`config` has no effect"]);
    desk.fails("check job.toml --set simulation.sites.hungry=", &["did you mean `hungary`"]);
    desk.fails("check job.toml --set data.validation_fraction=.1", &["write 0.1"]);
    desk.fails("predict job.toml --data hungary.csv", &["is a job", "folder of a finished run"]);
    desk.fails("init hungary.csv --label nun", &["did you mean `num`"]);
    desk.write("graded.toml", "data = { task = 'regression', label = 'y', levels.y = [1, 2] }");
    desk.fails("check graded.toml", &["data.levels", "remove that entry"]);
}
