//! Secure aggregation in simulation.

use fedra::{Context, Report, Tensor, Trainer, TrainerError, Weights};

use crate::harness::*;
use crate::runs::images;
use crate::trainers::{Returns, bad_returns, federate, simulation, weights};

const ON: &str = "secure_aggregation.enabled = true";

#[test]
fn the_hospitals_get_the_same_result_and_the_run_holds_no_site_s_figure() {
    let desk = Desk::with_hospitals();
    let (plain, secure) = (desk.simulate("plain", ""), desk.simulate("secure", SECURE));
    assert_near(number(&secure["metrics"]["auc"]), number(&plain["metrics"]["auc"]), 1e-4);
    assert_eq!(
        (&secure["train_examples"], &secure["test_examples"]),
        (&plain["train_examples"], &plain["test_examples"])
    );
    let per_site_scores = |run: &str| {
        let files = ["summary.json", "rounds.jsonl", "state/run.sqlite"]
            .map(|file| std::fs::read(desk.path(run).join(file)).unwrap());
        String::from_utf8_lossy(&files.concat()).matches("\"hungary\"").count()
    };
    assert!(per_site_scores("plain") > 0 && per_site_scores("secure") == 0);
    assert_has(
        &desk.ok(&format!("check job.toml {SECURE}")).stdout,
        &["only the totals over at least 3", "which site has"],
    );
}

#[test]
fn skipping_the_cryptography_changes_neither_the_model_nor_the_bytes() {
    let desk = images();
    let sparse = "--set training.clients_per_round=20 --set secure_aggregation.neighbours=6";
    for (index, settings) in
        ["", "--set compression.bits=3 --set compression.keep=0.5", sparse].into_iter().enumerate()
    {
        let settings = format!("{SECURE} --set simulation.dropout=0.12 {settings}");
        let (real, skipped) = (format!("real-{index}"), format!("skipped-{index}"));
        let summary = desk.simulate(&real, &format!("{settings} --threads 3"));
        desk.simulate(&skipped, &format!("{settings} --set simulation.cryptography=false --threads 1"));
        let traffic = |run: &str| {
            desk.rounds(run)
                .iter()
                .map(|r| ["bytes_up", "bytes_down", "reported"].map(|key| number(&r[key])))
                .collect::<Vec<_>>()
        };
        assert!(desk.model(&real) == desk.model(&skipped) && summary["missed"].is_object());
        assert_eq!(traffic(&real), traffic(&skipped));
    }
}

#[test]
fn with_dropouts_the_secure_mean_is_that_of_the_survivors() {
    let clients: Vec<_> = (0..12).map(|k| Returns(1 + 100 * k, weights(&[(k as f32).cos(); 300]))).collect();
    let run = federate(&format!("{ON}\nsimulation.dropout = 0.2"), weights(&[0.0; 300]), &clients).unwrap();
    let survivors = || (0..12).filter(|k| !run.rounds[0].missing.contains(&format!("client-{k}")));
    let weight = |k: usize| (1 + 100 * k) as f64;
    let mean =
        survivors().map(|k| weight(k) * (k as f64).cos()).sum::<f64>() / survivors().map(weight).sum::<f64>();
    assert!(survivors().count() < 12 && run.rounds[0].saturated == Some(0));
    assert_near(run.weights()["w"].values::<f32>().unwrap()[299], mean, 1e-6);
}

#[test]
fn any_magnitude_gives_the_right_mean_and_counters_and_buffers_stay_exact() {
    for (len, scale) in [(1, 1.0), (400, 1.0), (400, 1e-9), (400, 1e7)] {
        let state = |counter: i64, scale: f32| {
            let others = [
                ("steps", Tensor::new(&[], &[counter])),
                ("var", Tensor::new(&[1], &[counter as f32 * 1e8])),
            ];
            weights(&[0.5 * scale, 100.0 * scale].repeat(len))
                .into_iter()
                .chain(others.map(|(name, tensor)| (name.into(), tensor)))
                .collect()
        };
        let clients = [10, 12, 14].map(|counter| Returns(1000, state(counter, scale)));
        let result: Weights =
            federate(&format!("{ON}\nmodel.buffers = 'var'"), state(0, 0.0), &clients).unwrap().weights();
        let values = result["w"].values::<f32>().unwrap();
        [0.5, 100.0]
            .into_iter()
            .zip(values)
            .for_each(|(expected, value)| assert_near(value / scale, expected, 1e-5));
        assert_eq!(
            (&result["steps"], &result["var"]),
            (&Tensor::new(&[], &[12i64]), &Tensor::new(&[1], &[12e8f32]))
        );
    }
}

