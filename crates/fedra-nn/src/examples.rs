//! The data that an engine reads.

use crate::buffer::Grid;
use crate::simd::InstructionSet;

/// All the rows, from which each call picks some. Numbers are row-major, and images channels first.
#[derive(Clone, Copy, Debug)]
pub enum Inputs<'a> {
    /// Used as they are.
    Floats(&'a [f32]),
    /// Divided by 255.
    Pixels(&'a [u8]),
    /// For an LSTM, which reads each symbol of a row but the last, and predicts the one after it.
    Sequences {
        /// Every row's symbols. A row's last is also the next row's first.
        symbols: &'a [u8],
        /// Row `i` is `symbols[bounds[i]..=bounds[i + 1]]`.
        bounds: &'a [u32],
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Examples<'a> {
    pub inputs: Inputs<'a>,
    /// The class index or value of every row. Sequences hold their own targets.
    pub targets: &'a [f32],
    /// A factor on each class's loss. The mean is still over rows, and regression and LSTMs ignore these.
    pub class_weights: Option<&'a [f32]>,
}

impl<'a> Inputs<'a> {
    /// The symbols of these rows.
    ///
    /// # Panics
    ///
    /// Unless the inputs are sequences.
    pub fn sequences(self, rows: &[u32]) -> Vec<&'a [u8]> {
        let Self::Sequences { symbols, bounds } = self else { panic!("an LSTM takes sequences") };
        let bound = |row: u32| bounds[row as usize] as usize;
        rows.iter().map(|&row| &symbols[bound(row)..=bound(row + 1)]).collect()
    }

    pub(crate) fn copy_rows(self, set: InstructionSet, rows: &[u32], chunk: &mut Grid) {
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
                        Self::Sequences { .. } => panic!("only an LSTM takes sequences"),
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
