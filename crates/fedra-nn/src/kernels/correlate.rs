//! A convolution's forward product, read straight from a padded, channels-last image.

use crate::network::FILTER_SIDE;
use crate::simd::{InstructionSet, Kernel, Lanes};

/// Vectors of filters that are computed together.
const GROUP_VECTORS: usize = 2;

pub fn group_size(set: InstructionSet) -> usize {
    GROUP_VECTORS * set.lanes()
}

/// `responses[patch][filter] = bias[filter] + weights[filter] · image[patch]`
pub struct Correlate<'a> {
    pub image: &'a [f32],
    /// The distance between the image's lines.
    pub line_stride: usize,
    /// Values in one line of a patch.
    pub run: usize,
    /// Where each patch begins in the image.
    pub patches: &'a [usize],
    /// Ordered by group of filters, patch line, position in the line, and filter within the group.
    pub weights: &'a [f32],
    pub bias: &'a [f32],
    pub responses: &'a mut [f32],
}

impl Kernel for Correlate<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes>(mut self, lanes: L) {
        // AVX-512 has registers for larger tiles. Patches come in fours, so pairs finish the rest.
        let done = if const { L::COUNT == 16 } {
            self.tiles::<L, 8>(lanes, 0)
        } else {
            self.tiles::<L, 6>(lanes, 0)
        };
        self.tiles::<L, 2>(lanes, done);
    }
}

impl Correlate<'_> {
    /// Computes whole tiles of `P` patches from patch `from` on, and returns where it stopped.
    #[inline(always)]
    fn tiles<L: Lanes, const P: usize>(&mut self, lanes: L, from: usize) -> usize {
        let (filters, group_size) = (self.bias.len(), GROUP_VECTORS * L::COUNT);
        let (tiles, _) = self.patches[from..].as_chunks::<P>();
        for (group, weights) in self.weights.chunks_exact(FILTER_SIDE * self.run * group_size).enumerate() {
            let bias = *lanes.vectors::<GROUP_VECTORS>(self.bias, group * group_size);
            let weights: &[[L::Vector; GROUP_VECTORS]] = pulp::bytemuck::cast_slice(weights);
            for (tile, patches) in tiles.iter().enumerate() {
                let mut sums = [bias; P];
                for line in 0..FILTER_SIDE {
                    let image = &self.image[line * self.line_stride..];
                    add_line(lanes, &mut sums, &weights[line * self.run..][..self.run], image, patches);
                }
                for (patch, sums) in (from + tile * P..).zip(sums) {
                    *lanes.vectors_mut(self.responses, patch * filters + group * group_size) = sums;
                }
            }
        }
        from + tiles.len() * P
    }
}

#[inline(always)]
fn add_line<L: Lanes, const P: usize>(
    lanes: L,
    sums: &mut [[L::Vector; GROUP_VECTORS]; P],
    weights: &[[L::Vector; GROUP_VECTORS]],
    image: &[f32],
    patches: &[usize; P],
) {
    let mut lines = [&image[..weights.len()]; P];
    for (line, &start) in lines.iter_mut().zip(patches) {
        *line = &image[start..][..weights.len()];
    }
    for (position, weights) in weights.iter().enumerate() {
        for patch in 0..P {
            let value = lanes.splat(lines[patch][position]);
            for i in 0..GROUP_VECTORS {
                sums[patch][i] = lanes.mul_add(value, weights[i], sums[patch][i]);
            }
        }
    }
}
