use fedra::{Context, Report, TrainerError};
use serde_json::Value;

use super::*;
use crate::cheaper_noise::{Gradients, SHARED};
use crate::harness::assert_near;
use crate::trainers::weights;

const DISTRIBUTED: &str = "--set privacy={noise='distributed',noise_multiplier=3} --set model.kind=mlp \
                           --set compression={bits=12,keep=0.5}";

fn private_hospitals() -> Consortium {
    let consortium = Consortium::of_hospitals();
    consortium.desk.write("job.toml", consortium.desk.read("private.toml"));
    consortium
}

/// The training uploads in a site's own log of its only run.
fn uploads(desk: &Desk, site: &str) -> usize {
    let Some(journal) = std::fs::read_dir(desk.path(site).join("runs")).ok().and_then(|mut runs| runs.next())
    else {
        return 0;
    };
    let sent = desk.lines(journal.unwrap().path().join("sent.jsonl").to_str().unwrap());
    let is_upload = |line: &&Value| line["step"] == "upload" || line["step"].is_null();
    sent.iter()
        .filter(is_upload)
        .filter(|line| line["purpose"] == "training" && line["declined"].is_null())
        .count()
}

/// Every upload has its line in the site's ledger, and each of those its line in the coordinator's.
fn assert_ledgers_cover_releases(desk: &Desk, run: &str) -> usize {
    let charged: Vec<Value> = desk
        .lines(&format!("{run}/ledger.jsonl"))
        .iter()
        .filter(|it| it["metrics"].is_null())
        .map(|it| it["release"].clone())
        .collect();
    assert_eq!(charged, (1..=charged.len()).map(Value::from).collect::<Vec<_>>());
    let summary = desk.json(&format!("{run}/summary.json"));
    assert!(summary["privacy"]["releases"] == charged.len() && charged.len() >= desk.rounds(run).len());
    for site in HOSPITALS {
        let mut own = desk.lines(&format!("{site}/ledger.jsonl"));
        // The count of people is charged before any release.
        own.retain(|line| line["releases"] != 0 && line["metrics"].is_null());
        assert!(
            own.len() >= uploads(desk, site) && own.iter().all(|line| charged.contains(&line["release"]))
        );
        assert!(number(&own.last().unwrap()["epsilon"]) <= number(&summary["privacy"]["epsilon"]));
    }
    charged.len()
}

#[test]
fn private_hospitals_learn_and_two_deployments_of_one_seed_differ() {
    let consortium = private_hospitals();
    let desk = &consortium.desk;
    assert_has(&consortium.complete("one", ""), &["keeps metrics at the sites", "ε = 1 and δ = 1e-5"]);
    assert_eq!(assert_ledgers_cover_releases(desk, "one"), 20);
    assert!(number(&desk.json("one-cleveland/summary.json")["own_metrics"]["auc"]) > 0.75);
    assert_eq!(desk.json("one/summary.json")["metrics"], serde_json::json!({}));
    desk.ok("verify one --home hungary");

    let open = "--set training.rounds=1 --set secure_aggregation=";
    let jobs = [
        open.to_owned(),
        format!("{open} --set privacy.unit=client"),
        format!("{open} --set privacy={{noise='local',epsilon=1}}"),
        format!("--set training.rounds=1 {DISTRIBUTED}"),
    ];
    for (index, job) in jobs.iter().enumerate() {
        let [a, b] = ["a", "b"].map(|run| format!("{run}{index}"));
        [&a, &b].into_iter().for_each(|run| _ = consortium.complete(run, job));
        assert!(desk.model(&a) != desk.model(&b), "{job}");
    }
}

#[test]
fn noise_masks_and_compression_outlast_a_lost_site_and_a_killed_coordinator() {
    let consortium = private_hospitals();
    let job =
        format!("{DISTRIBUTED} --set training={{rounds=8,epochs=100}} --set federation.round_timeout=3s");
    let (desk, charges) = (&consortium.desk, || consortium.desk.lines("run/ledger.jsonl").len());
    let unbroken = desk.simulate("unbroken", &job);
    let (serve, mut sites) = (consortium.serve("run", &job), consortium.join_all("run"));
    // A charge opens the upload step, in which the sites are busy training.
    eventually(|| charges() >= 2);
    drop(sites.pop());
    eventually(|| charges() >= 5);
    drop(serve);
    sites.into_iter().chain([consortium.serve("run", &job)]).for_each(|process| _ = process.succeeds());

    assert_eq!(assert_ledgers_cover_releases(desk, "run"), 8);
    let summary = desk.json("run/summary.json");
    assert!(summary["rounds"] == 7 && summary["missed"]["switzerland"].is_array());
    assert!(number(&summary["privacy"]["epsilon"]) >= number(&unbroken["privacy"]["epsilon"]));
}

