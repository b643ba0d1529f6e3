//! What the coordinator does with each delta on its own, where a job needs more of them than their sum.

use std::sync::Arc;

use fedra_privacy::clipping;

use crate::model::{Blueprint, Flat};

/// A delta's direction, in a few numbers.
pub type Signature = Vec<f32>;

const SIGNATURE_LEN: usize = 64;

pub struct Decoding {
    pub blueprint: Arc<Blueprint>,

    /// Longer deltas are scaled down to this.
    pub max_norm: Option<f64>,
    /// Whether deltas are kept apart, and not summed.
    pub keeps: bool,
    /// Whether each delta's signature is noted.
    pub signs: bool,
}

impl Decoding {
    /// Scales `delta` down to the bound, if it is longer.
    pub(crate) fn bound(&self, mut delta: Flat) -> Flat {
        if let Some(bound) = self.max_norm {
            let floats = || {
                self.blueprint.layout.wide().filter(|(spec, _)| spec.dtype.is_float()).flat_map(|(_, at)| at)
            };
            let wide: f64 = floats().map(|index| delta.wide[index].powi(2)).sum();
            let factor = (bound / (clipping::norm(&delta.narrow).powi(2) + wide).sqrt()).min(1.0);
            delta.narrow.iter_mut().for_each(|value| *value *= factor as f32);
            floats().for_each(|index| delta.wide[index] *= factor);
        }
        delta
    }

    /// Adds up the values into a few sums, with signs that look random, which roughly keeps the angles between deltas.
    pub(crate) fn sign(&self, delta: &Flat) -> Option<Signature> {
        let mut sums = self.signs.then(|| vec![0f32; SIGNATURE_LEN])?;
        for (chunk, index) in delta.narrow.chunks(SIGNATURE_LEN).zip(1u64..) {
            let signs = (index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 17).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            for ((sum, value), bit) in sums.iter_mut().zip(chunk).zip(0..) {
                *sum += if signs.rotate_left(index as u32) >> bit & 1 == 1 { *value } else { -value };
            }
        }
        let norm = (clipping::norm(&sums) as f32).max(f32::MIN_POSITIVE);
        Some(sums.into_iter().map(|sum| sum / norm).collect())
    }
}
