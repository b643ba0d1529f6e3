//! Notices number columns that an encoding takes without error but cannot represent well.

use std::path::Path;

use crate::column::Column;
use crate::encoding::{Encoding, Scale};
use crate::error::quote;

/// The deviations from the mean beyond which at most 1% of the training values can lie.
const FAR: f64 = 10.0;
/// Allows for a value on a declared bound being stored as an `f32`.
const ROUNDING: f64 = f32::EPSILON as f64;
/// The share of a column's values that may be far or clamped without a warning.
const QUIET_SHARE: f64 = 0.1;

/// One warning for each feature with many values that its scale does not suit.
pub fn out_of_scale(path: &Path, encoding: &Encoding, columns: &[Column], rows: usize) -> Vec<String> {
    scaled(encoding, columns)
        .filter_map(|(column, scale)| column_out_of_scale(path, column, scale, rows))
        .collect()
}

pub fn column_out_of_scale(path: &Path, column: &Column, scale: Scale, rows: usize) -> Option<String> {
    let reach = if scale.clamped { scale.deviation } else { FAR * scale.deviation };
    let (mut filled, mut beyond) = (0u32, 0u32);
    for value in column.values.numbers().iter().take(rows) {
        filled += u32::from(!value.is_nan());
        beyond += u32::from((value - scale.mean).abs() > reach + ROUNDING * value.abs());
    }
    (f64::from(beyond) > QUIET_SHARE * f64::from(filled)).then(|| {
        let problem = if scale.clamped {
            "outside the declared range, and clamped to it; check the units and `ranges`".to_owned()
        } else {
            format!("over {FAR} deviations from the training mean; check the units")
        };
        format!(
            "{}: column {}: {beyond} of {filled} values are {problem}",
            path.display(),
            quote(&column.name)
        )
    })
}

/// One warning for each number or date that the model uses and no row has, then those of scale.
pub fn of_new_rows(path: &Path, encoding: &Encoding, columns: &[Column], rows: usize) -> Vec<String> {
    let unfilled = scaled(encoding, columns).filter(|(column, _)| column.values.first_row().is_none());
    let warnings = unfilled.map(|(column, scale)| {
        let stand_in = match scale.clamped {
            _ if encoding.is_unscaled => "the way of a missing value",
            true => "the middle of its range",
            false => "the training mean",
        };
        format!(
            "{}: column {}: it is empty, so every row takes {stand_in}",
            path.display(),
            quote(&column.name)
        )
    });
    warnings.chain(out_of_scale(path, encoding, columns, rows)).collect()
}

fn scaled<'a>(encoding: &'a Encoding, columns: &'a [Column]) -> impl Iterator<Item = (&'a Column, Scale)> {
    columns.iter().zip(&encoding.features).filter_map(|(column, feature)| Some((column, feature.scale?)))
}
