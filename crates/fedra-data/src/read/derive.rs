//! Adds a spec's derived columns to the cells that a reader gives, and tries its conditions on them.

use super::Origin;
use super::header::Request;
use super::raw::{Cell, RawColumn, RawTable};
use super::typing::Typist;
use crate::cell::{Kind, truth};
use crate::column::Values;
use crate::error::Result;
use crate::expression::{Columns, Expression, Outcome};
use crate::spec::shaping::{Derived, Shaping};

pub fn read(origin: &dyn Origin, request: &Request) -> Result<RawTable> {
    let mut shaping = Shaping::of(request.spec)?;
    let wanted =
        shaping.derived.iter().map(|it| &it.key).filter(|key| request.wants(key)).chain(&request.required);
    let required = shaping.narrow_to(wanted.cloned().collect());
    let mut raw = origin.read_cells(&Request { required, ..request.clone() })?;
    if raw.path.as_os_str().is_empty() {
        raw.path = origin.name().to_owned();
    }
    shape(&mut raw, &shaping, request).map_err(|error| error.in_file(&raw.path))?;
    Ok(raw)
}

fn shape(raw: &mut RawTable, shaping: &Shaping, request: &Request) -> Result<()> {
    let (spec, declarations) = (request.spec, request.spec.declarations());
    for Derived { name, key, expression } in &shaping.derived {
        let column = compute(name, expression, raw, &Typist::new(raw, spec, &declarations))?;
        raw.columns.insert(key.clone(), column);
    }
    raw.header.extend(crate::spec::keys(spec.derive.keys()));
    if !shaping.conditions.is_empty() {
        let (typist, mut passed) = (Typist::new(raw, spec, &declarations), vec![0; raw.lines.len()]);
        for (condition, earlier) in shaping.conditions.iter().zip(0..) {
            let rows = passed.iter_mut().zip(condition.holds(&typist)?);
            rows.for_each(|(passed, holds)| *passed += u8::from(holds && *passed == earlier));
        }
        raw.passed = passed;
    }
    keep_wanted(raw, request);
    Ok(())
}

/// Drops the columns that only expressions needed, and keeps the doubts about how they were read.
pub fn keep_wanted(raw: &mut RawTable, request: &Request) {
    let (declarations, unwanted) = (request.spec.declarations(), |key: &&String| !request.wants(key));
    if raw.columns.keys().any(|key| unwanted(&key)) {
        let typist = Typist::new(raw, request.spec, &declarations);
        let doubts =
            Vec::from_iter(raw.columns.keys().filter(unwanted).flat_map(|key| typist.column(key).doubts()));
        raw.warnings.extend(doubts);
        raw.columns.retain(|key, _| request.wants(key));
    }
}

/// The column that `expression` gives.
pub fn compute(name: &str, expression: &Expression, raw: &RawTable, typist: &Typist) -> Result<RawColumn> {
    if let Some(key) = expression.as_column() {
        let mut column = raw.columns[key].clone();
        (column.name, column.declared) = (name.to_owned(), typist.column(key).declared().clone());
        return Ok(column);
    }
    let in_column =
        |error: crate::DataError| if error.column().is_some() { error } else { error.in_column(name) };
    let Outcome { kind, values, words } = expression.evaluate(typist).map_err(in_column)?;
    let mut column = RawColumn::new(name, usize::MAX);
    column.computed = Some(kind);
    if kind == Kind::Category {
        words
            .iter()
            .map(String::as_str)
            .chain([""])
            .for_each(|text| column.forms.push(Cell { text, typed: true }));
        column.codes = values
            .into_iter()
            .map(|word| if word.is_nan() { words.len() as u32 } else { word as u32 })
            .collect();
    } else {
        column.stored = Some((if kind == Kind::Date { kind } else { Kind::Number }, values.into()));
    }
    Ok(column)
}

impl Columns for Typist<'_> {
    fn rows(&self) -> usize {
        self.rows().len()
    }

    fn read(&self, key: &str, kind: Option<Kind>) -> Result<Values> {
        let column = self.column(key);
        let numbers: Vec<f64> = match kind {
            Some(Kind::Empty) => {
                column.filled().into_iter().map(|it| if it { 0.0 } else { f64::NAN }).collect()
            }
            Some(Kind::Number) if column.is_yes_no() => {
                let categories = column.categories()?;
                let truth = |row| truth::of(&categories.level(row)?.key);
                (0..categories.codes.len() as u32).map(|row| truth(row).map_or(f64::NAN, f64::from)).collect()
            }
            _ => return Ok(column.convert(kind)?.values),
        };
        Ok(Values::Numbers(numbers.into()))
    }
}
