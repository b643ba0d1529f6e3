//! Krum and Multi-Krum: Blanchard et al., "Machine Learning with Adversaries", 2017.

use fedra_core::{Flat, Real, squared_distance};
use rayon::prelude::*;

/// Values of each delta that are compared at a time, so that all deltas' pieces stay in the cache.
const BLOCK: usize = 1024;
/// The parts that threads take. Their number is fixed, so that the sums do not depend on the threads.
const PARTS: usize = 8;

/// The deltas in order of their score: the summed squared distance to their n − `byzantine` − 2 nearest others.
pub fn rank(deltas: &[Flat], byzantine: usize) -> Vec<usize> {
    let count = deltas.len();
    let narrow =
        distances(&deltas.iter().map(|delta| &delta.narrow[..]).collect::<Vec<_>>(), squared_distance);
    let wide = distances(&deltas.iter().map(|delta| &delta.wide[..]).collect::<Vec<_>>(), |one, other| {
        one.iter().zip(other).map(|(one, other)| (one - other).powi(2)).sum()
    });
    let score = |own: usize| {
        let others =
            (0..count).filter(|&other| other != own).map(|other| pair(own.max(other), own.min(other)));
        let mut distances: Vec<f64> = others.map(|pair| narrow[pair] + wide[pair]).collect();
        distances.sort_by(f64::total_cmp);
        distances.iter().take(count.saturating_sub(byzantine + 2).max(1)).sum::<f64>()
    };
    let (scores, mut order): (Vec<f64>, Vec<usize>) = (0..count).map(|own| (score(own), own)).unzip();
    order.sort_by(|&one, &other| scores[one].total_cmp(&scores[other]));
    order
}

fn pair(later: usize, earlier: usize) -> usize {
    later * later.saturating_sub(1) / 2 + earlier
}

fn distances<T: Real>(vectors: &[&[T]], distance: impl Fn(&[T], &[T]) -> f64 + Sync) -> Vec<f64> {
    let (len, pairs) = (vectors[0].len(), pair(vectors.len(), 0));
    let part_len = len.div_ceil(PARTS).next_multiple_of(BLOCK).max(BLOCK);
    let parts = (0..len).into_par_iter().step_by(part_len).map(|part| {
        let mut sums = vec![0.0; pairs];
        for start in (part..len.min(part + part_len)).step_by(BLOCK) {
            let block = |vector: usize| &vectors[vector][start..len.min(start + BLOCK)];
            for (later, earlier) in
                (0..vectors.len()).flat_map(|later| (0..later).map(move |earlier| (later, earlier)))
            {
                sums[pair(later, earlier)] += distance(block(later), block(earlier));
            }
        }
        sums
    });
    let parts: Vec<Vec<f64>> = parts.collect();
    (0..pairs).map(|pair| parts.iter().map(|sums| sums[pair]).sum()).collect()
}
