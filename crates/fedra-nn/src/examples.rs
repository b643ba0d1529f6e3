//! The data that an engine reads.

use crate::buffer::Chunk;
use crate::simd::InstructionSet;

/// A row-major matrix of all the rows, from which each call picks some. Images are channels first.
#[derive(Clone, Copy, Debug)]
pub enum Inputs<'a> {
    /// Used as they are.
    Floats(&'a [f32]),
    /// Divided by 255.
    Pixels(&'a [u8]),
}

/// Inputs with their targets.
#[derive(Clone, Copy, Debug)]
pub struct Examples<'a> {
    /// The features of every row.
    pub inputs: Inputs<'a>,
    /// The class index or value of every row.
    pub targets: &'a [f32],
    /// A factor on each class's loss. The mean is still over rows, and regression ignores these.
    pub class_weights: Option<&'a [f32]>,
}

impl Inputs<'_> {
    pub(crate) fn copy_rows(self, set: InstructionSet, rows: &[u32], chunk: &mut Chunk) {
        let width = chunk.width;
        set.vectorise(
            #[inline(always)]
            || {
                for (example, &row) in rows.iter().enumerate() {
                    let (start, target) = (row as usize * width, chunk.row_mut(example));
                    match self {
                        Self::Floats(floats) => target.copy_from_slice(&floats[start..][..width]),
                        Self::Pixels(pixels) => {
                            for (value, &pixel) in target.iter_mut().zip(&pixels[start..][..width]) {
                                *value = brightness(pixel);
                            }
                        }
                    }
                }
            },
        );
    }
}

/// Exactly `pixel / 255.0`, without a slow division: 1/255 is 0x010101 × (2⁻²⁴ + 2⁻⁴⁸ + …).
#[inline(always)]
fn brightness(pixel: u8) -> f32 {
    const STEP: f32 = 1.0 / (1 << 24) as f32;
    let truncated = f32::from(pixel) * (0x01_0101 as f32 * STEP);
    truncated + truncated * STEP
}
