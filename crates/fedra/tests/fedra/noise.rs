//! Differential privacy in simulations: the clip, the amount of noise, the account, and what is refused.

use fedra::{Context, Report, Run, Tensor, Trainer, TrainerError, Weights};

use crate::harness::*;
use crate::trainers::{Returns, federate, simulation, weights};

const SECURE_SUM: &str = "secure_aggregation.enabled = true\nsimulation.cryptography = false\n";
const FAINT: &str = "privacy.noise_multiplier = 0.001\n";

pub fn values(run: &Run) -> Vec<f64> {
    run.weights()
        .values()
        .flat_map(|tensor| tensor.values::<f32>().unwrap().to_vec())
        .map(f64::from)
        .collect()
}

pub fn deviation(values: &[f64]) -> f64 {
    (values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64).sqrt()
}

pub fn of_zeros(settings: &str, len: usize, clients: usize) -> Run {
    let (desk, zeros) = (Desk::new(), weights(&vec![0.0; len]));
    simulation(&desk, settings, zeros.clone()).trainers(clients, |_| Returns(7, zeros.clone())).run().unwrap()
}

fn mechanisms() -> [String; 4] {
    let distributed = format!("{SECURE_SUM}privacy.noise = 'distributed'");
    [String::new(), SECURE_SUM.into(), "privacy.noise = 'local'".into(), distributed]
}

#[test]
fn one_norm_clips_the_whole_delta_and_not_the_weights() {
    let pair = |a: f32, b: f64| {
        Weights::from([("a".into(), Tensor::new(&[1], &[a])), ("b".into(), Tensor::new(&[1], &[b]))])
    };
    for mechanism in mechanisms() {
        let run = federate(
            &format!("{FAINT}{mechanism}"),
            pair(100.0, 100.0),
            &vec![Returns(9, pair(103.0, 104.0)); 4],
        );
        let moved = run.unwrap().weights();
        assert_near(moved["a"].values::<f32>().unwrap()[0], 100.6, 0.005);
        assert_near(moved["b"].values::<f64>().unwrap()[0], 100.8, 0.005);
    }
}

#[test]
fn a_huge_or_broken_delta_moves_the_sum_by_at_most_the_clip_whatever_the_compression() {
    let compressions = [
        "",
        "compression.bits = 14\n",
        "compression.keep = 0.3\n",
        "compression = { keep = 0.5, error_feedback = true }\n",
    ];
    for (mechanism, compression) in
        mechanisms().iter().flat_map(|mechanism| compressions.map(|it| (mechanism, it)))
    {
        for (value, is_finite) in [(1e30, true), (f32::NAN, false), (f32::INFINITY, false)] {
            let mut clients = vec![Returns(1, weights(&[0.0; 1000])); 4];
            clients[0] = Returns(1_000_000, weights(&[value; 1000]));
            let settings = format!("privacy.noise_multiplier = 0.003\n{compression}{mechanism}");
            let run = federate(&settings, weights(&[0.0; 1000]), &clients).unwrap();
            assert_eq!((run.rounds[0].reported, run.rounds[0].rejected.len()), (4, 0), "{settings}");
            // Along the bad delta, the clip over four clients. A subsample gets there only on average.
            let along = values(&run).iter().sum::<f64>() / 1000f64.sqrt();
            let expected = if compression.contains("feedback") && is_finite {
                0.125
            } else {
                0.25 * f64::from(is_finite)
            };
            assert!((along - expected).abs() < 0.04, "{settings}: {value} moved it by {along}");
        }
    }
}

#[test]
fn central_noise_is_added_once_and_divided_by_the_expected_cohort() {
    let noise = "privacy = { noise_multiplier = 1, clip = 1 }\n";
    assert_near(deviation(&values(&of_zeros(noise, 200_000, 10))), 0.1, 0.001);
    assert_near(deviation(&values(&of_zeros(&format!("{noise}{SECURE_SUM}"), 200_000, 10))), 0.1, 0.001);

    let sampled =
        "privacy = { noise_multiplier = 1.5, clip = 2 }\ntraining.fraction = 0.25\nsimulation.dropout = 0.5";
    let run = of_zeros(sampled, 1_000_000, 40);
    assert!(run.rounds[0].reported < 9);
    assert_near(deviation(&values(&run)), 1.5 * 2.0 / 10.0, 0.003);

    let nobody = of_zeros(&format!("{noise}training.fraction = 0.0001"), 200_000, 10);
    assert_eq!(nobody.rounds[0].selected, 0);
    assert_near(deviation(&values(&nobody)), 1000.0, 10.0);
}

