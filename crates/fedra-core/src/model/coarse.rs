//! A model rounded to a few bits for download. The coordinator keeps the exact one.

use std::ops::Range;
use std::sync::Arc;

use super::layout::{Layout, TensorRole};
use super::{Blueprint, Flat, Model, ModelError};
use crate::numbers::Packed;

/// Values that share a lowest value and a step.
const BLOCK: usize = 256;
/// Smaller tensors, such as biases, are few bytes and go as they are.
const SMALLEST_ROUNDED: usize = 1024;

/// The narrow store of a rounded model, as it travels.
#[derive(Clone, Debug, PartialEq)]
pub struct Coarse {
    /// Tensor by tensor: its values, or for each of its blocks the lowest value and the step.
    pub floats: Vec<f32>,
    pub levels: Packed,
}

impl Coarse {
    /// The number of floats and of levels.
    pub fn lens(layout: &Layout) -> (usize, usize) {
        tensors(layout).fold((0, 0), |(floats, levels), (is_rounded, range)| match is_rounded {
            true => (floats + 2 * range.len().div_ceil(BLOCK), levels + range.len()),
            false => (floats + range.len(), levels),
        })
    }

    pub fn into_model(self, blueprint: Arc<Blueprint>, wide: Vec<f64>) -> Result<Model, ModelError> {
        let mut narrow = Vec::with_capacity(blueprint.layout.narrow_len());
        {
            let (mut floats, mut levels) = (self.floats.iter().copied(), self.levels.values());
            for (is_rounded, range) in tensors(&blueprint.layout) {
                while is_rounded && narrow.len() < range.end {
                    let (lowest, step) =
                        floats.next().zip(floats.next()).expect("the lengths follow the layout");
                    let block = levels.by_ref().take(BLOCK.min(range.end - narrow.len()));
                    narrow.extend(block.map(|level| lowest + step * level as f32));
                }
                narrow.extend(floats.by_ref().take(range.end - narrow.len()));
            }
        }
        Ok(Model { coarse: Some(self), ..Model::new(blueprint, Flat { narrow, wide })? })
    }
}

impl Model {
    /// This model as clients get it under `download_bits`.
    pub fn for_download(self: &Arc<Model>, bits: Option<u8>) -> Arc<Model> {
        let Some(bits) = bits else { return self.clone() };
        let (mut floats, mut levels, top) = (Vec::new(), Vec::new(), ((1u32 << bits) - 1) as f32);
        for (is_rounded, range) in tensors(self.layout()) {
            let values = &self.values.narrow[range];
            if !is_rounded {
                floats.extend(values);
                continue;
            }
            for block in values.chunks(BLOCK) {
                let (lowest, highest) =
                    block.iter().fold((f32::MAX, f32::MIN), |(low, high), &x| (low.min(x), high.max(x)));
                let step = (highest - lowest) / top;
                floats.extend([lowest, step]);
                levels.extend(block.iter().map(|value| ((value - lowest) / step + 0.5).min(top) as u32));
            }
        }
        let coarse = Coarse { floats, levels: Packed::new(bits, &levels) };
        // Values so far apart that their step overflows go as they are.
        coarse
            .into_model(self.blueprint.clone(), self.values.wide.clone())
            .map_or_else(|_| self.clone(), Arc::new)
    }
}

/// Each narrow tensor's range, and whether it is rounded.
fn tensors(layout: &Layout) -> impl Iterator<Item = (bool, Range<usize>)> {
    layout
        .narrow()
        .map(|(spec, range)| (spec.role == TensorRole::Parameter && range.len() >= SMALLEST_ROUNDED, range))
}
