//! Server optimisers: Reddi et al., "Adaptive Federated Optimization", 2021, and for momentum Hsu
//! et al., "Measuring the Effects of Non-Identical Data Distribution", 2019.

use std::ops::Range;

use fedra_core::{Flat, Layout, Moments, Real, TensorRole, TensorSpec};
use serde::{Deserialize, Serialize};

const BETA_1: f64 = 0.9;
const BETA_2: f64 = 0.99;
/// The paper's τ, which bounds how far a small second moment can magnify a step.
const TAU: f64 = 1e-3;

/// Turns the clients' mean delta into the step that the model takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Optimizer {
    #[default]
    Sgd,
    Momentum,
    Adam,
    Yogi,
    Adagrad,
}

impl Optimizer {
    /// Replaces each parameter's delta by its step. Buffers keep their delta.
    pub(crate) fn rescale(self, layout: &Layout, delta: &mut Flat, rate: f64, moments: &mut Moments) {
        let Moments { first, second, .. } = moments;
        self.rescale_store(layout.narrow(), &mut delta.narrow, rate, &mut first.narrow, &mut second.narrow);
        self.rescale_store(layout.wide(), &mut delta.wide, rate, &mut first.wide, &mut second.wide);
    }

    fn rescale_store<'a, T: Real>(
        self,
        tensors: impl Iterator<Item = (&'a TensorSpec, Range<usize>)>,
        delta: &mut [T],
        rate: f64,
        first: &mut Vec<T>,
        second: &mut Vec<T>,
    ) {
        let parameters =
            tensors.filter(|(spec, _)| spec.role == TensorRole::Parameter).map(|(_, range)| range);
        if self == Optimizer::Sgd {
            for range in parameters.filter(|_| rate != 1.0) {
                delta[range].iter_mut().for_each(|value| *value = T::nearest(rate * (*value).into()));
            }
            return;
        }
        first.resize(delta.len(), T::default());
        second.resize(delta.len(), T::nearest(TAU * TAU));
        for i in parameters.flatten() {
            let (m, v) = self.advance(first[i].into(), second[i].into(), delta[i].into());
            let step = if self == Optimizer::Momentum { m } else { m / (v.sqrt() + TAU) };
            (first[i], second[i], delta[i]) = (T::nearest(m), T::nearest(v), T::nearest(rate * step));
        }
    }

    fn advance(self, m: f64, v: f64, delta: f64) -> (f64, f64) {
        let (mean, square) = (BETA_1 * m + (1.0 - BETA_1) * delta, delta * delta);
        match self {
            Optimizer::Sgd => (delta, v),
            Optimizer::Momentum => (BETA_1 * m + delta, v),
            Optimizer::Adam => (mean, BETA_2 * v + (1.0 - BETA_2) * square),
            Optimizer::Yogi => (mean, v - (1.0 - BETA_2) * square * (v - square).signum()),
            Optimizer::Adagrad => (delta, v + square),
        }
    }
}