#[test]
fn local_noise_covers_any_two_inputs() {
    let run = of_zeros("privacy = { noise = 'local', noise_multiplier = 1.5, clip = 2 }", 200_000, 4);
    assert_near(deviation(&values(&run)), 2.0 * 1.5 * 2.0 / 2.0, 0.03);
}

/// Fails, and so leaves a secure sum at its upload.
struct Quits(bool);

impl Trainer for Quits {
    fn fit(&mut self, _: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
        if self.0 { Err("gone".into()) } else { Ok(Report::new(1)) }
    }
}

#[test]
fn the_fewest_survivors_meet_the_distributed_noise_without_their_colluders() {
    let job = "privacy = { noise = 'distributed', noise_multiplier = 2 }\ncompression.bits = 14\n\
               secure_aggregation = { enabled = true, corruption = 0.25, threshold = 8 }";
    let run = |quitters: usize| {
        simulation(&Desk::new(), job, weights(&[0.0; 200_000]))
            .trainers(12, |client| Quits(client < quitters))
            .run()
    };
    // Nine of twelve survive. The three that may collude know their own noise, which leaves six ninths of it.
    let of_the_honest = deviation(&values(&run(3).unwrap())) * 12.0 * (6f64 / 9.0).sqrt();
    assert!((2.0 * 0.995..2.0 * 1.05).contains(&of_the_honest), "{of_the_honest}");
    // Eight would be enough to unmask, and their noise too little.
    assert!(run(4).is_err());
}

#[test]
fn secret_cohorts_are_binomial_and_only_they_earn_credit() {
    let job = "training.rounds = 1000\ntraining.fraction = 0.01\nevaluation.every = 1000\nprivacy.noise_multiplier = 1\n";
    let run = of_zeros(job, 1, 2000);
    let sizes: Vec<f64> = run.rounds.iter().map(|round| round.selected as f64 - 20.0).collect();
    assert_near(sizes.iter().sum::<f64>() / 1000.0, 0.0, 0.5);
    assert_near(deviation(&sizes), (20.0 * 0.99f64).sqrt(), 0.35);
    assert_near(run.summary.privacy.unwrap().epsilon.unwrap(), 1.83, 0.01);

    // The closed form for 25 Gaussian releases at a multiplier of 5, and for coarse noise its Rényi bound.
    let job = "training.rounds = 25\ntraining.fraction = 0.1\nprivacy.noise_multiplier = 5\n";
    let [_, secure, local, distributed] = mechanisms();
    let feedback = "compression = { keep = 0.5, error_feedback = true }".into();
    for (mechanism, epsilon) in [(secure, 4.377), (local, 4.377), (feedback, 4.377), (distributed, 4.729)] {
        let run = of_zeros(&format!("{job}{mechanism}"), 300, 50);
        assert!(run.rounds.iter().all(|round| round.selected == 5));
        assert_near(run.summary.privacy.unwrap().epsilon.unwrap(), epsilon, 0.002);
    }
}

#[test]
fn a_run_spends_its_budget_and_no_more() {
    let spent = |privacy: &str| {
        let summary = of_zeros(&format!("training.rounds = 100\nprivacy = {privacy}"), 1, 3).summary;
        (summary.rounds, summary.privacy.unwrap().epsilon.unwrap())
    };
    let (rounds, epsilon) = spent("{ epsilon = 2 }");
    assert!(rounds == 100 && (1.999..=2.0).contains(&epsilon), "{epsilon}");
    let (rounds, epsilon) = spent("{ epsilon = 4.4, noise_multiplier = 5 }");
    assert!(rounds == 25 && epsilon <= 4.4, "{rounds} {epsilon}");
}

/// Moves by its own distance, in every round.
struct Strides(f32);

impl Trainer for Strides {
    fn fit(&mut self, weights: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
        weights.get_mut("w").unwrap().values_mut::<f32>().unwrap()[0] += self.0;
        Ok(Report::new(1))
    }
}

#[test]
fn an_adaptive_clip_finds_the_median_norm_and_pays_for_its_count() {
    let adaptive = "privacy.clip = 'adaptive'\nprivacy.noise_multiplier = ";
    for mechanism in [&mechanisms()[0], &mechanisms()[3]] {
        let (desk, job) =
            (Desk::new(), format!("training.rounds = 80\nevaluation.every = 80\n{adaptive}0.5\n{mechanism}"));
        let run = simulation(&desk, &job, weights(&[0.0]))
            .trainers(40, |client| Strides(client as f32 / 10.0))
            .run();
        assert_near(run.unwrap().rounds[79].clip.unwrap(), 2.0, 0.25);
    }
    // With a count noise of 20 / 20, a multiplier of 1.6 leaves (1.6⁻² − 2⁻²)^−½ for the deltas, at a clip of 0.1.
    let run = of_zeros(&format!("{adaptive}1.6"), 200_000, 20);
    assert_near(deviation(&values(&run)) * 20.0 / 0.1, 8.0 / 3.0, 0.02);
    let error = federate(&format!("{adaptive}2"), weights(&[0.0]), &vec![Returns(1, weights(&[0.0])); 20])
        .unwrap_err();
    assert_has(&error.to_string(), &["adaptive clipping", "over 20 clients"]);
}