#[test]
fn a_sudden_jump_is_reported_as_saturation_and_the_range_follows() {
    struct Jumps;
    impl Trainer for Jumps {
        fn fit(&mut self, state: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
            *state = weights(&[if context.round() == 1 { 0.001 } else { 100.0 }; 300]);
            Ok(Report::new(5))
        }
    }
    let desk = Desk::new();
    let run = simulation(&desk, &format!("{ON}\ntraining.rounds = 3"), weights(&[0.0; 300]))
        .trainers(3, |_| Jumps)
        .run()
        .unwrap();
    assert_eq!(run.rounds.iter().map(|round| round.saturated.unwrap()).collect::<Vec<_>>(), [0, 900, 0]);
    assert_has(&run.summary.warnings[0], &["round 2 saturated: 900 of 900"]);
    assert_near(run.weights()["w"].values::<f32>().unwrap()[0], 100.0, 1e-4);
}

#[test]
fn a_faulty_client_keeps_itself_out_of_the_sum() {
    for (returned, _) in bad_returns() {
        let mut clients = [1.0, 2.0, 3.0].map(|value| Returns(1, weights(&[value; 10]))).to_vec();
        clients.push(Returns(9, returned));
        let run = federate(ON, weights(&[0.0; 10]), &clients).unwrap();
        assert_eq!((run.weights(), &*run.rounds[0].rejected[0].client), (weights(&[2.0; 10]), "client-3"));
    }
}

#[test]
fn a_metric_that_only_some_clients_report_is_averaged_over_those() {
    struct Scored(usize);
    impl Trainer for Scored {
        fn fit(&mut self, _: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
            Ok(Report::new(1))
        }

        fn evaluate(&mut self, _: &Weights, _: &Context) -> Result<Report, TrainerError> {
            Ok(if self.0 == 0 { Report::new(0) } else { Report::new(self.0).metric("score", self.0 as f64) })
        }
    }
    let run = simulation(&Desk::new(), ON, weights(&[0.0])).trainers(4, Scored).run().unwrap();
    assert_eq!((run.summary.metrics["score"], run.summary.test_examples), (14.0 / 6.0, 6));
}

#[test]
fn a_secure_upload_is_barely_larger_than_the_floats() {
    let clients = vec![Returns(600, weights(&[1.0; 100_000])); 10];
    let run = federate(ON, weights(&[0.0; 100_000]), &clients).unwrap();
    assert!((4_000_000..4_100_000).contains(&run.rounds[0].bytes_up), "{}", run.rounds[0].bytes_up);
}

#[test]
fn unsound_combinations_are_refused_with_the_reason() {
    let desk = Desk::with_hospitals();
    let refusals: [(&str, &[&str]); 7] = [
        ("compression.top_k=0.1", &["compression.top_k", "could not be added"]),
        ("evaluation.per_site=true", &["evaluation.per_site", "hides"]),
        ("training.clients_per_round=2", &["subtract its own", "allow_two_sites"]),
        ("evaluation.clients=1", &["an evaluation has one client"]),
        ("secure_aggregation.threshold=2", &["threshold of 2 is unsound", "from 3 to 4"]),
        ("secure_aggregation.dropout=0.6", &["unsound"]),
        ("secure_aggregation={threshold=3}", &["secure_aggregation.threshold", "no effect"]),
    ];
    for (setting, parts) in refusals {
        desk.fails(&format!("check job.toml {SECURE} --set {setting}"), parts);
    }
    let two =
        format!("{SECURE} --set training.clients_per_round=2 --set secure_aggregation.allow_two_sites=true");
    assert_has(&desk.ok(&format!("check job.toml {two}")).stdout, &["subtract its own update"]);
    desk.simulate("two", &format!("{two} --set training.rounds=2"));
}
