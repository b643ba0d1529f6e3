//! What a client contributes to a sum: a list of named lanes.

use std::collections::BTreeSet;

use crate::model::Flat;
use crate::stage::Packed;

/// The lane with the delta of the f32, f16 and bf16 tensors.
pub const DELTA: &str = "delta";
/// The lane with the delta of the f64 and integer tensors.
pub const WIDE_DELTA: &str = "delta-wide";

/// The lane with the change of SCAFFOLD's control.
pub const CONTROL: &str = "control";
/// Ends the name of a lane that scores the shared model, where clients have models of their own.
pub const SHARED: &str = "@shared";
/// The lane with a message of the masking protocol.
pub const MESSAGE: &str = "message";

/// One client's contribution to one sum.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    /// The number of examples behind it, as the client claims.
    pub examples: i64,
    /// Its lanes.
    pub lanes: Vec<Lane>,
}

impl Update {
    /// An update with no lanes yet.
    pub fn new(examples: usize) -> Update {
        Update { examples: examples.try_into().unwrap_or(i64::MAX), lanes: Vec::new() }
    }

    /// Adds a lane.
    pub fn with(mut self, name: impl Into<String>, values: Values) -> Update {
        self.lanes.push(Lane { name: name.into(), values });
        self
    }

    /// Whether its figures are such that a sum would take them.
    pub(crate) fn is_finite(&self) -> bool {
        let is_tame = |figures: &[f64]| figures.iter().all(|figure| figure.abs() < crate::sum::MAX_FIGURE);
        self.lanes.iter().all(|lane| !matches!(&lane.values, Values::Reals(figures) if !is_tame(figures)))
    }

    /// Removes a lane.
    pub(crate) fn take(&mut self, name: &str) -> Option<Values> {
        self.lanes.iter().position(|lane| lane.name == name).map(|index| self.lanes.remove(index).values)
    }

    /// Undoes [`Update::with_delta`].
    pub fn take_delta(&mut self) -> Flat {
        let narrow = if let Some(Values::Floats(narrow)) = self.take(DELTA) { narrow } else { Vec::new() };
        Flat {
            narrow,
            wide: if let Some(Values::Doubles(wide)) = self.take(WIDE_DELTA) { wide } else { Vec::new() },
        }
    }

    /// Adds a lane for each store of `delta` that holds values.
    pub fn with_delta(mut self, delta: Flat) -> Update {
        if !delta.narrow.is_empty() {
            self = self.with(DELTA, Values::Floats(delta.narrow));
        }
        if !delta.wide.is_empty() {
            self = self.with(WIDE_DELTA, Values::Doubles(delta.wide));
        }
        self
    }
}

/// A named part of an update, summed apart from the others.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Lane {
    pub name: String,
    pub values: Values,
}

/// A lane's contents. The variant decides how lanes of many clients combine.
#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    /// Averaged by the clients' weights.
    Floats(Vec<f32>),
    /// Averaged by the clients' weights.
    Doubles(Vec<f64>),
    /// Added up.
    Counts(Vec<u64>),
    /// Added up exactly, whatever their magnitudes.
    Reals(Vec<f64>),
    /// United.
    Names(BTreeSet<String>),
    /// Added up, wrapping at their width.
    Packed(Packed),
}

/// The variant of a [`Values`], with its length where that is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Shape {
    Floats(usize),
    Doubles(usize),
    Counts(usize),
    Reals(usize),
    Names,
    Packed { bits: u8, len: usize },
}

impl Values {
    /// The variant and length.
    pub fn shape(&self) -> Shape {
        match self {
            Values::Floats(values) => Shape::Floats(values.len()),
            Values::Doubles(values) => Shape::Doubles(values.len()),
            Values::Counts(values) => Shape::Counts(values.len()),
            Values::Reals(values) => Shape::Reals(values.len()),
            Values::Names(_) => Shape::Names,
            Values::Packed(values) => Shape::Packed { bits: values.bits(), len: values.count() },
        }
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Shape::Floats(len) => write!(f, "{len} f32 values"),
            Shape::Doubles(len) => write!(f, "{len} f64 values"),
            Shape::Counts(len) => write!(f, "{len} counts"),
            Shape::Reals(len) => write!(f, "{len} figures"),
            Shape::Names => f.write_str("names"),
            Shape::Packed { bits, len } => write!(f, "{len} integers of {bits} bits"),
        }
    }
}
