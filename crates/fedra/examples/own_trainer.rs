//! Federates a model of your own: Poisson regression of hospital visits on age, in plain Rust.
//!
//! Run it with `cargo run --release --example own_trainer`.

use fedra::{Context, Job, Report, Simulation, Tensor, Trainer, TrainerError, Weights};

const JOB: &str = r#"
[model]
kind = "external"

[training]
rounds = 200
learning_rate = 0.2
"#;

/// One clinic's patients: each one's age, scaled to about ±1, and mean number of visits.
struct Clinic {
    patients: Vec<(f32, f32)>,
}

impl Clinic {
    /// Made-up patients whose visits follow exp(0.5 + 0.8 age). Each clinic sees other ages.
    fn new(index: usize) -> Clinic {
        let ages = (0..50).map(|patient| index as f32 * 0.6 - 1.0 + patient as f32 / 60.0);
        Clinic { patients: ages.map(|age| (age, (0.5 + 0.8 * age).exp())).collect() }
    }
}

impl Trainer for Clinic {
    fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
        let line =
            weights.get_mut("line").and_then(Tensor::values_mut::<f32>).ok_or("no f32 tensor `line`")?;
        let (intercept, slope) = (line[0], line[1]);
        let rate = context.learning_rate() as f32 / self.patients.len() as f32;
        for &(age, visits) in &self.patients {
            let excess = (intercept + slope * age).exp() - visits;
            line[0] -= rate * excess;
            line[1] -= rate * excess * age;
        }
        Ok(Report::new(self.patients.len()))
    }

    fn evaluate(&mut self, weights: &Weights, _: &Context) -> Result<Report, TrainerError> {
        let line = weights["line"].values::<f32>().ok_or("`line` is not f32")?;
        let errors =
            self.patients.iter().map(|(age, visits)| ((line[0] + line[1] * age).exp() - visits).abs());
        let mean_error = errors.sum::<f32>() / self.patients.len() as f32;
        Ok(Report::new(self.patients.len()).metric("mae", mean_error.into()))
    }
}

fn main() -> Result<(), fedra::Error> {
    let run = Simulation::new(JOB.parse::<Job>()?)
        .initial(Weights::from([("line".into(), Tensor::new(&[2], &[0f32, 0.0]))]))
        .trainers(3, Clinic::new)
        .on_warning(|warning| eprintln!("warning: {warning}"))
        .run()?;
    println!("intercept and slope: {:.3?}", run.weights()["line"].values::<f32>().unwrap_or_default());
    println!("mean error: {:.5} visits", run.summary.metrics["mae"]);
    println!("the run is in {}", run.folder.display());
    Ok(())
}
