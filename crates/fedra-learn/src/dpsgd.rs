//! Record-level privacy at one site: Abadi et al., "Deep Learning with Differential Privacy", 2016.
//!
//! Each person counts with all their rows. Neighbouring data sets differ by one person, so the batches and the weight
//! follow from a [`Headcount`], and never from the true number of people.

use std::collections::BTreeSet;

use fedra_core::{
    Account, DROWNED_BELOW, Flat, Headcount, Plan, Privacy, Purpose, Rejection, Schedule, Spending, Turn,
};
use fedra_privacy::SecretRng;
use fedra_privacy::clipping::FineGrid;
use rand::Rng;

use crate::clipped::{ClippedSum, Trained};
use crate::local::{Effort, LocalTraining};

/// The least that a noisy count is taken for where all people make one batch.
const FEWEST_IN_A_FULL_BATCH: usize = 32;
const VALUES_WORTH_A_THREAD: usize = 1 << 13;

pub trait Gradients {
    /// Called before each step, with the parameters at which its gradients are taken.
    fn load(&mut self, parameters: &[f32]);
    fn gradient(&mut self, person: usize, gradient: &mut [f32]);
}

/// The gradients of a whole batch at a time.
pub trait Batches {
    /// Adds the gradient of each of these `people`, at these `parameters`, to `sum`.
    fn add(
        &mut self,
        turn: &Turn,
        parameters: &[f32],
        people: &[usize],
        sum: &mut ClippedSum,
    ) -> Result<(), Rejection>;
}

impl<G: Gradients> Batches for G {
    fn add(
        &mut self,
        turn: &Turn,
        parameters: &[f32],
        people: &[usize],
        sum: &mut ClippedSum,
    ) -> Result<(), Rejection> {
        let mut gradient = vec![0.0; parameters.len()];
        self.load(parameters);
        people.iter().try_for_each(|&person| {
            self.gradient(person, &mut gradient);
            sum.add_person(&[(0, &gradient)]);
            turn.proceed()
        })
    }
}

/// Lends a model's gradients to the function that it is given.
pub type Lend<'a> = &'a mut dyn FnMut(&mut dyn Batches) -> Result<(), Rejection>;

#[derive(Clone, Copy)]
pub struct DpSgd<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) privacy: &'a Privacy,
    pub(crate) local: &'a LocalTraining,
}

