//! The mean of one number over all sites, then a histogram around that mean.

use fedra_core::{
    Collected, Computation, EXAMPLES, Error, Failure, Form, Forms, Learner, Model, Program, Purpose,
    Question, Rejection, Role, RunState, Shape, Shapes, Step, Tensor, TensorRole, Turn, Update, Values,
    Weights,
};

const SUM: &str = "sum";
const COUNTS: &str = "counts";
const MEAN: &str = "mean";
/// The bins are a decade wide, half of them on either side of the mean. The outer two take all beyond.
const BINS: usize = 6;
const WIDTH: f64 = 10.0;

/// All that may leave a site. The consent text is written from this, and the guard refuses any other lane.
pub fn forms() -> Forms {
    let form = Form::new(Purpose::Compute, "Once")
        .with(Role::Statistic, &[EXAMPLES], "its number of patients")
        .with(Role::Statistic, &[SUM], "the sum of their ages")
        .with(Role::Statistic, &[COUNTS], "how many are in each of six age bands");
    let published = "Every site receives the mean and the histogram.".into();
    Forms { all: vec![form], unmasked: "Nothing goes unmasked.".into(), published, ..Forms::default() }
}

pub fn program() -> Program {
    Program { round: vec![Box::new(Histogram)], ..Program::default() }
}

/// What is known so far. It is published and committed as a model is, so a run can resume between the steps.
fn known_mean(published: &Model) -> Option<f64> {
    published.to_weights().get(MEAN)?.values()?.first().copied()
}

/// The coordinator's half.
struct Histogram;

impl Computation for Histogram {
    fn ask(&mut self, run: &RunState) -> Result<Option<Question>, Failure> {
        let shapes = match known_mean(&run.checkpoint.model) {
            None => Shapes::default().with(SUM, Shape::Reals(1)),
            Some(_) => Shapes::default().with(COUNTS, Shape::Counts(BINS)),
        };
        Ok(Some(Question::new(Purpose::Compute, shapes)))
    }

    fn step(&mut self, run: &mut RunState, sum: Collected) -> Result<Step, Failure> {
        let mut known: Weights = run.checkpoint.model.to_weights();
        let step = if known_mean(&run.checkpoint.model).is_none() {
            if sum.totals.examples == 0 {
                return Err(Error::invalid_data("no site has a patient").into());
            }
            let mean = sum.totals.reals(SUM)[0] / sum.totals.examples as f64;
            known.insert(MEAN.into(), Tensor::new(&[], &[mean]));
            Step::Continue
        } else {
            let counts = Vec::from_iter(sum.totals.counts(COUNTS).iter().map(|&count| count as i64));
            known.insert(COUNTS.into(), Tensor::new(&[BINS], &counts));
            Step::Done
        };
        run.checkpoint.model =
            Model::from_weights(&known, |_| TensorRole::Buffer).map_err(Error::new)?.into();
        Ok(step)
    }
}

/// A site's half, with its patients' ages.
pub struct Ages<'a>(pub &'a [f64]);

impl Learner for Ages<'_> {
    fn answer(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let update = Update::new(self.0.len());
        let Some(mean) = known_mean(turn.model) else {
            return Ok(update.with(SUM, Values::Reals(vec![self.0.iter().sum()])));
        };
        let mut counts = vec![0; BINS];
        for age in self.0 {
            let bin = ((age - mean) / WIDTH).floor() + (BINS / 2) as f64;
            counts[(bin as usize).min(BINS - 1)] += 1;
        }
        Ok(update.with(COUNTS, Values::Counts(counts)))
    }
}
