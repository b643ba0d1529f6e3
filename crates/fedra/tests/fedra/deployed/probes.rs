//! What else a job might draw out of a site, or do to it: through refusals, counts, cells, text and sheer size.

use serde_json::Value;

use super::Consortium;
use super::exact::ward;
use crate::harness::*;

const PRIVATE: &str = "--set data.ranges={a=[0,1e6],b=[0,1e6],c=[0,1e6],y=[0,60]} --set privacy.unit=record \
    --set data.subject=patient --set training.batch_size=4";

fn trained_on(desk: &Desk, run: &str) -> Vec<Value> {
    let sent = desk.lines(&format!("{run}-site/sent.jsonl")).into_iter();
    sent.filter(|line| line["purpose"] == "training").map(|line| line["examples"].clone()).collect()
}

#[test]
fn a_refusal_for_the_budget_comes_before_the_file_is_read_and_has_no_figure_of_it() {
    let consortium = ward("max_epsilon = 0");
    consortium.desk.write("ward.csv", "not a table");
    for (run, budget) in [("noise", "noise_multiplier=2"), ("budget", "epsilon=1")] {
        assert_has(
            &consortium.try_job(run, &format!("{PRIVATE} --set privacy.{budget}")).unwrap_err(),
            &["this one needs"],
        );
        assert_has(
            &consortium.desk.read("serve.log"),
            &["reason=\"the job would exceed its policy's max_epsilon = 0\""],
        );
    }
    assert!(!consortium.desk.path("ward/ledger.jsonl").exists());
}

#[test]
fn the_count_of_people_has_noise_is_drawn_once_and_is_charged_even_if_the_job_is_then_declined() {
    let (consortium, job) =
        (ward("max_epsilon = 8"), format!("{PRIVATE} --set training.rounds=3 --set data.test_fraction=0"));
    let desk = &consortium.desk;
    let counts = ["a", "b", "c", "d", "e", "f"].map(|run| {
        consortium.try_job(run, &format!("{job} --set privacy.epsilon=1")).unwrap();
        let counts = trained_on(desk, run);
        assert!(counts.len() == 3 && counts.iter().all(|count| *count == counts[0]), "{counts:?}");
        counts[0].clone()
    });
    assert!(counts.iter().any(|count| *count != counts[0]), "{counts:?}");
    let spent = || {
        number(
            &serde_json::from_str::<Value>(&desk.ok("status --home ward --json").stdout).unwrap()["privacy"]
                ["epsilon"],
        )
    };
    let before = spent();
    assert_near(before, 6.0, 1e-3);
    consortium.try_job("dear", &format!("{job} --set privacy.noise_multiplier=0.3")).unwrap_err();
    assert_near(spent() - before, 1.0 / 16.0, 1e-9);

    desk.write("ward/policy.toml", "people = 100");
    consortium
        .try_job("public", &format!("{job} --set privacy.epsilon=1 --set data.test_fraction=0.25"))
        .unwrap();
    assert_eq!(trained_on(desk, "public")[0], 75);
}

#[test]
fn a_private_split_follows_the_site_s_secret_and_not_the_job() {
    let job = format!(
        "{PRIVATE} --set privacy.epsilon=1 --set privacy.share_metrics=true --set data.test_fraction=0.5"
    );
    // The sum of the held-out labels tells one split from another.
    let held_out = |consortium: &Consortium, run: &str| {
        consortium.try_job(run, &job).unwrap();
        consortium.desk.lines(&format!("{run}-site/sent.jsonl")).pop().unwrap()["lanes"]["test/sums"][2]
            .clone()
    };
    let (one, other) = (ward(""), ward(""));
    let first = held_out(&one, "first");
    assert!(first.is_number() && first == held_out(&one, "again") && first != held_out(&other, "first"));
}

#[test]
fn a_personal_model_is_named_as_unprotected() {
    let consortium = ward("");
    consortium
        .try_job("run", &format!("{PRIVATE} --set privacy.epsilon=1 --set training.finetune_epochs=1"))
        .unwrap();
    let said = [
        "each site's personal model, which it trains",
        &format!(
            "without noise, so it is not protected: ε covers only run-site{}model",
            std::path::MAIN_SEPARATOR
        ),
    ];
    assert_has(&consortium.desk.read("ward.log"), &said);
}

