//! FedNova: Wang et al., "Tackling the Objective Inconsistency Problem in Heterogeneous Federated
//! Optimization", 2020.
//!
//! A client that takes more steps would pull the mean further its own way. So each divides its delta by its
//! steps, and the coordinator multiplies the mean by the mean number of steps.

use fedra_core::rules::Verdict;
use fedra_core::{Flat, Form, Plan, Purpose, Role, Totals, Turn, Update, Values};

use super::{Averaging, Variant, weighted_mean};
use crate::local::LocalTraining;

/// The client's weight times the paper's ‖a‖₁: its steps, each counted as often as momentum applies it.
const EFFORT: &str = "sum//@effort";

#[derive(Debug)]
pub struct FedNova;

impl Variant for FedNova {
    fn check(&self, plan: &Plan, averaging: Averaging) -> Verdict {
        let others = [
            (
                plan.client_privacy().is_some(),
                "sends each client's number of steps, which client-level privacy must hide",
            ),
            (
                averaging.is_robust,
                "trusts each client's number of steps, which defeats a robust rule or bound",
            ),
        ];
        averaging.check("fednova", plan, &others)
    }

    fn trainers_part(&self) -> Option<(&'static str, &'static str)> {
        Some(("fednova", "count of steps"))
    }

    fn counts_steps(&self) -> bool {
        true
    }

    fn form(&self) -> Option<Form> {
        Some(Form::new(Purpose::Train, "With each change").with(
            Role::Delta,
            &[EFFORT],
            "its number of steps",
        ))
    }

    fn report(&self, local: &LocalTraining, turn: &Turn, delta: &mut Flat, update: Update) -> Update {
        let examples = update.examples.max(0) as u64;
        let (steps, momentum) = (local.steps(examples as usize).max(1) as f64, local.momentum);
        let effort = (steps - momentum * (1.0 - momentum.powf(steps)) / (1.0 - momentum)) / (1.0 - momentum);
        delta.scale(effort.recip());
        update.with(EFFORT, Values::Reals(vec![turn.plan.weighing.weight(examples) as f64 * effort]))
    }

    fn scale(&self, totals: &Totals) -> Option<f64> {
        Some(weighted_mean(totals, EFFORT).unwrap_or(0.0))
    }
}
