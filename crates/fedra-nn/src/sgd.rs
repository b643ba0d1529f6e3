//! The optimiser.

use crate::simd::InstructionSet;

/// Smaller weights and velocities become zero. Those of a dead unit would otherwise decay into the
/// subnormal range, where arithmetic is many times slower, and rounding would keep them there.
const NEGLIGIBLE: f32 = 1e-25;

/// Stochastic gradient descent as in `torch.optim.SGD`, without dampening or Nesterov momentum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sgd {
    pub learning_rate: f32,
    /// The share of the previous velocity that is added to the gradient.
    pub momentum: f32,
    /// The share of each parameter, biases included, that is added to its gradient.
    pub weight_decay: f32,
}

impl Sgd {
    /// Whether a step is just a multiple of the gradient.
    pub(crate) fn is_plain(self) -> bool {
        self.momentum == 0.0 && self.weight_decay == 0.0
    }

    /// Takes a step. `velocity` is needed only with momentum.
    pub(crate) fn apply(
        self,
        set: InstructionSet,
        parameters: &mut [f32],
        gradient: &[f32],
        velocity: Option<&mut [f32]>,
    ) {
        let Self { learning_rate, momentum, weight_decay } = self;
        set.vectorise(
            #[inline(always)]
            move || {
                let pairs = parameters.iter_mut().zip(gradient);
                if let Some(velocity) = velocity {
                    for ((parameter, gradient), velocity) in pairs.zip(velocity) {
                        *velocity = flush(momentum * *velocity + (gradient + weight_decay * *parameter));
                        *parameter = flush(*parameter - learning_rate * *velocity);
                    }
                } else {
                    for (parameter, gradient) in pairs {
                        *parameter =
                            flush(*parameter - learning_rate * (gradient + weight_decay * *parameter));
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn flush(value: f32) -> f32 {
    if value.abs() < NEGLIGIBLE { 0.0 } else { value }
}