#[test]
fn noise_spares_counters_and_keeps_variances_positive() {
    let model = |count: i64| {
        Weights::from([
            ("n".into(), Tensor::new(&[], &[count])),
            ("bn.var".into(), Tensor::new(&[500], &[0.01f32; 500])),
        ])
    };
    let run =
        federate("model.buffers = 'bn.*'\nprivacy.noise_multiplier = 9", model(3), &[Returns(1, model(90))])
            .unwrap();
    assert_eq!(run.weights()["n"], model(3)["n"]);
    assert!(run.weights()["bn.var"].values::<f32>().unwrap().iter().all(|&variance| variance > 0.0));
    assert_has(&run.summary.warnings.join("\n"), &["BatchNorm", "will drown the signal"]);
}

/// One site's file of so many people, each with so many equal rows, in which only `x0` is not zero.
fn people_desk(people: usize, rows_each: usize, columns: usize) -> Desk {
    let (desk, names) = (Desk::new(), (0..columns).map(|column| format!("x{column}")).collect::<Vec<_>>());
    let row = |row: usize| format!("p{},yes,1{}\n", row / rows_each, ",0".repeat(columns - 1));
    desk.write(
        "a.csv",
        format!("id,y,{}\n", names.join(",")) + &(0..people * rows_each).map(row).collect::<String>(),
    );
    let ranges: String = names.iter().map(|name| format!("{name} = [-1, 1]\n")).collect();
    desk.write(
        "job.toml",
        format!(
            "data = {{ label = 'y', subject = 'id', test_fraction = 0, ranges = {{ {} }} }}\nsimulation.sites.a = 'a.csv'\n\
             training = {{ rounds = 1, batch_size = 'full', learning_rate = 1e-20 }}\n",
            ranges.trim().replace('\n', ", ")
        ),
    );
    desk.simulate("start", "--set privacy={unit='record',noise_multiplier=1}");
    desk
}

fn moved(desk: &Desk, run: &str, arguments: &str) -> Vec<f64> {
    desk.simulate(run, &format!("--set training.learning_rate=1 --set privacy.unit=record {arguments}"));
    let [after, before] = [run, "start"].map(|run| desk.tensor(run, "0.weight"));
    after.iter().zip(before).map(|(after, before)| f64::from(after - before)).collect()
}

#[test]
fn dp_sgd_clips_each_person_once_however_many_rows_they_have() {
    // Every gradient points along the weight and the bias alike, and is longer than the clip.
    let (desk, faint) =
        (people_desk(2000, 7, 1), "--set privacy.noise_multiplier=0.001 --set privacy.clip=0.01");
    // The sum is divided by a noisy count, whose deviation is about 23.
    assert_near(moved(&desk, "run", faint)[0], 0.01 / 2f64.sqrt(), 3e-4);
    let by_person = desk.json("run/summary.json")["privacy"].clone();
    assert_has(by_person["statement"].as_str().unwrap(), &["each person", "`id`"]);
    // The noise is over 400 people, not over their 1,200 rows.
    let noise =
        moved(&people_desk(400, 3, 500), "run", "--set privacy.noise_multiplier=4 --set privacy.clip=0.5");
    assert_near(deviation(&noise[1..]), 4.0 * 0.5 / 400.0, 0.001);
}

#[test]
fn dp_sgd_noises_every_step_and_is_accounted_as_it_samples() {
    let desk = people_desk(100, 1, 2000);
    let noise = moved(
        &desk,
        "run",
        "--set privacy.noise_multiplier=3 --set training.batch_size=30 --set training.epochs=4",
    );
    // An epoch is four batches of 25 people on average.
    assert_near(deviation(&noise[1..]), 3.0 * 16f64.sqrt() / 25.0, 0.02);
    let account =
        desk.ok("privacy --json --sampling-rate 0.25 --noise-multiplier 3 --steps 16 --delta 1e-5").stdout;
    let account: serde_json::Value = serde_json::from_str(&account).unwrap();
    // The count of people costs a sixteenth.
    assert_near(
        number(&desk.json("run/summary.json")["privacy"]["epsilon"]),
        number(&account["epsilon"]) + 0.0625,
        1e-12,
    );
}

