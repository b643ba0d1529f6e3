//! A client's update is a list of named lanes. The totals are those of many clients, combined.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Flat;
use crate::numbers::Packed;

/// The lane with the delta of the f32, f16 and bf16 tensors.
pub const DELTA: &str = "delta";
/// The lane with the delta of the f64 and integer tensors.
pub const WIDE_DELTA: &str = "delta-wide";

/// Ends the name of a lane that scores the shared model, where clients have models of their own.
pub const SHARED: &str = "@shared";
/// The lane with a message of the masking protocol.
pub const MESSAGE: &str = "message";

/// One client's contribution to one sum.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    /// The number of examples behind it, as the client claims.
    pub examples: i64,

    pub lanes: Vec<Lane>,
}

impl Update {
    pub fn new(examples: usize) -> Update {
        Update { examples: examples.try_into().unwrap_or(i64::MAX), lanes: Vec::new() }
    }

    pub fn with(mut self, name: impl Into<String>, values: Values) -> Update {
        self.lanes.push(Lane { name: name.into(), values });
        self
    }

    pub fn take(&mut self, name: &str) -> Option<Values> {
        self.lanes.iter().position(|lane| lane.name == name).map(|index| self.lanes.remove(index).values)
    }

    /// Undoes [`Update::with_delta`].
    pub fn take_delta(&mut self) -> Flat {
        delta_of(self.take(DELTA), self.take(WIDE_DELTA))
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
    /// Added up, wrapping at 64 bits. The computation picks a fixed point at which no sum wraps.
    Integers(Vec<i64>),
    /// United.
    Names(BTreeSet<String>),
    /// Added up, wrapping at their width.
    Packed(Packed),
}

/// The variant of a [`Values`], with its length where that is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Floats(usize),
    Doubles(usize),
    Counts(usize),
    Reals(usize),
    Integers(usize),
    Names,
    Packed { bits: u8, len: usize },
}

impl Values {
    /// Whether it tells nothing: every number is zero, and there is no name.
    pub(crate) fn is_blank(&self) -> bool {
        self.blank().as_ref() == Some(self)
    }

    /// The same lane as a client without rows would send it. A vector has no such form.
    pub(crate) fn blank(&self) -> Option<Values> {
        match self {
            Values::Counts(counts) => Some(Values::Counts(vec![0; counts.len()])),
            Values::Reals(figures) => Some(Values::Reals(vec![0.0; figures.len()])),
            Values::Integers(integers) => Some(Values::Integers(vec![0; integers.len()])),
            Values::Names(_) => Some(Values::Names(BTreeSet::new())),
            Values::Floats(_) | Values::Doubles(_) | Values::Packed(_) => None,
        }
    }

    pub fn shape(&self) -> Shape {
        match self {
            Values::Floats(values) => Shape::Floats(values.len()),
            Values::Doubles(values) => Shape::Doubles(values.len()),
            Values::Counts(values) => Shape::Counts(values.len()),
            Values::Reals(values) => Shape::Reals(values.len()),
            Values::Integers(values) => Shape::Integers(values.len()),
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
            Shape::Integers(len) => write!(f, "{len} integers"),
            Shape::Names => f.write_str("names"),
            Shape::Packed { bits, len } => write!(f, "{len} integers of {bits} bits"),
        }
    }
}

/// The lanes of many updates, combined. A lane that nobody sent reads as empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    /// The examples behind them.
    pub examples: u64,
    /// The sum of their weights.
    pub weight: u64,
    pub(crate) lanes: BTreeMap<String, Values>,
}

impl Totals {
    pub fn of(update: Update) -> Totals {
        let lanes = update.lanes.into_iter().map(|lane| (lane.name, lane.values)).collect();
        Totals { examples: update.examples.max(0) as u64, weight: 0, lanes }
    }

    /// Takes out the lanes that score the shared model, under their usual names.
    pub fn take_shared(&mut self) -> Totals {
        let shared = self.lanes.extract_if(.., |name, _| name.ends_with(SHARED));
        let lanes =
            shared.map(|(name, values)| (name[..name.len() - SHARED.len()].to_owned(), values)).collect();
        Totals { lanes, ..*self }
    }

    pub(crate) fn into_update(self) -> Update {
        let lanes = self.lanes.into_iter().map(|(name, values)| Lane { name, values }).collect();
        Update { examples: self.examples as i64, lanes }
    }

    pub fn take(&mut self, lane: &str) -> Option<Values> {
        self.lanes.remove(lane)
    }

    pub fn take_delta(&mut self) -> Flat {
        delta_of(self.take(DELTA), self.take(WIDE_DELTA))
    }

    pub(crate) fn put_delta(&mut self, delta: Flat) {
        self.lanes.extend(Totals::of(Update::default().with_delta(delta)).lanes);
    }

    pub fn counts(&self, lane: &str) -> &[u64] {
        match self.lanes.get(lane) {
            Some(Values::Counts(counts)) => counts,
            _ => &[],
        }
    }

    pub fn reals(&self, lane: &str) -> &[f64] {
        match self.lanes.get(lane) {
            Some(Values::Reals(figures)) => figures,
            _ => &[],
        }
    }

    pub fn integers(&self, lane: &str) -> &[i64] {
        match self.lanes.get(lane) {
            Some(Values::Integers(integers)) => integers,
            _ => &[],
        }
    }

    pub fn names(&self, lane: &str) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        match self.lanes.get(lane) {
            Some(Values::Names(names)) => names,
            _ => &NONE,
        }
    }
}

fn delta_of(narrow: Option<Values>, wide: Option<Values>) -> Flat {
    Flat {
        narrow: if let Some(Values::Floats(narrow)) = narrow { narrow } else { Vec::new() },
        wide: if let Some(Values::Doubles(wide)) = wide { wide } else { Vec::new() },
    }
}
