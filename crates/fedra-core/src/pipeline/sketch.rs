//! Random rotation and subsampling: Konečný et al., "Federated Learning: Strategies for Improving
//! Communication Efficiency", 2016. Both are linear, and the same for every client of a round.

use rand::{Rng, RngExt, SeedableRng};

use crate::seed::Stream;

/// One round's rotation and choice of `kept` out of `len` values.
#[derive(Clone, Debug)]
pub struct Sketch {
    pub len: usize,
    pub kept: usize,
    pub rotates: bool,
    pub seed: [u8; 32],
}

impl Sketch {
    pub fn apply(&self, mut values: Vec<f32>) -> Vec<f32> {
        if self.rotates {
            for pass in 0..4 {
                if pass == 2 {
                    values =
                        values.iter().step_by(2).chain(values.iter().skip(1).step_by(2)).copied().collect();
                }
                let window = window(&mut values, pass);
                flip_signs(window, self.stream(pass));
                hadamard(window);
            }
        }
        if self.kept == self.len { values } else { self.chosen().map(|index| values[index]).collect() }
    }

    /// Puts the kept values back among zeros, and undoes the rotation.
    pub fn restore(&self, kept: Vec<f32>) -> Vec<f32> {
        let mut values = kept;
        if self.kept < self.len {
            let kept = std::mem::replace(&mut values, vec![0.0; self.len]);
            self.chosen().zip(kept).for_each(|(index, value)| values[index] = value);
        }
        for pass in (0..4).rev().filter(|_| self.rotates) {
            let window = window(&mut values, pass);
            hadamard(window);
            flip_signs(window, self.stream(pass));
            if pass == 2 {
                let evens = self.len.div_ceil(2);
                values = (0..self.len).map(|index| values[index / 2 + index % 2 * evens]).collect();
            }
        }
        values
    }

    /// Evenly spread indices from a random start, so that each has the same chance.
    fn chosen(&self) -> impl Iterator<Item = usize> {
        let start = self.stream(4).random_range(0..self.len as u64);
        (0..self.kept as u128)
            .map(move |index| ((index * self.len as u128 + u128::from(start)) / self.kept as u128) as usize)
    }

    fn stream(&self, part: u8) -> Stream {
        Stream::from_seed(fedra_privacy::Digest::of([&self.seed[..], &[part]]).0)
    }
}

/// The transform needs a power of two. Rather than pad, passes take the longest such window from
/// either end in turn; between the pairs the vector is riffled, so that every value reaches every other.
fn window(values: &mut [f32], pass: u8) -> &mut [f32] {
    let len = 1 << values.len().ilog2();
    let start = if pass.is_multiple_of(2) { 0 } else { values.len() - len };
    &mut values[start..start + len]
}

fn flip_signs(values: &mut [f32], mut stream: Stream) {
    for chunk in values.chunks_mut(32) {
        let signs = stream.next_u32();
        chunk
            .iter_mut()
            .zip(0..32)
            .for_each(|(value, bit)| *value = f32::from_bits(value.to_bits() ^ (signs >> bit << 31)));
    }
}

/// The orthonormal Walsh-Hadamard transform, which is its own inverse. The length is at least eight.
fn hadamard(values: &mut [f32]) {
    let scale = (values.len() as f32).sqrt().recip();
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            // The three narrowest stages are done on eight values at once, since they fill no vector.
            for eight in values.as_chunks_mut::<8>().0 {
                let stage = |x: [f32; 8], bit: usize| {
                    std::array::from_fn(|i| if i & bit == 0 { x[i] + x[i ^ bit] } else { x[i ^ bit] - x[i] })
                };
                *eight = stage(stage(stage(eight.map(|value| value * scale), 1), 2), 4);
            }
            for stage in 3..values.len().ilog2() {
                for pair in values.chunks_exact_mut(2 << stage) {
                    let (low, high) = pair.split_at_mut(1 << stage);
                    for (low, high) in low.as_chunks_mut::<8>().0.iter_mut().zip(high.as_chunks_mut::<8>().0)
                    {
                        (*low, *high) = (
                            std::array::from_fn(|i| low[i] + high[i]),
                            std::array::from_fn(|i| low[i] - high[i]),
                        );
                    }
                }
            }
        },
    );
}