impl<'a> DpSgd<'a> {
    /// `None` unless the plan protects each person.
    pub fn new(plan: &'a Plan, local: &'a LocalTraining) -> Option<DpSgd<'a>> {
        plan.record_privacy().map(|privacy| DpSgd { plan, privacy, local })
    }

    /// The people that a site is taken to have. Noise can make a count so small that dividing by it would ruin a step.
    pub fn people(self, Headcount { people, epsilon }: Headcount) -> usize {
        let floor = if epsilon > 0.0 { self.local.batch_size.unwrap_or(FEWEST_IN_A_FULL_BATCH) } else { 0 };
        // The noise is seldom beyond four times its scale.
        floor.min((4.0 / epsilon) as usize).max(people as usize)
    }

    /// The batches in one epoch over so many `people`. Each is in a batch with one over this probability.
    pub fn batches(self, people: usize) -> u32 {
        self.local.batch_size.map_or(1, |size| people.div_ceil(size)).max(1) as u32
    }

    /// Whether sites must first tell the coordinator their batches. It works out the ε of a given noise from them.
    pub fn needs_batches(self) -> bool {
        self.privacy.noise_multiplier.is_some() && !self.plan.shares_noise()
    }

    /// The account of a site whose epoch has so many `batches`, by a count that cost `count_epsilon`.
    /// Sites that share their noise all have the same.
    pub fn account_of_batches(self, batches: u32, count_epsilon: f64) -> Result<Account, String> {
        if let Some(sampling_rate) = self.privacy.shared_rate {
            return self.privacy.account(
                Schedule { sampling_rate, steps: 1, ..Schedule::default() },
                self.plan.own_rounds(),
            );
        }
        let steps = match self.local.effort {
            Effort::Epochs(epochs) => u64::from(epochs) * u64::from(batches),
            Effort::Steps(steps) => steps.into(),
        };
        let schedule = Schedule {
            sampling_rate: f64::from(batches).recip(),
            steps,
            count_epsilon,
            ..Schedule::default()
        };
        self.privacy.account(schedule, self.plan.own_rounds())
    }

    /// The account of a site whose count of so many `people` happens to be exact.
    pub fn usual_account(self, people: usize) -> Result<Account, String> {
        self.account(Headcount { people: people as u32, epsilon: self.plan.count_epsilon() })
    }

    pub fn account(self, count: Headcount) -> Result<Account, String> {
        if self.privacy.delta * f64::from(count.people) >= 1.0 {
            return Err("`privacy.delta` is not below one over the people at the site, so one could be exposed outright".into());
        }
        self.account_of_batches(self.batches(self.people(count)), count.epsilon)
    }

    /// The coordinator's half: opens the run's account, for sites with these numbers of `batches`.
    pub fn spending(self, population: usize, batches: BTreeSet<u32>) -> Result<Spending, String> {
        let batches = if self.plan.shares_noise() { [1].into() } else { batches };
        let accounts = batches
            .iter()
            .map(|&batches| self.account_of_batches(batches, self.plan.count_epsilon()))
            .collect::<Result<_, _>>()?;
        Ok(Spending { batches, accounts, ..Spending::new(self.plan, self.privacy, population)? })
    }

    /// A warning if the noise leaves little to learn about so many `values` from `sites` of so many `people`.
    pub fn drowning(self, values: usize, people: usize, sites: usize) -> Option<String> {
        let Account { schedule, noise_multiplier, max_releases } = self.usual_account(people).ok()?;
        let sums = schedule.steps as f64
            * f64::from(self.plan.own_rounds().min(max_releases))
            * (sites * if self.plan.shares_noise() { sites - 1 } else { 1 }) as f64;
        let ratio = noise_multiplier * (values as f64 / sums).sqrt()
            / (people.max(1) as f64 * schedule.sampling_rate);
        (DROWNED_BELOW * ratio > 1.0).then(|| {
            format!(
                "the noise will drown the signal: over the whole run it is {ratio:.1} times the most that sites of {people} \
                 people can teach a model of {values} values. Use a smaller model, more data or a larger epsilon"
            )
        })
    }

    /// The client's half: one round's delta. FedProx's `pull` involves no data, so it goes on top of each noisy gradient.
    pub(crate) fn train(
        self,
        turn: &Turn,
        people: usize,
        trained: &Trained,
        pull: f32,
        with_gradients: impl FnOnce(Lend) -> Result<(), Rejection>,
    ) -> Result<Flat, Rejection> {
        let count = turn.headcount(people)?;
        let (local, batches) = (self.local, self.batches(self.people(count)));
        let is_accounted =
            || serde_json::from_str::<Vec<u32>>(&turn.task.brief).is_ok_and(|all| all.contains(&batches));
        if self.needs_batches() && !is_accounted() {
            return Err(Rejection::refused(
                "the run's ε was worked out without this site, which came too late for that",
            ));
        }
        let Account { schedule, noise_multiplier, .. } = self.account(count).map_err(Rejection::refused)?;
        let (grid, start) = (FineGrid::new(noise_multiplier), trained.gather(turn.model.values()));
        let expected_batch = (self.people(count) as f32 / batches as f32).max(1.0);
        let (rate, momentum) = (local.learning_rate_in(turn.task.round) as f32, local.momentum as f32);
        let (decay, rng) = (local.weight_decay as f32 + pull, &mut turn.noise());
        let (mut parameters, mut velocity) = (start.clone(), vec![0.0; trained.len]);
        let mut descend = |model: &mut dyn Batches| {
            (0..schedule.steps).try_for_each(|_| {
                let batch = poisson_sample(people, u64::MAX / u64::from(batches), rng);
                let mut sum = ClippedSum::new(trained, grid, self.clip());
                let noise =
                    with_noise(grid, trained.len, rng, || model.add(turn, &parameters, &batch, &mut sum))?;
                let noisy = sum
                    .steps
                    .into_iter()
                    .zip(noise)
                    .map(|(sum, noise)| grid.value(sum.wrapping_add(noise), self.clip()));
                for (((parameter, velocity), noisy), start) in
                    parameters.iter_mut().zip(&mut velocity).zip(noisy).zip(&start)
                {
                    *velocity = momentum * *velocity + noisy as f32 / expected_batch + decay * *parameter
                        - pull * start;
                    *parameter -= rate * *velocity;
                }
                turn.proceed()
            })
        };
        // Noise alone is enough to find the range of a secure sum, and costs no privacy.
        if turn.task.purpose == Purpose::Train {
            with_gradients(&mut descend)
        } else {
            descend(&mut NoData)
        }?;
        Ok(trained.delta(turn.model.values(), &parameters))
    }

    pub(crate) fn clip(self) -> f64 {
        self.privacy.clip.expect("the plan has a fixed clip")
    }
}

/// Draws each of so many `people` with a probability of `below` in 2⁶⁴.
pub(crate) fn poisson_sample(people: usize, below: u64, rng: &mut SecretRng) -> Vec<usize> {
    (0..people).filter(|_| below == u64::MAX || rng.next_u64() < below).collect()
}

/// Does `work`, and returns the noise for `len` values. A large model's is drawn meanwhile, on another thread.
pub(crate) fn with_noise(
    grid: FineGrid,
    len: usize,
    rng: &mut SecretRng,
    work: impl FnOnce() -> Result<(), Rejection>,
) -> Result<Vec<i64>, Rejection> {
    let mut noise = vec![0; len];
    let mut draw = || grid.add_noise(&mut noise, rng);
    std::thread::scope(|scope| {
        if len < VALUES_WORTH_A_THREAD {
            draw()
        } else {
            _ = scope.spawn(draw)
        }
        work()
    })?;
    Ok(noise)
}

struct NoData;

impl Batches for NoData {
    fn add(&mut self, _: &Turn, _: &[f32], _: &[usize], _: &mut ClippedSum) -> Result<(), Rejection> {
        Ok(())
    }
}
