//! 2×2 max pooling followed by a ReLU.

use super::relu;
use crate::simd::InstructionSet;

/// Pixels in a pooling window.
pub const WINDOW: usize = 4;

/// Pools `responses[window][pixel][filter]` into `pooled[window][filter]`, noting which pixel won.
///
/// As in PyTorch, the first of equals wins, and NaN beats any number.
pub fn pool(set: InstructionSet, filters: usize, responses: &[f32], pooled: &mut [f32], winners: &mut [u8]) {
    set.vectorise(
        #[inline(always)]
        || {
            let outputs = pooled.chunks_exact_mut(filters).zip(winners.chunks_exact_mut(filters));
            for (window, (pooled, winners)) in responses.chunks_exact(WINDOW * filters).zip(outputs) {
                pool_window(window, pooled, winners);
            }
        },
    );
}

#[inline(always)]
fn pool_window(window: &[f32], pooled: &mut [f32], winners: &mut [u8]) {
    const BLOCK: usize = 32;
    let (window, _) = window.as_chunks::<BLOCK>();
    let (pooled, winners) = (pooled.as_chunks_mut::<BLOCK>().0, winners.as_chunks_mut::<BLOCK>().0);
    let blocks = pooled.len();
    for (block, (pooled, winners)) in pooled.iter_mut().zip(winners).enumerate() {
        let pixels = [0, 1, 2, 3].map(|pixel| &window[pixel * blocks + block]);
        for filter in 0..BLOCK {
            let (mut best, mut winner) = (pixels[0][filter], 0);
            for (pixel, values) in pixels.iter().enumerate().skip(1) {
                let value = values[filter];
                if (value > best) | value.is_nan() {
                    (best, winner) = (value, pixel as u8);
                }
            }
            (pooled[filter], winners[filter]) = (relu(best), winner);
        }
    }
}
