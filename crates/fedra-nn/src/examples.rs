//! The data that an engine reads.

use crate::buffer::Grid;
use crate::simd::InstructionSet;

/// All the rows, from which each call picks some. Numbers are row-major, and images channels first.
#[derive(Clone, Copy, Debug)]
pub enum Inputs<'a> {
    /// Used as they are.
    Floats(&'a [f32]),
    /// One cell for each feature, however many inputs its categories have.
    Compact {
        /// Row after row: the bits of a number's `f32`, or the input that a category sets to 1.
        cells: &'a [u32],
        /// The input of each feature that is a number.
        places: &'a [Option<u32>],
    },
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

    /// Writes a row's numbers, which must be as many as `target` takes.
    #[inline(always)]
    pub fn copy_row(self, row: u32, target: &mut [f32]) {
        let (start, width) = (row as usize * target.len(), target.len());
        match self {
            Self::Floats(floats) => target.copy_from_slice(&floats[start..][..width]),
            Self::Pixels(pixels) => {
                for (value, &pixel) in target.iter_mut().zip(&pixels[start..][..width]) {
                    *value = brightness(pixel);
                }
            }
            Self::Compact { .. } => {
                target.fill(0.0);
                self.entries(row).for_each(|(input, value)| target[input] = value);
            }
            Self::Sequences { .. } => panic!("only an LSTM takes sequences"),
        }
    }

    /// The inputs of a compact row that may not be zero, with their values.
    #[inline(always)]
    pub(crate) fn entries(self, row: u32) -> impl Iterator<Item = (usize, f32)> {
        let Self::Compact { cells, places } = self else { panic!("only compact rows have entries") };
        cells[row as usize * places.len()..].iter().zip(places).map(|(&cell, place)| match place {
            Some(input) => (*input as usize, f32::from_bits(cell)),
            None => (cell as usize, 1.0),
        })
    }

    /// Whether so few of a row's inputs are set that visiting only those is faster.
    pub(crate) fn is_sparse(self, width: usize) -> bool {
        matches!(self, Self::Compact { places, .. } if width > 128.max(8 * places.len()))
    }

    pub(crate) fn copy_rows(self, set: InstructionSet, rows: &[u32], chunk: &mut Grid) {
        set.vectorise(
            #[inline(always)]
            || {
                for (example, &row) in rows.iter().enumerate() {
                    self.copy_row(row, chunk.row_mut(example));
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
