//! The Rust API with trainers of the test's own, which pins the arithmetic and the handling of bad clients.

use std::sync::atomic::{AtomicUsize, Ordering};

use fedra::{Context, Error, Report, Run, Simulation, Tensor, Trainer, TrainerError, Weights};
use half::{bf16, f16};

use crate::harness::*;

/// A client that returns the same weights, whatever it is sent.
#[derive(Clone)]
pub struct Returns(pub usize, pub Weights);

impl Trainer for Returns {
    fn fit(&mut self, weights: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
        *weights = self.1.clone();
        Ok(Report::new(self.0).metric("size", self.0 as f64))
    }
}

pub fn weights(values: &[f32]) -> Weights {
    Weights::from([("w".into(), Tensor::new(&[values.len()], values))])
}

pub fn simulation<'a>(desk: &Desk, settings: &str, initial: Weights) -> Simulation<'a> {
    let job = format!("model.kind = 'external'\n{settings}");
    let job = if settings.contains("training.rounds") { job } else { format!("training.rounds = 1\n{job}") };
    Simulation::new(job.parse().unwrap()).initial(initial).out(desk.path("run"))
}

pub fn federate(settings: &str, initial: Weights, clients: &[Returns]) -> Result<Run, Error> {
    simulation(&Desk::new(), settings, initial)
        .trainers(clients.len(), |client| clients[client].clone())
        .run()
}

fn first_value(run: &Run) -> f32 {
    run.weights()["w"].values::<f32>().unwrap()[0]
}

#[test]
fn updates_are_weighted_by_examples_or_uniformly() {
    let clients =
        [(1000, 0.42), (500, 0.38), (2000, 0.51)].map(|(count, value)| Returns(count, weights(&[value])));
    let run = federate("", weights(&[0.0]), &clients).unwrap();
    assert_near(first_value(&run), 0.465714, 1e-6);
    assert_eq!(run.rounds[0].train_metrics["size"], 1500.0);
    let run = federate("aggregation.weighting = 'uniform'", weights(&[7.0]), &clients).unwrap();
    assert_near(first_value(&run), 0.436667, 1e-6);
}

#[test]
fn every_tensor_comes_back_in_its_own_type_and_shape() {
    let typed = |counter: i64, x: f64| {
        Weights::from([
            ("counter".into(), Tensor::new(&[], &[counter])),
            ("bytes".into(), Tensor::new(&[1, 2], &[counter as u8, 255])),
            ("double".into(), Tensor::new(&[1], &[1e9 + x])),
            ("half".into(), Tensor::new(&[1], &[f16::from_f64(x)])),
            ("brain".into(), Tensor::new(&[1], &[bf16::from_f64(x)])),
            ("empty".into(), Tensor::new::<f32>(&[0, 3], &[])),
        ])
    };
    let (desk, clients) = (Desk::new(), [Returns(5, typed(10, 0.5)), Returns(5, typed(14, 1.0))]);
    let run =
        simulation(&desk, "", typed(0, 0.0)).trainers(2, |client| clients[client].clone()).run().unwrap();
    assert_eq!(run.weights(), typed(12, 0.75));
    let bytes = desk.model("run");
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let counter = file.tensor("counter").unwrap();
    assert_eq!(
        (counter.dtype(), counter.shape(), counter.data()),
        (safetensors::Dtype::I64, &[][..], &12i64.to_le_bytes()[..])
    );
}

#[test]
fn buffers_bypass_the_server_optimiser() {
    let state = |w: f32, variance: f32| {
        Weights::from([
            ("w".into(), Tensor::new(&[1], &[w])),
            ("bn.var".into(), Tensor::new(&[1], &[variance])),
        ])
    };
    let settings = "model.buffers = ['bn.*']\naggregation = { optimizer = 'adam', learning_rate = 0.1 }";
    let run = federate(settings, state(0.0, 0.01), &[Returns(1, state(2.0, 0.001))]).unwrap();
    assert_near(run.weights()["bn.var"].values::<f32>().unwrap()[0], 0.001, 1e-8);
    assert_near(first_value(&run), 0.1 * 0.2 / ((0.99e-6f64 + 0.04).sqrt() + 1e-3), 1e-6);
    let error =
        federate("model.buffers = ['bm.*']", state(0.0, 0.0), &[Returns(1, state(0.0, 0.0))]).unwrap_err();
    assert_has(&error.to_string(), &["`bm.*`", "matches no tensor"]);
}

#[test]
fn server_optimisers_follow_their_papers_over_several_rounds() {
    for optimizer in ["momentum", "adam", "yogi", "adagrad"] {
        let (mut x, mut m, mut v) = (0f64, 0f64, 1e-6f64);
        for _ in 0..6 {
            let d = 1.0 - x;
            (m, v) = match optimizer {
                "momentum" => (0.9 * m + d, v),
                "adam" => (0.9 * m + 0.1 * d, 0.99 * v + 0.01 * d * d),
                "yogi" => (0.9 * m + 0.1 * d, v - 0.01 * d * d * (v - d * d).signum()),
                _ => (d, v + d * d),
            };
            x += 0.3 * if optimizer == "momentum" { m } else { m / (v.sqrt() + 1e-3) };
        }
        let settings = format!(
            "training.rounds = 6\naggregation = {{ optimizer = '{optimizer}', learning_rate = 0.3 }}"
        );
        assert_near(
            first_value(&federate(&settings, weights(&[0.0]), &[Returns(1, weights(&[1.0]))]).unwrap()),
            x,
            1e-5,
        );
    }
}