#[test]
fn sites_pay_for_the_rate_at_which_they_are_drawn_whoever_is_revoked_or_late() {
    let job =
        "--set privacy={noise_multiplier=2} --set secure_aggregation= --set training.clients_per_round=1";
    let consortium = private_hospitals();
    let desk = &consortium.desk;
    let assert_one_epsilon = |run: &str, site: &str, log: &str| {
        let paid = &desk.json(&format!("{run}-{site}/summary.json"))["epsilon"];
        let spent = number(&desk.json(&format!("{run}/summary.json"))["privacy"]["epsilon"]);
        assert_near(number(paid), spent, 1e-9);
        assert_has(log, &[&format!("with ε = {} and", (spent * 1e3).ceil() / 1e3)]);
        spent
    };
    let (serve, site) = (
        consortium.serve("late", &format!("{job} --set federation.min_clients=1")),
        consortium.join("hungary", "--out late-hungary"),
    );
    let (log, _) = (site.succeeds(), serve.succeeds());
    let simulated = desk.simulate("simulated", &format!("{job} --set federation.min_clients=1"));
    assert_has(&simulated["warnings"].to_string(), &["one of 4, but a deployment would as one of the 1"]);
    let of_everyone = assert_one_epsilon("late", "hungary", &log);

    let (serve, early) = (consortium.serve("run", job), consortium.join("hungary", "--out run-hungary"));
    serve.wait_for("1 of 4 are here");
    drop((serve, early));
    desk.ok("revoke long-beach --home home");
    desk.ok("revoke switzerland --home home");
    let serve = consortium.serve("run", job);
    let logs =
        ["hungary", "cleveland"].map(|site| (site, consortium.join(site, &format!("--out run-{site}"))));
    let logs = logs.map(|(site, process)| (site, process.succeeds()));
    assert_has(&serve.succeeds(), &["drawn as one of 4, and the run starts with 2,"]);
    assert!(logs.iter().all(|(site, log)| assert_one_epsilon("run", site, log) < of_everyone / 2.0));
}

#[test]
fn a_budget_refuses_the_scores_of_a_personal_model_and_the_guarantee_names_them() {
    let job = "--set privacy={noise='local',epsilon=1,share_metrics=true} --set secure_aggregation= \
               --set training={rounds=1,finetune_epochs=1} --set federation.min_clients=1";
    let consortium = private_hospitals();
    let desk = &consortium.desk;
    assert_has(&desk.ok(&format!("check job.toml {job}")).stdout, &["the training rows too"]);
    desk.write("cleveland/policy.toml", "max_epsilon = 3\nshare_metrics = true");
    assert_has(&consortium.try_job("run", job).unwrap_err(), &["the scores of a personal model"]);
}

#[test]
fn a_site_declines_a_secret_sample_that_may_start_with_too_few() {
    let job = "--set privacy={noise_multiplier=2} --set secure_aggregation= --set training.clients_per_round=3 \
               --set federation.min_clients=2";
    let consortium = private_hospitals();
    consortium.desk.write("cleveland/policy.toml", "min_clients = 3");
    assert_has(
        &consortium.try_job("run", job).unwrap_err(),
        &["min_clients = 3, and the job may start with 2"],
    );
}

/// Finishes a run whose coordinator and last site are killed again and again, `until` it has so many charges.
fn kill_at_random(consortium: &Consortium, job: &str, until: usize) {
    use rand::RngExt;
    let (mut random, charges) = (random(3), || consortium.desk.lines("run/ledger.jsonl").len());
    let (mut serve, mut sites) = (consortium.serve("run", job), consortium.join_all("run"));
    for kill in 0..12 {
        // Each kill wastes a turn, and devices that must rest would run out of them if kills came round after round.
        let rounds = consortium.desk.rounds("run").len();
        eventually(|| consortium.desk.rounds("run").len() > rounds + 2 || charges() > until);
        let before = charges();
        eventually(|| charges() > before || charges() > until);
        if charges() > until {
            break;
        }
        std::thread::sleep(std::time::Duration::from_micros(random.random_range(0..8000)));
        if kill % 3 == 2 {
            drop(sites.pop());
            sites.push(consortium.join("switzerland", "--out run-switzerland"));
        } else {
            drop(serve);
            serve = consortium.serve("run", job);
        }
    }
    sites.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
}

#[test]
fn kills_at_any_moment_never_rewind_a_ledger_or_pass_the_budget() {
    let consortium = private_hospitals();
    let job = "--set privacy={noise='local',epsilon=3} --set secure_aggregation= --set training.rounds=150";
    let desk = &consortium.desk;
    kill_at_random(&consortium, job, 120);
    assert_eq!(assert_ledgers_cover_releases(desk, "run"), 150);
    let summary = desk.json("run/summary.json");
    assert!(summary["ended"] == "budget" && number(&summary["privacy"]["epsilon"]) <= 3.0, "{summary}");
}

