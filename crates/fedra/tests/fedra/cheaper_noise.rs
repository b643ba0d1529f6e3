//! The mechanisms that need less noise, and record-level privacy for a trainer of one's own.

use std::sync::Mutex;

use fedra::{ClippedSum, Context, Report, Trainer, TrainerError, Weights};
use rand::RngExt;
use serde_json::Value;

use crate::harness::*;
use crate::noise::{deviation, of_zeros, values};
use crate::trainers::{Returns, simulation, weights};

pub const SHARED: &str = "--set privacy.noise=distributed --set training={rounds=100,learning_rate=0.1}";
const SHARES: &str = "privacy.noise = 'distributed'\nsecure_aggregation.enabled = true\n";

/// Each person's gradient begins with these values, and is zero after them.
#[derive(Clone)]
pub struct Gradients(pub Vec<Vec<f32>>);

impl Trainer for Gradients {
    fn fit(&mut self, _: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
        Err("a private job must not let the trainer take the steps".into())
    }

    fn people(&mut self) -> Result<usize, TrainerError> {
        Ok(self.0.len())
    }

    fn gradients(
        &mut self,
        weights: &Weights,
        people: &[usize],
        sum: &mut ClippedSum,
        _: &Context,
    ) -> Result<(), TrainerError> {
        people.iter().try_for_each(|&person| {
            let mut gradient = self.0[person].clone();
            gradient.resize(weights["w"].shape()[0], 0.0);
            sum.add(&[("w", &gradient)])
        })
    }
}

/// The model after one step of length 1 from zero, and the number of people that the run went by.
fn one_step(settings: &str, len: usize, sites: usize, site: &Gradients) -> (Vec<f64>, f64) {
    let (desk, job) =
        (Desk::new(), format!("privacy.unit = 'record'\ntraining.learning_rate = 1\n{settings}"));
    let run =
        simulation(&desk, &job, weights(&vec![0.0; len])).trainers(sites, |_| site.clone()).run().unwrap();
    (values(&run), number(&desk.json("run/summary.json")["train_examples"]))
}

#[test]
fn a_trainers_people_are_clipped_one_by_one_and_a_broken_one_adds_nothing() {
    let site =
        Gradients(vec![vec![30.0, 40.0], vec![0.1, -0.2], vec![f32::NAN, 1.0], vec![1.0, f32::INFINITY]]);
    for noise in ["training.batch_size = 'full'".into(), format!("{SHARES}privacy.sampling_rate = 1")] {
        let (model, people) = one_step(&format!("privacy.noise_multiplier = 0.001\n{noise}"), 2, 3, &site);
        assert_eq!(people, 12.0);
        assert_near(model[0], -(0.6 + 0.1) / 4.0, 1e-3);
        assert_near(model[1], -(0.8 - 0.2) / 4.0, 1e-3);
    }
}

#[test]
fn a_trainer_without_gradients_is_told_what_it_needs() {
    let error = crate::trainers::federate(
        "privacy = { unit = 'record', epsilon = 1 }",
        weights(&[0.0]),
        &[Returns(1, weights(&[0.0]))],
    );
    assert_has(&error.unwrap_err().to_string(), &["each person's gradient", "privacy.unit"]);
}

#[test]
fn shared_noise_is_whole_without_one_sites_share() {
    let (site, noise) = (Gradients(vec![Vec::new(); 50]), "privacy.noise_multiplier = 2\nprivacy.clip = 3\n");
    for sites in [3, 8] {
        let (model, people) =
            one_step(&format!("{noise}{SHARES}privacy.sampling_rate = 1"), 60_000, sites, &site);
        let honest = ((sites - 1) as f64 / sites as f64).sqrt();
        assert_near(deviation(&model) * people * honest / 6.0, 1.0, 0.015);
    }
    let (model, people) = one_step(&format!("{noise}training.batch_size = 'full'"), 60_000, 1, &site);
    assert_near(deviation(&model) * people / 6.0, 1.0, 0.015);
}

fn account(desk: &Desk, arguments: &str) -> Value {
    serde_json::from_str(&desk.ok(&format!("privacy --json --delta 1e-5 {arguments}")).stdout).unwrap()
}

#[test]
fn shared_noise_is_accounted_as_pooled_dp_sgd_and_learns_at_a_small_epsilon() {
    let desk = Desk::with_hospitals();
    desk.write("job.toml", desk.read("private.toml"));
    let job = format!("{SHARED} --set privacy.epsilon=0.25");
    assert_has(
        &desk.ok(&format!("check job.toml {job}")).stdout,
        &["at most one site colludes", "the sites share it"],
    );
    let summary = desk.simulate("run", &job);
    assert!(number(&summary["metrics"]["auc"]) > 0.8, "{summary}");
    assert_near(number(&summary["privacy"]["noise_multiplier"]), 26.71, 0.01);
    assert_near(number(&summary["privacy"]["epsilon"]), 0.25, 1e-3);
    for (settings, reason) in [
        ("training.batch_size=8", "one step each"),
        ("secure_aggregation=", "outside a secure sum"),
        ("compression.bits=8", "cannot be compressed"),
        ("privacy.sampling_rate=1.5", "out of range"),
    ] {
        desk.fails(&format!("check job.toml {job} --set {settings}"), &[reason]);
    }
    desk.fails("check job.toml --set privacy.sampling_rate=0.5", &["no effect"]);
}

