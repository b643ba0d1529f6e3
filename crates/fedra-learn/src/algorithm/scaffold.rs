//! SCAFFOLD: Karimireddy et al., "Stochastic Controlled Averaging for Federated Learning", 2020, option II.
//!
//! The control c estimates the gradient of all clients, and cᵢ that of one. Adding c − cᵢ to every step
//! steers a client as the whole federation would go. The coordinator publishes c beside the model, and a client
//! keeps cᵢ in its state. An empty control is zero.

use fedra_core::rules::Verdict;
use fedra_core::{
    Flat, Form, Layout, Plan, Purpose, Role, Shape, Shapes, Tensor, Totals, Turn, Update, Values, Weighting,
};

use super::{Averaging, Variant};
use crate::local::{GradientTerm, LocalTraining};

/// Names both the lane with the change of cᵢ, and cᵢ in the client's state.
const CONTROL: &str = "control";

#[derive(Debug)]
pub struct Scaffold;

impl Variant for Scaffold {
    fn check(&self, plan: &Plan, averaging: Averaging) -> Verdict {
        let is_compressed = plan.compression.shrinks_uploads() || plan.compression.download_bits.is_some();
        let is_weighted = plan.weighing.weighting != Weighting::Uniform;
        let others = [
            (
                plan.privacy.is_some(),
                "sends a control beside each delta, which the privacy account does not cover",
            ),
            (is_compressed, "sends controls that must arrive exactly, so it takes no compression"),
            (averaging.is_robust, "averages controls, which a robust rule or bound would not guard"),
            (
                averaging.has_momentum,
                "reads a client's mean gradient off its delta, which `momentum` distorts",
            ),
            (is_weighted, "keeps a plain mean of controls, so `weighting` must be uniform"),
            (
                averaging.has_personal_tensors,
                "steers every tensor the federation's way, so none can be personal",
            ),
        ];
        averaging.check("scaffold", plan, &others)
    }

    fn keeps_client_state(&self) -> bool {
        true
    }

    fn trainers_part(&self) -> Option<(&'static str, &'static str)> {
        Some(("scaffold", "correction of every gradient"))
    }

    fn counts_steps(&self) -> bool {
        true
    }

    fn form(&self) -> Option<Form> {
        let form = Form::new(Purpose::Train, "With each change");
        Some(form.with(Role::Delta, &[CONTROL], "how its mean gradient has moved"))
    }

    fn extend(&self, shapes: Shapes, layout: &Layout) -> Shapes {
        shapes.with(CONTROL, Shape::Floats(layout.narrow_len()))
    }

    fn gradient_term(&self, turn: &Turn) -> Option<GradientTerm> {
        let (control, own) = (&turn.model.companion, own_control(turn));
        let offset = (0..turn.model.layout().narrow_len()).map(|index| at(control, index) - at(&own, index));
        Some(GradientTerm { decay: 0.0, offset: offset.collect() })
    }

    /// Moves cᵢ to the client's mean gradient over the round, and sends the change.
    fn report(&self, local: &LocalTraining, turn: &Turn, delta: &mut Flat, update: Update) -> Update {
        let steps = local.steps(update.examples.max(0) as usize);
        if steps == 0 {
            return update.with(CONTROL, Values::Floats(vec![0.0; delta.narrow.len()]));
        }
        let (distance, own) = (steps as f64 * local.learning_rate_in(turn.task.round), own_control(turn));
        let change = |(index, delta): (usize, &f32)| {
            -at(&turn.model.companion, index) - (f64::from(*delta) / distance) as f32
        };
        let change: Vec<f32> = delta.narrow.iter().enumerate().map(change).collect();
        let own: Vec<f32> =
            change.iter().enumerate().map(|(index, change)| at(&own, index) + change).collect();
        turn.state.borrow_mut().insert(CONTROL.into(), Tensor::new(&[own.len()], &own));
        update.with(CONTROL, Values::Floats(change))
    }

    /// c stays the mean of every member's cᵢ, though only some of them reported.
    fn companion(&self, control: &[f32], totals: &mut Totals, members: usize) -> Vec<f32> {
        let Some(Values::Floats(mean_change)) = totals.take(CONTROL) else { return control.to_vec() };
        let share = totals.weight as f32 / members.max(1) as f32;
        mean_change.iter().enumerate().map(|(index, change)| at(control, index) + share * change).collect()
    }
}

fn own_control(turn: &Turn) -> Vec<f32> {
    turn.state.borrow().get(CONTROL).and_then(|own| own.values().map(<[f32]>::to_vec)).unwrap_or_default()
}

fn at(control: &[f32], index: usize) -> f32 {
    control.get(index).copied().unwrap_or(0.0)
}
