//! The variants of federated averaging, each whole in its file.

mod fednova;
mod fedprox;
mod scaffold;

pub use fednova::FedNova;
pub use fedprox::FedProx;
use fedra_core::rules::{Verdict, excludes};
use fedra_core::{Flat, Form, Layout, Plan, Shapes, Totals, Turn, Update};
pub use scaffold::Scaffold;

use crate::local::{GradientTerm, LocalTraining};

/// What an algorithm does beyond federated averaging, on both sides. By default, nothing.
pub trait Variant: std::fmt::Debug + Send + Sync {
    /// Its rows in the table of rules.
    fn check(&self, _plan: &Plan, _averaging: Averaging) -> Verdict {
        Ok(())
    }

    fn keeps_client_state(&self) -> bool {
        false
    }

    /// The algorithm's name and its [gradient term](Variant::gradient_term)'s, if a user's own trainer must add that.
    fn trainers_part(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// Whether it must know the steps that a client took.
    fn counts_steps(&self) -> bool {
        false
    }

    /// What it sends beside the delta, for the consent text and the guard.
    fn form(&self) -> Option<Form> {
        None
    }

    /// Adds the vectors that it sends to a round's `shapes`.
    fn extend(&self, shapes: Shapes, _layout: &Layout) -> Shapes {
        shapes
    }

    /// At a client, what is added to every gradient.
    fn gradient_term(&self, _turn: &Turn) -> Option<GradientTerm> {
        None
    }

    /// At a client, after its training: may change the delta, and add lanes to the update.
    fn report(&self, _local: &LocalTraining, _turn: &Turn, _delta: &mut Flat, update: Update) -> Update {
        update
    }

    /// At the coordinator, what the mean delta is multiplied by.
    fn scale(&self, _totals: &Totals) -> Option<f64> {
        None
    }

    /// At the coordinator, the vector to publish beside the next model, among so many `members`.
    fn companion(&self, _last: &[f32], _totals: &mut Totals, _members: usize) -> Vec<f32> {
        Vec::new()
    }
}

/// What a variant's rules need to know of the rest of the training.
#[derive(Clone, Copy)]
pub struct Averaging {
    /// Whether a robust rule or a bound takes the place of the plain mean.
    pub is_robust: bool,
    /// Whether the user's own `aggregate` hook does.
    pub is_custom: bool,
    pub has_momentum: bool,
    pub has_personal_tensors: bool,
}

impl Averaging {
    /// The rules of the variant of this `name`, which `excludes` these and needs the mean of one round's updates.
    fn check(self, name: &str, plan: &Plan, others: &[(bool, &str)]) -> Verdict {
        excludes("training.algorithm", &format!("is {name}, which"), others)?;
        excludes("training.algorithm", "", &[(self.is_custom, "needs the mean, not `aggregate`")])?;
        plan.buffer_excludes(&[(true, &format!("gives {name} no common starting point"))])
    }
}

/// Federated averaging itself. FedSGD is its case of one step on a full batch.
#[derive(Debug)]
pub struct FedAvg;

impl Variant for FedAvg {}

/// The weighted mean of a figure that each client sent times its weight, if they sent it.
pub fn weighted_mean(totals: &Totals, lane: &str) -> Option<f64> {
    Some(totals.reals(lane).first()? / totals.weight.max(1) as f64)
}