#[test]
fn correlated_noise_leaves_the_model_with_what_the_accountant_says() {
    let desk = Desk::new();
    let fleet = "training.rounds = 24\ntraining.clients_per_round = 2\nprivacy = { epsilon = 2, min_separation = 6, correlated = CORRELATED }";
    let [correlated, independent] =
        ["true", "false"].map(|it| of_zeros(&fleet.replace("CORRELATED", it), 40_000, 12));
    for run in [&correlated, &independent] {
        assert_eq!(run.summary.rounds, 24);
        assert_near(run.summary.privacy.as_ref().unwrap().epsilon.unwrap(), 2.0, 1e-3);
    }
    let multiplier = number(&account(&desk, "--epsilon 2 --steps 4 --sampling-rate 1")["noise_multiplier"]);
    let promised = multiplier * 24f64.sqrt() / 2.0;
    assert_near(deviation(&values(&independent)) / promised, 1.0, 0.015);
    let gain = number(&account(&desk, "--epsilon 2 --steps 24 --correlated --min-separation 6")["gain"]);
    assert!(gain > 1.5);
    assert_near(deviation(&values(&correlated)) * gain / promised, 1.0, 0.015);
}

#[test]
fn no_client_trains_sooner_or_more_often_than_the_job_allows() {
    struct Notes<'a>(&'a Mutex<Vec<u32>>);
    impl Trainer for Notes<'_> {
        fn fit(&mut self, _: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
            self.0.lock().unwrap().push(context.round());
            Ok(Report::new(1))
        }
    }
    let job = "training.rounds = 30\ntraining.clients_per_round = 2\n\
               privacy = { epsilon = 2, correlated = true, min_separation = 7, max_participations = 3 }";
    let turns = [(); 24].map(|()| Mutex::new(Vec::new()));
    simulation(&Desk::new(), job, weights(&[0.0]))
        .trainers(24, |client| Notes(&turns[client]))
        .run()
        .unwrap();
    let turns = turns.map(|it| it.into_inner().unwrap());
    assert_eq!(turns.iter().flatten().count(), 60);
    assert!(
        turns.iter().all(|own| own.len() <= 3 && own.windows(2).all(|pair| pair[1] - pair[0] >= 7)),
        "{turns:?}"
    );
}

#[test]
fn the_interval_of_a_noisy_auc_covers_the_truth() {
    // With one normal feature, whose mean differs by 1.5 between the classes, any rising score has this AUC: Φ(1.5 / √2).
    const TRUTH: f64 = 0.85558;
    let desk = Desk::new();
    desk.write(
        "job.toml",
        "data = { label = 'y', test_fraction = 0.5, ranges.x = [-5, 5] }\nmodel.kind = 'linear'\n\
         training = { rounds = 30, batch_size = 'full', learning_rate = 4 }\n\
         privacy = { unit = 'record', epsilon = 1, metrics = 'noisy' }\n\
         simulation = { data = 'rows.csv', partition = { kind = 'iid', clients = 4 } }",
    );
    let mut calibrated = 0;
    let is_covered = |&seed: &u64| {
        let mut random = random(seed);
        let rows = (0..2000).map(|_| {
            let (label, normal) =
                (random.random_range(0..2), (0..12).map(|_| random.random::<f64>() - 0.5).sum::<f64>());
            format!("{label},{}\n", normal + 1.5 * (f64::from(label) - 0.5))
        });
        desk.write("rows.csv", "y,x\n".to_owned() + &rows.collect::<String>());
        let summary = desk.simulate(&format!("run{seed}"), &format!("--set seed={seed}"));
        let [low, high] = [0, 1].map(|end| number(&summary["intervals"]["auc"][end]));
        assert!(high - low < 0.3, "{summary}");
        calibrated += usize::from(summary["intervals"]["calibration_slope"].is_array());
        (low..high).contains(&TRUTH)
    };
    let covered = (0..200).filter(is_covered).count();
    assert!((182..=197).contains(&covered) && calibrated > 100, "{covered} and {calibrated} of 200");

    let timid = desk.simulate("timid", "--set training.learning_rate=0.2");
    assert!(
        number(&timid["intervals"]["auc"][1]) > TRUTH || number(&timid["metrics"]["auc"]) < 0.5,
        "{timid}"
    );
}
