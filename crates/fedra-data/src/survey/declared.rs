//! An encoding from a job's own words, for runs in which the sites must say nothing about their rows.

use std::collections::BTreeSet;

use super::draft::{Draft, Measure};
use crate::cell::text::column_key;
use crate::encoding::{Encoding, FORMAT, Scale};
use crate::error::{Result, fault, list};
use crate::spec::{TableSpec, Task};
#[cfg(feature = "tables")]
use crate::{cell::Kind, table::Table};

impl Encoding {
    /// The encoding that the `ranges` and `levels` of `spec` settle, or the columns that they leave open.
    pub fn declared(spec: &TableSpec, features: &[String]) -> Result<Encoding> {
        let declarations = spec.declarations();
        let label = (spec.task != Task::Binary).then_some(&spec.label);
        let is_open = |name: &&String| {
            let declared = declarations.of(&column_key(name));
            declared.range.is_none() && declared.levels.is_none()
        };
        let open: Vec<&String> = features.iter().chain(label).filter(is_open).collect();
        if !open.is_empty() {
            return Err(fault!("these columns have neither `ranges` nor `levels`: {}", list(open)));
        }
        let Draft { spec, features, measures, classes, negative, target } =
            Draft::new(spec, features, &BTreeSet::new())?;
        debug_assert!(measures.iter().all(|&measure| measure == Measure::Nothing));
        let (class_counts, target) = (vec![0; classes.len()], target.unwrap_or(Scale::IDENTITY));
        Ok(Encoding {
            format: FORMAT,
            spec,
            features,
            classes,
            class_counts,
            negative,
            target,
            is_unscaled: false,
        })
    }
}

/// Round bounds for each column of numbers or dates in `tables`, for a person to review before they are public.
///
/// The few highest and lowest values are left out, so that no bound is one person's own.
#[cfg(feature = "tables")]
pub fn draft_ranges(tables: &[Table]) -> impl Iterator<Item = (String, [f64; 2])> {
    let columns = |table| {
        Table::columns(table).filter(|column| matches!(column.values.kind(), Kind::Number | Kind::Date))
    };
    let keys: BTreeSet<&String> = tables.iter().flat_map(columns).map(|column| &column.key).collect();
    keys.into_iter().map(move |key| {
        let (mut values, mut name) = (Vec::new(), key);
        for table in tables.iter().rev() {
            for column in columns(table).filter(|column| column.key == *key) {
                values.extend((0..table.rows() as u32).filter_map(|row| column.values.number(row)));
                name = &column.name;
            }
        }
        values.sort_by(f64::total_cmp);
        let trimmed = (tables[0].spec.min_count as usize - 1)
            .max(values.len() / 200)
            .min(values.len().saturating_sub(1) / 2);
        let [low, high] = [trimmed, values.len().saturating_sub(trimmed + 1)]
            .map(|at| values.get(at).copied().unwrap_or(0.0));
        let exponent = if high > low { ((high - low) / 2.0).log10().floor() as i32 } else { 0 };
        // Dividing by a whole power of ten gives the decimal that a person would write.
        let scaled = |steps: f64| {
            if exponent < 0 { steps / 10f64.powi(-exponent) } else { steps * 10f64.powi(exponent) }
        };
        let (low, high) = ((low / scaled(1.0)).floor(), (high / scaled(1.0)).ceil());
        (name.clone(), [scaled(low), scaled(high.max(low + 1.0))])
    })
}