#[test]
fn a_job_cannot_count_the_rows_of_a_label_by_calling_it_missing() {
    let desk = Desk::with_hospitals();
    let people = |run: &str, settings: &str| {
        desk.ok(&format!("simulate private.toml --out {run} --set training.rounds=1 {settings}"));
        desk.json(&format!("{run}/summary.json"))["train_examples"].clone()
    };
    assert_eq!(people("all", ""), people("some", "--set data.missing.num=[4] --set data.positive=[1,2,3]"));
}

#[test]
fn the_private_hospitals_learn_and_init_drafts_such_a_job() {
    let desk = Desk::with_hospitals();
    let checked = desk.ok("check private.toml");
    assert_has(
        &checked.stdout,
        &["protects each row, with ε = 1 and δ = 1e-5", "Nobody else must be trusted"],
    );
    assert!(!checked.stdout.contains("Once") && !checked.stderr.contains("drown"));
    desk.ok("simulate private.toml --out run");
    assert!(number(&desk.json("run/summary.json")["metrics"]["auc"]) > 0.83);
    assert_has(&desk.ok("check private.toml --set privacy.epsilon=0.02").stderr, &["will drown the signal"]);

    let files = HOSPITALS.map(|name| format!("{name}.csv")).join(" ");
    desk.write("job.toml", desk.ok(&format!("init {files} --label sex --private")).stdout);
    assert_has(&desk.read("job.toml"), &["age = [30.0, 80.0]"]);
    assert_eq!(desk.simulate("drafted", "--set training.rounds=2")["privacy"]["unit"], "record");
}

#[test]
fn every_built_in_model_learns_under_record_level_privacy() {
    let desk = Desk::new();
    desk.write_images("images", 3, 600);
    desk.write(
        "job.toml",
        "data = { format = 'idx', classes = 3 }\ntraining = { rounds = 4, batch_size = 75, learning_rate = 0.5 }\n\
         privacy = { unit = 'record', epsilon = 8 }\nsimulation = { data = 'images', partition = { kind = 'iid', clients = 2 } }",
    );
    for (kind, hidden) in [("linear", ""), ("mlp", ",hidden=[16]"), ("cnn", ",hidden=[16]")] {
        let summary = desk.simulate(kind, &format!("--set model={{kind={kind}{hidden}}}"));
        assert!(number(&summary["metrics"]["accuracy"]) > 0.6, "{kind}: {summary}");
    }
    desk.fails("check job.toml --set data.classes=2", &["has the label 2", "data.classes"]);
    let example = in_project("examples/mnist/private.toml");
    desk.write("job.toml", std::fs::read(example).unwrap());
    let summary =
        desk.simulate("example", "--set simulation={data='images',partition={kind='iid',clients=600}}");
    assert!(number(&summary["metrics"]["accuracy"]) > 0.9 && number(&summary["privacy"]["epsilon"]) <= 2.0);
}

#[test]
fn a_job_that_cannot_have_its_guarantee_is_refused() {
    let desk = Desk::with_hospitals();
    let client = "privacy.unit=client";
    let refusals = [
        ("privacy.epsilon=".to_owned(), "`privacy.epsilon` is missing"),
        ("privacy.epsilon=0".into(), "out of range"),
        ("privacy.delta=0.5".into(), "out of range"),
        ("privacy.delta=0.005".into(), "exposed outright"),
        ("privacy.clip=adaptive".into(), "only client-level"),
        ("privacy.noise=central".into(), "never has one person's gradient"),
        ("privacy.noise_multiplier=0.1".into(), "over the budget"),
        ("data.ranges.age=".into(), "neither `ranges` nor `levels`: `age`"),
        ("training.class_weight=balanced".into(), "counts of the classes"),
        ("evaluation.stop_at.auc=0.8".into(), "share_metrics"),
        (format!("{client} --set aggregation.weighting=examples"), "further than its clip"),
        (
            format!("{client} --set privacy.noise=distributed --set secure_aggregation="),
            "outside a secure sum",
        ),
        (format!("{client} --set privacy.noise=local --set privacy.clip=adaptive"), "noisy count"),
        (
            format!(
                "{client} --set secure_aggregation= --set training.fraction=0.5 --set federation.min_reports=1"
            ),
            "secret sample",
        ),
        (
            format!("{client} --set privacy.noise=distributed --set model.kind=mlp --set compression.bits=2"),
            "`compression.bits` of at least",
        ),
    ];
    for (settings, reason) in refusals {
        desk.fails(&format!("check private.toml --set {settings}"), &[reason]);
    }
}
