//! From a client's training to the lanes that it sends: the algorithm's part, then the codec's.

use fedra_privacy::SecretRng;

use super::{Learner, Turn};
use crate::algorithm::{Algorithm, Rule, fedavg, fednova, scaffold};
use crate::form::Form;
use crate::message::{Purpose, Rejection, Task};
use crate::metrics::{self, EFFORT, SQUARED_NORM};
use crate::model::{Flat, Model, Tensor};
use crate::stage::{Codec, Encoded};
use crate::update::{CONTROL, Update, Values};

/// A client's whole contribution to a round without privacy.
pub(super) fn contribute(
    (task, turn): (&Task, &Turn),
    model: &Model,
    learner: &mut dyn Learner,
    residual: Option<Vec<f32>>,
    rounding: &mut SecretRng,
) -> Result<Encoded, Rejection> {
    let local = &turn.plan.local;
    if local.algorithm != Algorithm::Scaffold {
        return encode((task, turn), model, learner.train(model, turn)?, residual, rounding);
    }
    let own = turn.state.borrow().get(CONTROL).and_then(|own| own.values().map(<[f32]>::to_vec));
    let mut own = own.unwrap_or_default();
    let correction = scaffold::correction(&model.control, &own, model.layout().narrow_len());
    let (delta, update) = learner.train(model, &Turn { correction: Some(&correction), ..*turn })?;
    let steps = fedavg::steps(local, update.examples.max(0) as usize);
    let mut change = vec![0.0; correction.len()];
    if steps > 0 {
        let distance = steps as f64 * local.learning_rate_in(task.round);
        change = scaffold::client_step(&model.control, &mut own, &delta.narrow, distance);
        turn.state.borrow_mut().insert(CONTROL.into(), Tensor::new(&[own.len()], &own));
    }
    let mut encoded = encode((task, turn), model, (delta, update), residual, rounding)?;
    if task.purpose == Purpose::Train {
        let doubles =
            turn.plan.secure.map(|_| Values::Doubles(change.iter().map(|&value| value.into()).collect()));
        encoded.update = encoded.update.with(CONTROL, doubles.unwrap_or(Values::Floats(change)));
    }
    Ok(encoded)
}

/// Compresses a delta, or readies it for masking, as far as the job has either.
pub(super) fn encode(
    (task, Turn { plan, .. }): (&Task, &Turn),
    model: &Model,
    (mut delta, mut update): (Flat, Update),
    residual: Option<Vec<f32>>,
    rounding: &mut SecretRng,
) -> Result<Encoded, Rejection> {
    let examples = update.examples.max(0) as u64;
    let weight = plan.aggregation.weight(examples);
    if plan.local.algorithm == Algorithm::FedNova {
        let effort = fednova::normalise(&plan.local, examples as usize, &mut delta);
        update = metrics::attach_sum(update, EFFORT, &[], vec![weight as f64 * effort]);
    }
    // Drift compares this with the norm of the mean, which noise, compression or a bound would distort.
    let is_plain_mean = plan.aggregation.rule == Rule::Mean
        && plan.aggregation.max_norm.is_none()
        && plan.fleet.buffer.is_none();
    if is_plain_mean
        && plan.privacy.is_none()
        && !plan.compression.shrinks_uploads()
        && delta.fits(model.layout())
    {
        // A delta that is not finite is refused by its tensor's name, which says more than this figure would.
        let square = Some(model.layout().squared_distance(&delta, None)).filter(|square| *square < 1e40);
        update = metrics::attach_sum(update, SQUARED_NORM, &[], vec![weight as f64 * square.unwrap_or(0.0)]);
    }
    let Some(codec) = Codec::new(plan, model.blueprint(), task) else {
        return Ok(update.with_delta(delta).into());
    };
    // Once a delta is encoded or masked, nobody can tell a NaN in it, or which tensor held it.
    let mut update = Form::for_training(model.blueprint()).check(update.with_delta(delta))?.into_update();
    Ok(codec.encode(update.take_delta(), update, weight, residual, rounding))
}
