//! Secure rounds of a million values with no training, every key and mask computed.

use fedra::{Context, Report, Simulation, Tensor, Trainer, TrainerError, Weights};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const LEN: usize = 1_000_000;

/// Returns its own values, uniform in [-1, 1), with a sign that changes in each round.
struct Synthetic(usize);

fn values(client: usize) -> impl Iterator<Item = f32> {
    Xoshiro256PlusPlus::seed_from_u64(client as u64).random_iter::<f32>().map(|value| 2.0 * value - 1.0)
}

impl Trainer for Synthetic {
    fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
        let sign = if context.round() % 2 == 1 { 1.0 } else { -1.0 };
        let own = weights.get_mut("w").and_then(Tensor::values_mut::<f32>).ok_or("no tensor")?;
        own.iter_mut().zip(values(self.0)).for_each(|(value, new)| *value = sign * new);
        Ok(Report::new(1000))
    }
}

/// Arguments choose among the cases `20`, `100-sparse`, `100` and `1000`.
fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let sparse = "secure_aggregation.neighbours = 24\nsimulation.dropout = 0.1";
    let cases = [
        ("20", 20, 7, ""),
        ("100-sparse", 100, 5, sparse),
        ("100", 100, 3, ""),
        ("1000", 1000, 1, "simulation.dropout = 0.3"),
    ];
    for (name, clients, rounds, settings) in cases {
        if !chosen.is_empty() && !chosen.iter().any(|choice| choice == name) {
            continue;
        }
        let job = format!(
            "model.kind = 'external'\ntraining.rounds = {rounds}\nevaluation = {{ every = 100, clients = 3 }}\n\
             secure_aggregation.enabled = true\n{settings}"
        );
        let (folder, first) = (tempfile::tempdir().unwrap(), Tensor::new(&[LEN], &vec![0f32; LEN]));
        let simulation = Simulation::new(job.parse().unwrap()).initial([("w".into(), first)].into());
        let run = simulation.trainers(clients, Synthetic).out(folder.path()).run().unwrap();

        let last = run.rounds.last().unwrap();
        let mut exact = vec![0.0; LEN];
        for client in (0..clients).filter(|client| !last.missing.contains(&format!("client-{client}"))) {
            exact.iter_mut().zip(values(client)).for_each(|(sum, value)| *sum += f64::from(value));
        }
        let weights = run.weights();
        let sums =
            weights["w"].values::<f32>().unwrap().iter().map(|&mean| f64::from(mean) * last.reported as f64);
        let error = sums.zip(exact).map(|(sum, exact)| (sum - exact).abs()).fold(0.0, f64::max);
        // The first round also calibrates the range, and the last also evaluates.
        let mut seconds: Vec<f64> =
            run.rounds.get(1..rounds - 1).unwrap_or(&run.rounds).iter().map(|round| round.seconds).collect();
        seconds.sort_by(f64::total_cmp);
        let upload = run
            .rounds
            .iter()
            .map(|round| round.bytes_up as f64 / (round.reported * 4 * LEN) as f64)
            .fold(0.0, f64::max);
        println!(
            "{name}: {:.2} s a round (the first {:.2} s); upload {upload:.3} times float32; largest error of the sum {error:.0e}",
            seconds[seconds.len() / 2],
            run.rounds[0].seconds,
        );
    }
}
