//! The weighted sum of large vectors, in fixed point, folded by many threads at once.
//!
//! Each weighted value is rounded to a multiple of 2⁻³² and added as an integer, so the total
//! depends on neither the order of the updates nor the thread that folded each.

use parking_lot::Mutex;
use rayon::prelude::*;

use crate::numbers::Real;

/// The largest magnitude in a delta. With the largest weight, 2²⁴ updates still fit an `i128`.
pub const MAX_DELTA: f64 = (1u64 << 36) as f64;

const STEPS_PER_UNIT: f64 = (1u64 << 32) as f64;
/// Adding this leaves the nearest integer in the low bits, for magnitudes under [`FAST_LIMIT`].
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
const FAST_LIMIT: f64 = (1u64 << 51) as f64;
/// Values under one lock.
const BLOCK: usize = 1 << 14;
/// Up to this length each thread has a sum of its own, which then stays in its cache.
const REPLICATED_UP_TO: usize = 1 << 19;

/// A running weighted sum of vectors of one length.
pub struct FixedSum {
    len: usize,
    replicas: Vec<Vec<Mutex<Block>>>,
}

#[derive(Default)]
struct Block {
    low: Vec<i64>,
    /// Bounds every magnitude in `low`.
    bound: u64,
    /// Empty until an update, or the running total, outgrows `low`.
    high: Vec<i128>,
}

impl FixedSum {
    pub fn new(len: usize) -> FixedSum {
        let replicas = if len <= REPLICATED_UP_TO { rayon::current_num_threads() } else { 1 };
        // Were a large sum allocated by whichever thread folds first, each would come to hoard one.
        let low =
            |start: usize| if len <= REPLICATED_UP_TO { Vec::new() } else { vec![0; BLOCK.min(len - start)] };
        let blocks = || {
            (0..len)
                .step_by(BLOCK)
                .map(|start| Mutex::new(Block { low: low(start), ..Block::default() }))
                .collect()
        };
        FixedSum { len, replicas: (0..replicas).map(|_| blocks()).collect() }
    }

    /// Adds `weight × values`, where no magnitude exceeds `peak`.
    pub fn add<T: Real>(&self, values: &[T], weight: u64, peak: f64) {
        let thread = rayon::current_thread_index().unwrap_or(0);
        let blocks = &self.replicas[thread % self.replicas.len()];
        for (block, values) in blocks.iter().zip(values.chunks(BLOCK)) {
            block.lock().add(values, weight as f64 * STEPS_PER_UNIT, peak);
        }
    }

    /// Appends the sum to `bytes`: for each block its bound, its two lengths and its integers.
    pub fn export(self, bytes: &mut Vec<u8>) {
        for index in 0..self.len.div_ceil(BLOCK) {
            let Block { low, bound, high } = self.take_block(index);
            bytes.extend(bytemuck::bytes_of(&[bound, low.len() as u64, high.len() as u64]));
            bytes.extend_from_slice(bytemuck::cast_slice(&low));
            bytes.extend_from_slice(bytemuck::cast_slice(&high));
        }
    }

    /// Adds a sum of the same length from the start of `bytes`, and moves past it.
    pub fn import(&self, bytes: &mut &[u8]) -> Option<()> {
        for block in &self.replicas[0] {
            let [bound, low, high]: [u64; 3] = bytemuck::pod_read_unaligned(bytes.split_off(..24)?);
            let low = bytemuck::pod_collect_to_vec(bytes.split_off(..8 * low as usize)?);
            let high = bytemuck::pod_collect_to_vec(bytes.split_off(..16 * high as usize)?);
            let mut block = block.lock();
            *block = std::mem::take(&mut *block).merge(Block { low, bound, high });
        }
        Some(())
    }

    fn take_block(&self, index: usize) -> Block {
        let blocks = self.replicas.iter().map(|blocks| std::mem::take(&mut *blocks[index].lock()));
        blocks.reduce(Block::merge).unwrap_or_default()
    }

    pub fn mean<T: Real>(self, weight: u64) -> Vec<T> {
        let divisor = weight as f64 * STEPS_PER_UNIT;
        let mut mean = vec![T::default(); self.len];
        mean.par_chunks_mut(BLOCK).enumerate().for_each(|(index, mean)| {
            let mut total = self.take_block(index);
            if total.high.is_empty() {
                mean.iter_mut()
                    .zip(total.low)
                    .for_each(|(mean, sum)| *mean = T::nearest(sum as f64 / divisor));
            } else {
                total.carry(mean.len());
                mean.iter_mut()
                    .zip(total.high)
                    .for_each(|(mean, sum)| *mean = T::nearest(sum as f64 / divisor));
            }
        });
        mean
    }
}

impl Block {
    fn add<T: Real>(&mut self, values: &[T], scale: f64, peak: f64) {
        let reach = peak * scale + 1.0;
        if reach >= FAST_LIMIT {
            self.high.resize(values.len(), 0);
            for (sum, &value) in self.high.iter_mut().zip(values) {
                *sum = sum.wrapping_add((value.into() * scale).round_ties_even() as i128);
            }
            return;
        }
        self.make_room(reach as u64, values.len());
        let low = &mut self.low[..];
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (sum, &value) in low.iter_mut().zip(values) {
                    let rounded = (value.into() * scale + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
                    *sum = sum.wrapping_add(rounded as i64);
                }
            },
        );
    }

    /// Ensures that adding magnitudes up to `reach` to `low` cannot overflow.
    fn make_room(&mut self, reach: u64, len: usize) {
        self.low.resize(len, 0);
        if self.bound + reach > i64::MAX as u64 {
            self.carry(len);
        }
        self.bound += reach;
    }

    fn carry(&mut self, len: usize) {
        self.high.resize(len, 0);
        for (high, low) in self.high.iter_mut().zip(&mut self.low) {
            *high = high.wrapping_add(std::mem::take(low).into());
        }
        self.bound = 0;
    }

    fn merge(mut self, other: Block) -> Block {
        if !other.low.is_empty() {
            self.make_room(other.bound, other.low.len());
            self.low.iter_mut().zip(other.low).for_each(|(sum, more)| *sum = sum.wrapping_add(more));
        }
        if !other.high.is_empty() {
            self.high.resize(other.high.len(), 0);
            self.high.iter_mut().zip(other.high).for_each(|(sum, more)| *sum = sum.wrapping_add(more));
        }
        self
    }
}
