use std::path::Path;

use super::*;

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => _ = std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

fn without_line(text: String, index: usize) -> String {
    text.lines().enumerate().filter(|(at, _)| *at != index).map(|(_, line)| format!("{line}\n")).collect()
}

#[test]
fn verify_finds_what_was_edited_or_dropped() {
    let consortium = Consortium::of_hospitals();
    let desk = &consortium.desk;
    consortium.complete("run", "--set training.rounds=4");
    assert_has(&desk.ok("verify run run-hungary --home home").stdout, &["a finished run of 4 rounds"]);
    desk.ok("verify run-hungary --home hungary");

    type Edit = fn(String) -> String;
    let tampering: [(&str, Edit, &str); 8] = [
        (
            "record.jsonl",
            |text| text.replacen("\"hungary\",", "", 1),
            "record.jsonl:2: the entry after round 0 was edited",
        ),
        ("record.jsonl", |text| without_line(text, 2), "one was dropped"),
        ("record.jsonl", |text| without_line(text, 5), "its end was dropped"),
        ("rounds.jsonl", |text| text.replace("\"round\":3,", "\"round\":3, "), "round 3 was edited"),
        ("rounds.jsonl", |text| without_line(text, 3), "round 4 was edited or dropped"),
        ("rounds.jsonl", |text| text + "{}\n", "beyond the record"),
        ("summary.json", |text| text.replace("\"auc\": 0.", "\"auc\": 0.99"), "summary.json was edited"),
        ("job.toml", |text| text.replace("seed = 1", "seed = 2"), "job.toml was edited"),
    ];
    for (file, change, finding) in tampering {
        copy(&desk.path("run"), &desk.path("forged"));
        desk.edit(&format!("forged/{file}"), change);
        desk.fails("verify forged", &[finding]);
    }
    desk.edit("run-cleveland/summary.json", |text| text.replace("\"auc\": 0.", "\"auc\": 0.99"));
    desk.fails("verify run-cleveland", &["summary.json was edited"]);
    desk.write("run-hungary/model.safetensors", [desk.model("run"), vec![0]].concat());
    desk.fails("verify run-hungary", &["model.safetensors was edited"]);
    desk.ok("invite other --home elsewhere");
    desk.fails("verify run --home elsewhere", &["not signed by the federation"]);
}

#[test]
fn a_coordinator_that_rewrites_history_is_caught_by_verify_and_by_the_sites() {
    let consortium = Consortium::new(Desk::with_hospitals(), &["hungary"]);
    let (desk, job) = (&consortium.desk, "--set training.rounds=4");
    // A copy of the run and of the site's home from before round 1 lets the same run be played twice.
    let serve = consortium.serve("run", job);
    consortium.join("hungary", "--dry-run").succeeds();
    drop(serve);
    copy(&desk.path("run"), &desk.path("fork"));
    copy(&desk.path("run"), &desk.path("rewound"));
    copy(&desk.path("hungary"), &desk.path("twin"));
    consortium.complete("run", job);

    let serve = consortium.serve("rewound", job);
    assert_has(&consortium.join("hungary", "--dry-run").succeeds(), &["Job hash"]);
    assert_has(&consortium.join("hungary", "--patience 0s").exits(1), &["earlier round"]);
    drop(serve);

    let serve = consortium.serve("fork", job);
    consortium.start("twin", "join --home twin --data cleveland.csv").succeeds();
    serve.succeeds();
    desk.ok("verify fork --home twin");
    desk.fails("verify fork --home hungary", &["forked"]);
    desk.fails("verify fork run-hungary", &["forked"]);
}