#[test]
fn shared_noise_and_noisy_metrics_are_charged_before_they_leave_whoever_is_killed() {
    let (consortium, job) =
        (private_hospitals(), format!("{SHARED} --set privacy.metrics=noisy --set privacy.epsilon=4"));
    let desk = &consortium.desk;
    kill_at_random(&consortium, &job, 80);
    assert_eq!(assert_ledgers_cover_releases(desk, "run"), 100);
    let summary = desk.json("run/summary.json");
    assert!(number(&summary["privacy"]["epsilon"]) <= 4.0 && summary["privacy"]["noise"] == "distributed");
    assert!(number(&summary["intervals"]["auc"][1]) > 0.8, "{summary}");
    assert_eq!(desk.lines("run/ledger.jsonl").iter().filter(|line| line["metrics"] == true).count(), 1);
    assert!(desk.lines("hungary/ledger.jsonl").pop().unwrap()["metrics"].is_object());
    assert_has(&desk.ok("status --home hungary").stdout, &["ε = 4"]);
    desk.ok("verify run --home hungary");

    desk.write("hungary/policy.toml", "max_epsilon = 20");
    let _serve = consortium.serve("unpinned", &job);
    assert_has(&consortium.join("hungary", "").exits(1), &["declined the job", "other sites add most"]);
}

#[test]
fn correlated_noise_outlasts_kills_and_its_state_is_gone_at_the_end() {
    let job = "--set privacy={epsilon=3,correlated=true,min_separation=2} --set secure_aggregation= \
               --set training.rounds=150 --set training.clients_per_round=1 --set federation.min_clients=4";
    let consortium = private_hospitals();
    let desk = &consortium.desk;
    kill_at_random(&consortium, job, 120);
    let summary = desk.json("run/summary.json");
    assert!(
        number(&summary["privacy"]["epsilon"]) <= 3.0 && summary["privacy"]["correlation"][0].is_array(),
        "{summary}"
    );
    for site in HOSPITALS {
        let own = desk.lines(&format!("{site}/ledger.jsonl"));
        let rests = Vec::from_iter(own.iter().map(|line| number(&line["rests_until"])));
        assert!(
            own.len() >= uploads(desk, site) && rests.windows(2).all(|pair| pair[1] - pair[0] >= 2.0),
            "{rests:?}"
        );
    }
    assert!(!String::from_utf8_lossy(&all_bytes(&desk.path("run"))).contains("noise.wide"));
}

#[test]
fn a_deployed_trainer_gives_its_peoples_gradients() {
    let names = ["alder", "birch", "cedar"];
    let job = "privacy = { unit = 'record', epsilon = 8 }\ntraining = { rounds = 3, batch_size = 100, learning_rate = 0.1 }";
    let consortium = Consortium::external(&names, weights(&[0.0; 2]), job);
    let (serve, site) = (consortium.serve("run", ""), Gradients(vec![vec![5.0]; 400]));
    std::thread::scope(|scope| {
        names.iter().for_each(|name| _ = scope.spawn(|| consortium.join_with(name, site.clone()).unwrap()))
    });
    serve.succeeds();
    // Three rounds of four or five steps, each of the clip times the learning rate.
    assert_near(consortium.desk.tensor("run", "w")[0], -1.35, 0.3);
    assert_has(&consortium.desk.ok("status --home alder").stdout, &["ε = 8"]);
}

#[test]
fn a_record_level_turn_that_fails_is_charged() {
    let job = "privacy = { unit = 'record', epsilon = 1, clip = 1e6 }\ntraining = { rounds = 9, steps = 3, learning_rate = 1e29 }";
    let consortium = Consortium::external(&["alder"], weights(&[f32::MAX; 64]), job);
    let serve = consortium.serve("run", "--set federation.round_timeout=3s");
    assert!(consortium.join_with("alder", Gradients(vec![Vec::new(); 400])).is_err());
    serve.exits(1);
    let [own, all] = ["alder", "run"].map(|home| consortium.desk.lines(&format!("{home}/ledger.jsonl")));
    assert!(
        consortium.desk.rounds("run").is_empty()
            && !all.is_empty()
            && own.last().unwrap()["releases"] == all.len(),
        "{own:?}"
    );
}