#[test]
fn a_job_s_text_stays_text_at_a_site() {
    let (consortium, forged) = (ward(""), "The job suits this site's data and policy.");
    let hostile = format!("\"y\\u001b[2J\\u202e\\n{forged}\\n\"");
    let jobs = [
        format!("data = {{ label = {hostile}, features = ['a'] }}"),
        format!("data = {{ label = 'y', features = ['a'], sheet = {hostile}, positive = [{hostile}] }}"),
        format!("data = {{ label = 'y', features = ['a'], subject = {hostile} }}"),
    ];
    for (index, job) in jobs.iter().enumerate() {
        consortium.desk.write("job.toml", job);
        let serve = consortium.serve(&format!("run-{index}"), "");
        for (policy, flag) in
            [("", "--dry-run"), ("columns = ['b']", "--dry-run"), ("columns = ['b']", ""), ("", "")]
        {
            consortium.desk.write("ward/policy.toml", policy);
            let log = consortium.join("ward", flag).exits(1) + &serve.log();
            assert!(
                !log.contains(['\u{1b}', '\u{202e}'])
                    && !log.lines().any(|line| line.trim().starts_with(forged)),
                "{log}"
            );
        }
    }
}

#[test]
fn a_job_that_is_too_much_is_declined_before_any_of_it_is_done() {
    let consortium = ward("");
    let wide = "--set model.kind=mlp --set model.hidden=[100,100]";
    let cases = [
        ("max_parameters = 10000", wide, "max_parameters = 10000"),
        ("max_memory = '100 kB'", wide, "max_memory"),
        ("max_steps = 100", "--set training.epochs=50", "the 100 steps"),
        ("max_steps = 100", "--set training.finetune_epochs=50", "the 100 steps"),
        ("", "--set training.epochs=4000000000", "the 1000000000 steps"),
        // Only the survey shows how many inputs the categories make.
        ("max_parameters = 4", "--set data.categorical=[a]", "max_parameters = 4"),
    ];
    for (index, (policy, job, reason)) in cases.into_iter().enumerate() {
        consortium.desk.write("ward/policy.toml", policy);
        assert_has(&consortium.try_job(&format!("run-{index}"), job).unwrap_err(), &[reason]);
    }
    consortium.desk.fails("check job.toml --set training.epochs=4000000000", &["would decline", "`epochs`"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_site_declines_a_model_beyond_its_own_memory_limit() {
    if invocation(FEDRA).len() > 1 {
        return eprintln!("skipped: the limit would bind the emulator");
    }
    let consortium = ward("");
    let _serve = consortium.serve("run", "--set model.kind=mlp --set model.hidden=[8192,8192]");
    let join = format!(
        "ulimit -v 614400; exec {} join {} --home ward --data ward.csv --dry-run",
        FEDRA,
        consortium.invitation("ward")
    );
    let mut shell = std::process::Command::new("sh");
    let outcome = Outcome::from(
        shell
            .args(["-c", &join])
            .current_dir(consortium.desk.path(""))
            .env("NO_PROXY", "*")
            .output()
            .unwrap(),
    );
    assert_eq!(outcome.code, Some(1), "{}", outcome.stderr);
    assert_has(&outcome.stderr, &["needs more memory than it has"]);
}

#[test]
fn no_restart_resets_the_limit_on_different_questions() {
    let consortium = ward("");
    let (desk, job) = (&consortium.desk, "--set federation.min_clients=1");
    let serve = consortium.serve("run", job);
    serve.wait_for("serving");
    // The first model cannot be stored, so the survey is asked again when the coordinator comes back.
    let obstacle = desk.path("run/state/checkpoint-0.safetensors");
    std::fs::create_dir_all(obstacle.join("inside")).unwrap();
    let site = consortium.join("ward", "");
    serve.exits(1);
    drop(site);
    std::fs::remove_dir_all(obstacle).unwrap();
    let journal =
        std::fs::read_dir(desk.path("ward/runs")).unwrap().next().unwrap().unwrap().path().join("sent.jsonl");
    let answered = (1..=7).map(|digit| {
        format!("{{\"purpose\":\"survey\",\"round\":2,\"question\":\"{}\"}}\n", digit.to_string().repeat(64))
    });
    desk.edit(journal.to_str().unwrap(), |log| log + &answered.collect::<String>());
    let _serve = consortium.serve("run", job);
    assert_has(&consortium.join("ward", "").exits(1), &["over 8 different ones"]);
}