/// What a bad client returns for a model of ten values, and what its rejection must say.
pub fn bad_returns() -> Vec<(Weights, &'static str)> {
    let extra = weights(&[0.0; 10]).into_iter().chain([("v".into(), Tensor::new(&[1], &[0f32]))]).collect();
    vec![
        (weights(&[f32::NAN; 10]), "`w` holds NaN"),
        (weights(&[f32::INFINITY; 10]), "`w` holds NaN or infinity"),
        (weights(&[0.0]), "`w` has shape [1]"),
        (weights(&[0.0; 7]), "`w` has shape [7]"),
        (Weights::from([("w".into(), Tensor::new(&[10], &[0f64; 10]))]), "`w` is f64"),
        (Weights::new(), "`w` is missing"),
        (extra, "`v` is not in the model"),
    ]
}

#[test]
fn a_bad_client_is_rejected_by_name_and_the_others_are_averaged() {
    for (returned, reason) in bad_returns() {
        let clients =
            [Returns(1, weights(&[1.0; 10])), Returns(9, returned), Returns(1, weights(&[3.0; 10]))];
        let run = federate("", weights(&[0.0; 10]), &clients).unwrap();
        assert_eq!(run.weights(), weights(&[2.0; 10]));
        let rejected = &run.rounds[0].rejected;
        assert_eq!((rejected.len(), &*rejected[0].client), (1, "client-1"));
        assert_has(&rejected[0].reason, &[reason]);
        assert_eq!(run.summary.missed["client-1"], [[1, 1]]);
    }
}

#[test]
fn an_outsized_claim_is_named_and_can_be_bounded() {
    let clients =
        [(100, 0.0), (1_000_000_000, 10_000.0), (100, 0.0)].map(|(count, x)| Returns(count, weights(&[x])));
    let run = federate("", weights(&[0.0]), &clients).unwrap();
    assert_near(first_value(&run), 9999.998, 1e-3);
    assert_has(&run.summary.warnings[0], &["client-1 claims 1000000000", "max_examples"]);
    assert_eq!(
        first_value(&federate("aggregation.max_examples = 200", weights(&[0.0]), &clients).unwrap()),
        5000.0
    );
}

#[test]
fn a_client_without_examples_has_no_effect() {
    let (idle, busy) = (Returns(0, weights(&[9.0])), Returns(4, weights(&[2.0])));
    for settings in ["", "aggregation.weighting = 'uniform'"] {
        assert_eq!(
            first_value(&federate(settings, weights(&[1.0]), &[idle.clone(), busy.clone()]).unwrap()),
            2.0
        );
    }
    let run = federate("", weights(&[1.0]), &[idle.clone(), idle]).unwrap();
    assert_eq!(first_value(&run), 1.0);
    assert_has(&run.summary.warnings[0], &["no client had a training example"]);
}

#[test]
fn a_trainer_sees_its_turn_and_its_error_ends_the_run_with_the_reason() {
    struct Probe;
    impl Trainer for Probe {
        fn fit(&mut self, _: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
            let (config, training): (toml::Table, toml::Table) = (context.config()?, context.training()?);
            if context.round() == 1 {
                return Ok(Report::new(1));
            }
            Err(format!(
                "{} {} {} {}",
                context.name(),
                context.learning_rate(),
                config["depth"],
                training["epochs"]
            )
            .into())
        }
    }
    let settings = "config.depth = 3\ntraining.rounds = 2\ntraining.learning_rate = 1\ntraining.learning_rate_decay = 0.25";
    let error = simulation(&Desk::new(), settings, weights(&[0.0])).trainers(1, |_| Probe).run().unwrap_err();
    assert_has(&error.to_string(), &["round 2 failed 3 times", "client-0 0.25 3 1"]);
}

#[test]
fn no_more_clients_exist_at_once_than_there_are_threads() {
    static ALIVE: AtomicUsize = AtomicUsize::new(0);
    struct Counted;
    impl Trainer for Counted {
        fn fit(&mut self, _: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
            assert!(ALIVE.load(Ordering::SeqCst) <= 3);
            Ok(Report::new(1))
        }
    }
    impl Drop for Counted {
        fn drop(&mut self) {
            ALIVE.fetch_sub(1, Ordering::SeqCst);
        }
    }
    let make = |_| {
        ALIVE.fetch_add(1, Ordering::SeqCst);
        Counted
    };
    let run = simulation(&Desk::new(), "", weights(&[0.0])).trainers(1000, make).threads(3).run().unwrap();
    assert_eq!(run.rounds[0].reported, 1000);
}
