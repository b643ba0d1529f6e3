//! The coordinate-wise trimmed mean and median: Yin et al., "Byzantine-Robust Distributed Learning", 2018.

use fedra_core::Real;
use rayon::prelude::*;

/// Coordinates that are sorted side by side, as vectors.
const LANES: usize = 64;
/// Coordinates in one thread's piece of work.
const PIECE: usize = 64 * LANES;

/// For each coordinate, the mean of the `vectors`' values without the `cut` lowest and the `cut` highest.
pub fn of<T: Real + PartialOrd>(vectors: &[&[T]], cut: usize) -> Vec<T> {
    let (network, kept) = (sorting_network(vectors.len()), cut..vectors.len() - cut);
    let mut means = vec![T::default(); vectors[0].len()];
    means.par_chunks_mut(PIECE).enumerate().for_each(|(piece, means)| {
        let mut rows = vec![[T::default(); LANES]; vectors.len()];
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (start, means) in (piece * PIECE..).step_by(LANES).zip(means.chunks_mut(LANES)) {
                    for (row, vector) in rows.iter_mut().zip(vectors) {
                        row[..means.len()].copy_from_slice(&vector[start..][..means.len()]);
                    }
                    sort_columns(&mut rows, &network);
                    let mut sums = [0f64; LANES];
                    for row in &rows[kept.clone()] {
                        sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += value.into());
                    }
                    means
                        .iter_mut()
                        .zip(sums)
                        .for_each(|(mean, sum)| *mean = T::nearest(sum / kept.len() as f64));
                }
            },
        );
    });
    means
}

/// A network makes the same comparisons whatever the values, so it sorts every column at once without a branch.
#[inline(always)]
fn sort_columns<T: Copy + PartialOrd>(rows: &mut [[T; LANES]], network: &[(usize, usize)]) {
    for &(first, second) in network {
        let (before, after) = rows.split_at_mut(second);
        for (low, high) in before[first].iter_mut().zip(&mut after[0]) {
            (*low, *high) =
                (if *high < *low { *high } else { *low }, if *low > *high { *low } else { *high });
        }
    }
}

/// The pairs of Batcher's odd-even merge sort, for any length.
fn sorting_network(len: usize) -> Vec<(usize, usize)> {
    let mut pairs = Vec::new();
    for run in (0..usize::BITS).map(|power| 1usize << power).take_while(|&run| run < len) {
        for gap in (0..=run.ilog2()).rev().map(|power| 1usize << power) {
            let starts = (gap % run..len - gap).step_by(2 * gap);
            let firsts = starts.flat_map(|start| start..(start + gap).min(len - gap));
            pairs.extend(
                firsts
                    .filter(|first| first / (2 * run) == (first + gap) / (2 * run))
                    .map(|it| (it, it + gap)),
            );
        }
    }
    pairs
}