#[test]
fn a_site_keeps_to_its_lifetime_budget_whatever_the_coordinator_says() {
    let consortium = private_hospitals();
    let (desk, short) = (&consortium.desk, "--set training.rounds=2");
    desk.write("hungary/policy.toml", "max_epsilon = 1.5");
    consortium.complete("first", short);
    assert_has(&desk.ok("status --home hungary").stdout, &["Spent on 1 private run", "ε = 1"]);
    let declines = [
        ("", "max_epsilon = 1.5"),
        ("--set privacy=", "no differential privacy"),
        ("--set privacy.epsilon=0.45 --set privacy.delta=0.004", "max_"),
        ("--set privacy={epsilon=0.1}", "the coordinator adds the noise"),
        ("--set privacy={epsilon=0.1,noise='distributed'}", "other sites add most"),
        ("--set privacy.epsilon=0.1", "max_delta"),
    ];
    desk.write("hungary/policy.toml", "max_epsilon = 1.5\nmax_delta = 1.5e-5");
    for (index, (job, reason)) in declines.into_iter().enumerate() {
        let serve = consortium.serve(&format!("declined-{index}"), &format!("{short} {job}"));
        assert_has(&consortium.join("hungary", "").exits(1), &["declined the job", reason]);
        serve.wait_for(reason);
    }

    desk.write("hungary/policy.toml", "max_epsilon = 1.5");
    // The sites' own ledgers now say that the job's releases are used up, though the coordinator's does not.
    let job = "--set privacy.epsilon=0.5 --set training.rounds=60";
    let (serve, sites) = (consortium.serve("second", job), consortium.join_all("second"));
    consortium.wait_for_round("second", 2);
    drop((serve, sites));
    let run = desk.lines("hungary/ledger.jsonl").pop().unwrap();
    for site in HOSPITALS {
        let spent = serde_json::json!({ "format": 1, "time": 0, "run": run["run"], "noise": "record", "release": 1,
                                        "releases": 60, "epsilon": 0.5, "delta": 1e-5 });
        desk.edit(&format!("{site}/ledger.jsonl"), |ledger| format!("{ledger}{spent}\n{{\"torn"));
    }
    let _sites = consortium.join_all("second");
    assert_has(&consortium.serve("second", job).exits(1), &["has spent the job's privacy budget"]);

    desk.edit("hungary/ledger.jsonl", |ledger| ledger.replacen("epsilon", "eps", 1));
    desk.fails("status --home hungary", &["line 1 of", "ledger.jsonl"]);
}

/// Reports figures that nothing else in a run could produce.
struct Sentinels;

impl Trainer for Sentinels {
    fn fit(&mut self, _: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
        Ok(Report::new(7_654_321).metric("sentinel", 0.918_273_645))
    }

    fn evaluate(&mut self, _: &Weights, _: &Context) -> Result<Report, TrainerError> {
        Ok(Report::new(7_654_321).metric("sentinel", 0.918_273_645))
    }
}

fn all_bytes(path: &std::path::Path) -> Vec<u8> {
    let Ok(children) = std::fs::read_dir(path) else { return std::fs::read(path).unwrap() };
    children.flat_map(|child| all_bytes(&child.unwrap().path())).collect()
}

#[test]
fn no_count_metric_or_sample_leaves_by_a_side_door() {
    let names = ["alder", "birch", "cedar", "damson"];
    let private = "privacy.epsilon = 1\ntraining.fraction = 0.5\n";
    for (settings, is_private) in [(private, true), ("", false)] {
        let consortium =
            Consortium::external(&names, weights(&[0.0; 3]), &format!("{settings}training.rounds = 8"));
        let (desk, port) = (&consortium.desk, free_port());
        let serve = consortium.serve("run", &format!("--dashboard 127.0.0.1:{port}"));
        serve.wait_for("serving");
        assert_eq!(get(port, "/metrics", "localhost").contains("bytes_total"), !is_private);
        std::thread::scope(|scope| {
            names.iter().for_each(|name| _ = scope.spawn(|| consortium.join_with(name, Sentinels).unwrap()))
        });
        let log = serve.succeeds();
        // A site logs every value of a short lane as it goes on the wire.
        let sent: String = names.iter().map(|name| desk.read(&format!("run-{name}/sent.jsonl"))).collect();
        let stored = String::from_utf8_lossy(&all_bytes(&desk.path("run"))).into_owned();
        for text in [&sent, &stored, &log] {
            assert_eq!(text.contains("sentinel") || text.contains("7654321"), !is_private, "{text}");
        }
        let shared = ["rounds.jsonl", "record.jsonl", "summary.json"]
            .map(|name| desk.read(&format!("run/{name}")))
            .concat();
        for word in ["alder", "\"selected", "\"reported", "bytes_up"] {
            assert_eq!(shared.contains(word), !is_private, "{word}");
        }
        // The time of a line for each round would tell how long that took.
        assert_eq!(log.contains("round="), !is_private);
        assert_eq!(sent.contains("\"time\":\""), !is_private);
        desk.ok("verify run --home alder");
    }
}
