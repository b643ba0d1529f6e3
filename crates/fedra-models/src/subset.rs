//! Rows as a model takes them.

use fedra_data::{Compact, Encoded, Series};
use fedra_nn::{Inputs, Objective};

/// Some rows of a matrix of examples.
#[derive(Clone, Copy)]
pub struct Subset<'a> {
    /// A network takes these, and trees take the `columns` and the `weights`.
    pub inputs: Inputs<'a>,
    pub columns: &'a [Series],
    pub weights: &'a [f64],
    /// NaN marks a class that the model does not have.
    pub targets: &'a [f32],
    pub rows: &'a [u32],
}

impl<'a> Subset<'a> {
    pub fn new(inputs: Inputs<'a>, targets: &'a [f32], rows: &'a [u32]) -> Subset<'a> {
        Subset { inputs, columns: &[], weights: &[], targets, rows }
    }

    pub fn of_table(
        Encoded { inputs: Compact { cells, places }, columns, weights, targets, .. }: &'a Encoded,
        rows: &'a [u32],
    ) -> Subset<'a> {
        Subset { inputs: Inputs::Compact { cells, places }, columns, weights, targets, rows }
    }

    /// The rows whose class a model with this `objective` has.
    pub fn usable_rows(&self, objective: Objective) -> Vec<u32> {
        let limit =
            if let Objective::Multiclass { classes } = objective { classes as f32 } else { f32::INFINITY };
        self.rows.iter().copied().filter(|&row| self.targets[row as usize] < limit).collect()
    }
}
