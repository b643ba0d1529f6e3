use fedra::{Context, Report, Run, Tensor, Trainer, TrainerError, Weights};
use rand::RngExt;

use crate::harness::*;
use crate::runs::images;
use crate::trainers::{Returns, federate, simulation, weights};

/// Not a power of two, with one huge value, a small stretch of large ones and a tail of zeros.
fn awkward_delta() -> Vec<f32> {
    let mut random = random(8);
    let scale = |index| {
        [(1, 30.0), (20, 5.0), (700, 1.0)]
            .into_iter()
            .find(|(end, _)| index < *end)
            .map_or(0.0, |(_, scale)| scale)
    };
    (0..1021)
        .map(|index| {
            scale(index) * random.random_range(0.2..1.0f32) * if index % 3 == 0 { -1.0 } else { 1.0 }
        })
        .collect()
}

/// Adds the same delta in every round.
struct Adds<'a>(&'a [f32]);

impl Trainer for Adds<'_> {
    fn fit(&mut self, state: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
        state
            .get_mut("w")
            .unwrap()
            .values_mut::<f32>()
            .unwrap()
            .iter_mut()
            .zip(self.0)
            .for_each(|(value, delta)| *value += delta);
        Ok(Report::new(10))
    }
}

/// The distance of the mean step from the true delta, as a share of that delta's length.
fn error_after(rounds: usize, settings: &str) -> (f64, Run) {
    let (delta, desk) = (awkward_delta(), Desk::new());
    let settings = format!("training.rounds = {rounds}\nevaluation.every = 9999\n{settings}");
    let run =
        simulation(&desk, &settings, weights(&[0.0; 1021])).trainers(3, |_| Adds(&delta)).run().unwrap();
    let result = run.weights();
    let errors = result["w"]
        .values::<f32>()
        .unwrap()
        .iter()
        .zip(&delta)
        .map(|(total, delta)| total / rounds as f32 - delta);
    let length = |values: &mut dyn Iterator<Item = f32>| {
        values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
    };
    (length(&mut { errors }) / length(&mut delta.iter().copied()), run)
}

#[test]
fn rotation_alone_loses_nothing_and_each_bit_halves_the_error() {
    assert!(error_after(1, "compression.keep = 1.0").0 < 1e-6);
    for bits in 1..=16 {
        let (error, run) = error_after(1, &format!("compression.bits = {bits}"));
        // Rotated values are near normal, so they peak at under four deviations; three clients' noise averages.
        assert!(error < 4.0 / f64::from((1 << bits) - 1) / 3f64.sqrt(), "{bits}: {error}");
        let payload = 3 * (1021 * bits as u64).div_ceil(8);
        assert!((payload..payload + 250).contains(&run.rounds[0].bytes_up), "{bits}");
    }
    assert!(
        error_after(1, "compression = { bits = 4, rotate = false }").0
            > 3.0 * error_after(1, "compression.bits = 4").0
    );
}

#[test]
fn quantising_and_subsampling_are_unbiased() {
    for settings in
        ["bits = 1", "keep = 0.26", "bits = 2, keep = 0.3", "bits = 2, keep = 0.3, rotate = false"]
    {
        let [few, many] =
            [16, 1600].map(|rounds| error_after(rounds, &format!("compression = {{ {settings} }}")).0);
        assert!(
            many < few / 6.0,
            "{settings}: a hundred times the rounds took the error from {few} only to {many}"
        );
    }
}

#[test]
fn error_feedback_sends_everything_in_the_end() {
    assert!(error_after(400, "compression = { top_k = 0.05, error_feedback = false }").0 > 0.3);
    let secure = "bits = 1, keep = 0.5, error_feedback = true }\nsecure_aggregation = { enabled = true";
    for settings in ["top_k = 0.05", "top_k = 50, bits = 4", "bits = 1, error_feedback = true", secure] {
        let error = error_after(400, &format!("compression = {{ {settings} }}")).0;
        assert!(error < 0.03, "{settings}: {error}");
    }
}

#[test]
fn top_k_sends_the_largest_values_and_a_dropout_s_residual_is_not_adopted() {
    let (_, run) = error_after(1, "compression.top_k = 1");
    let mut expected = [0.0; 1021];
    expected[0] = awkward_delta()[0];
    assert_eq!(run.weights(), weights(&expected));

    /// Client 0 sends 3 and 2 in round 1, of which the 2 is left over. Its first attempt is wasted.
    struct Retried<'a>(usize, &'a std::sync::atomic::AtomicBool);
    impl Trainer for Retried<'_> {
        fn fit(&mut self, state: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
            if self.0 == 1 && !self.1.swap(true, std::sync::atomic::Ordering::SeqCst) {
                return Err("not yet".into());
            }
            let delta = if (self.0, context.round()) == (0, 1) { [3.0, 2.0] } else { [0.0; 2] };
            Adds(&delta).fit(state, context)
        }
    }
    let (desk, failed) = (Desk::new(), Default::default());
    let run = simulation(&desk, "training.rounds = 4\ncompression.top_k = 1", weights(&[0.0; 300]));
    let result = run.trainers(2, |client| Retried(client, &failed)).run().unwrap().weights();
    assert_eq!(result["w"].values::<f32>().unwrap()[..3], [1.5, 1.0, 0.0]);
}

#[test]
fn buffers_counters_and_small_models_are_neither_ruined_nor_padded() {
    let state = |w: f32, counter: i64| {
        let others =
            [("steps", Tensor::new(&[], &[counter])), ("var", Tensor::new(&[1], &[counter as f32 / 1024.0]))];
        weights(&[w; 3000])
            .into_iter()
            .chain(others.map(|(name, tensor)| (name.into(), tensor)))
            .collect::<Weights>()
    };
    let run = federate(
        "compression = { bits = 1, keep = 0.01 }\nmodel.buffers = 'var'",
        state(0.0, 9),
        &[Returns(1, state(50.0, 1))],
    )
    .unwrap();
    assert_eq!(
        (&run.weights()["steps"], &run.weights()["var"]),
        (&state(0.0, 1)["steps"], &state(0.0, 1)["var"])
    );

    let desk = Desk::with_hospitals();
    let (plain, squeezed) =
        (desk.simulate("plain", ""), desk.simulate("squeezed", "--set compression={bits=1,keep=0.01}"));
    assert!(desk.model("plain") == desk.model("squeezed"));
    // Only the plain run sends the norms that drift needs.
    assert!((0.99..=1.0).contains(&(number(&squeezed["bytes_up"]) / number(&plain["bytes_up"]))));
    assert_has(&squeezed["warnings"].to_string(), &["too small to gain"]);
}

#[test]
fn a_network_learns_from_rounded_downloads_and_the_saved_model_is_the_one_scored() {
    let (desk, longer) = (images(), "--set training.rounds=40 --set data.validation_fraction=0.1");
    let plain = desk.simulate("plain", longer);
    let small = desk.simulate("small", &format!("{longer} --set compression={{download_bits=4,bits=4}}"));
    assert!(number(&small["metrics"]["accuracy"]) > 0.97);
    assert!(number(&small["bytes_down"]) < number(&plain["bytes_down"]) / 3.0);
    let evaluated: serde_json::Value =
        serde_json::from_str(&desk.ok("evaluate small --data images --json").stdout).unwrap();
    assert_eq!(evaluated["metrics"], small["metrics"]);
    desk.fails("check job.toml --set compression.error_feedback=true", &["no effect"]);
    desk.fails("check job.toml --set compression={top_k=0.1,rotate=true}", &["even out"]);
    desk.fails("check job.toml --set compression.bits=17", &["from 1 to 16"]);
}
