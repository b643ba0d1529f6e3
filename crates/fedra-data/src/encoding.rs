//! The agreed way to turn rows into a model's inputs and targets.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::cell::text::{column_key, value_key};
use crate::cell::{Kind, truth};
use crate::column::{Column, MISSING, STRAY, Series, Values};
use crate::error::{DataError, Result, counted, fault, list, quote};
use crate::labels::BinaryRule;
use crate::limits;
use crate::spec::{TableSpec, Task};

pub(crate) const FORMAT: u32 = 1;

/// How every site encodes its rows. It is saved with a model, and is all that prediction needs.
///
/// Call [`validate`](Self::validate) on one that came from a file or a peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Encoding {
    pub(crate) format: u32,
    pub(crate) spec: TableSpec,
    pub(crate) features: Vec<Feature>,
    pub(crate) classes: Vec<String>,
    pub(crate) class_counts: Vec<u64>,
    /// The negative label's key, where the survey found it and the spec does not give it.
    pub(crate) negative: Option<String>,
    pub(crate) target: Scale,
    /// Whether the model takes the columns as they are, as trees do. The features' scales then serve only for warnings.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_unscaled: bool,
}

/// Inputs with one cell for each feature, however many categories it has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Compact {
    /// Row after row: the bits of a number's `f32`, or the input that a category sets to 1.
    pub cells: Vec<u32>,
    /// The input of each feature that is a number.
    pub places: Vec<Option<u32>>,
}

impl Compact {
    pub fn rows(&self) -> usize {
        self.cells.len() / self.places.len().max(1)
    }
}

/// Rows as a model takes them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Encoded {
    pub rows: usize,
    /// A network's inputs. Trees have `columns` in their place, in which an empty list of numbers is all missing.
    pub inputs: Compact,
    pub columns: Vec<Series>,
    /// Empty unless the table has a column of them.
    pub weights: Vec<f64>,
    /// For each row, its class index or scaled value; NaN for a class that the encoding does not
    /// have. Empty for rows read for prediction.
    pub targets: Vec<f32>,
    /// What the file's owner should know. These may quote cells.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Feature {
    pub name: String,
    pub kind: Kind,
    /// Sorted keys. Each has an input, and "missing" and "other" follow them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<Scale>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scale {
    pub mean: f64,
    pub deviation: f64,
    /// Whether values are held within one deviation of the mean, as for a declared range.
    pub clamped: bool,
}

impl Scale {
    pub const IDENTITY: Self = Self { mean: 0.0, deviation: 1.0, clamped: false };

    /// Maps the range onto [-1, 1].
    pub fn of_range([low, high]: [f64; 2]) -> Self {
        Self { mean: (low + high) / 2.0, deviation: (high - low) / 2.0, clamped: true }
    }

    /// Even an absurd value stays far from overflowing a model's arithmetic.
    pub fn bound(self) -> f64 {
        if self.clamped { 1.0 } else { 1e6 }
    }

    pub fn apply(self, value: Option<f64>) -> f32 {
        let bound = self.bound();
        value.map_or(0.0, |value| ((value - self.mean) / self.deviation).clamp(-bound, bound) as f32)
    }

    fn is_valid(self) -> bool {
        self.mean.is_finite() && self.deviation.is_finite() && self.deviation > 0.0
    }
}

impl Feature {
    pub fn width(&self) -> usize {
        if self.kind == Kind::Category { self.levels.len() + 2 } else { 1 }
    }

    pub fn level_index(&self, key: &str) -> Option<usize> {
        let by_truth = || {
            let truth = truth::of(key).filter(|_| self.is_yes_no())?;
            self.levels.iter().position(|level| truth::of(level) == Some(truth))
        };
        self.levels.binary_search_by(|level| level.as_str().cmp(key)).ok().or_else(by_truth)
    }

    /// `slots` has the place of each of the column's own levels.
    fn series(&self, values: &Values, slots: &[usize], rows: usize) -> Series {
        let code = |own: usize| {
            slots.get(own).map_or(MISSING, |&slot| if slot < self.levels.len() { slot as u32 } else { STRAY })
        };
        match (self.kind, values) {
            (Kind::Category, Values::Categories(own)) => {
                Series::Codes(Arc::new(own.codes.iter().map(|&it| code(it as usize)).collect()))
            }
            (Kind::Category, _) => Series::Codes(Arc::new(
                (0..rows as u32)
                    .map(|row| values.number(row).map_or(MISSING, |it| code(it as usize)))
                    .collect(),
            )),
            (_, Values::Numbers(numbers) | Values::Dates(numbers)) => Series::Numbers(numbers.clone()),
            _ => Series::Numbers(Arc::default()),
        }
    }

    /// Whether its levels are a yes and a no, which then stand for every way to write those.
    pub fn is_yes_no(&self) -> bool {
        truth::PAIRS.iter().any(|pair| self.levels == pair)
    }
}

impl Encoding {
    pub fn task(&self) -> Task {
        self.spec.task
    }

    pub fn spec(&self) -> &TableSpec {
        &self.spec
    }

    /// The same for a model that goes on to learn the label of another `spec`.
    pub fn relabelled(&self, spec: &TableSpec) -> Encoding {
        let TableSpec { label, features, ignore, mut derive, .. } = spec.clone();
        derive.extend(self.spec.derive.clone());
        Encoding { spec: TableSpec { label, features, ignore, derive, ..self.spec.clone() }, ..self.clone() }
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.features.iter().any(|it| crate::column_key(&it.name) == crate::column_key(name))
    }

    /// The number of inputs for each row.
    pub fn width(&self) -> usize {
        self.features.iter().map(Feature::width).sum()
    }

    /// The name of each class: negative then positive for a binary task, and none for regression.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The training rows of each class, over all sites.
    pub fn class_counts(&self) -> &[u64] {
        &self.class_counts
    }

    /// The class of a label value, or of a name from [`classes`](Self::classes).
    pub fn class_index(&self, value: &str) -> Option<usize> {
        let key = value_key(value);
        let named = self.classes.iter().position(|class| value_key(class) == key);
        named.or_else(|| self.class_lookup().index(&key))
    }

    /// A name for each input: `age`, `sex=female`, `sex=(missing)`, `sex=(other)`.
    pub fn input_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for feature in &self.features {
            if feature.kind == Kind::Category {
                let levels = feature.levels.iter().map(String::as_str).chain(["(missing)", "(other)"]);
                names.extend(levels.map(|level| format!("{}={level}", feature.name)));
            } else {
                names.push(feature.name.clone());
            }
        }
        names
    }

    /// The mean and deviation of a regression target: a value is `mean + deviation × output`.
    pub fn target_scale(&self) -> (f64, f64) {
        (self.target.mean, self.target.deviation)
    }

    pub fn is_unscaled(&self) -> bool {
        self.is_unscaled
    }

    /// The encoding for trees, with a mean and a deviation for each feature of numbers and then for the label.
    pub fn unscaled(mut self, mut scales: Vec<Option<(f64, f64)>>) -> Encoding {
        let scale = |(mean, deviation)| Scale { mean, deviation, clamped: false };
        (self.target, self.is_unscaled) = (scales.pop().flatten().map_or(Scale::IDENTITY, scale), true);
        self.features.iter_mut().zip(scales).for_each(|(feature, own)| feature.scale = own.map(scale));
        self
    }

    /// Checks an encoding that came from a file or a peer.
    pub fn validate(&self) -> Result<()> {
        if self.format != FORMAT {
            return Err(fault!("the feature encoding has the unknown format {}", self.format)
                .with_help("use the version of Fedra that made it, or a newer one"));
        }
        validate_shape(&self.spec, &self.features, &self.classes)?;
        let mut scales = self.features.iter().filter_map(|feature| feature.scale).chain([self.target]);
        if !scales.all(Scale::is_valid) || self.class_counts.len() != self.classes.len() {
            return Err(damaged());
        }
        Ok(())
    }

    pub(crate) fn class_lookup(&self) -> ClassLookup {
        ClassLookup::new(&self.spec, &self.classes, self.negative.as_ref())
    }

    /// Encodes columns that match `features` one for one, and reports what became "other".
    pub(crate) fn inputs<'a>(&self, columns: &'a [Column], rows: usize) -> (Encoded, Vec<Strays<'a>>) {
        const BLOCK: usize = 1024;
        let (mut strays, mut places, mut slots, mut first) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for (feature, column) in self.features.iter().zip(columns) {
            places.push((feature.kind != Kind::Category).then_some(first as u32));
            slots.push((first, level_slots(feature, column, &mut strays)));
            first += feature.width();
        }
        if self.is_unscaled {
            let each = self.features.iter().zip(columns).zip(&slots);
            let columns =
                each.map(|((feature, column), (_, slots))| feature.series(&column.values, slots, rows));
            return (Encoded { rows, columns: columns.collect(), ..Encoded::default() }, strays);
        }
        let mut cells = vec![0; rows * places.len()];
        let fill = |(block, cells): (usize, &mut [u32])| {
            for (at, ((feature, column), (first, slots))) in
                self.features.iter().zip(columns).zip(&slots).enumerate()
            {
                let cells = cells[at..].iter_mut().step_by(places.len()).zip((block * BLOCK) as u32..);
                let input = |code: usize| (first + slots.get(code).unwrap_or(&feature.levels.len())) as u32;
                match (feature.kind, &column.values, feature.scale) {
                    (Kind::Category, Values::Categories(own), _) => {
                        cells.for_each(|(cell, row)| *cell = input(own.codes[row as usize] as usize));
                    }
                    (Kind::Category, values, _) => {
                        cells.for_each(|(cell, row)| {
                            *cell = input(values.number(row).map_or(usize::MAX, |it| it as usize))
                        });
                    }
                    (_, values, Some(scale)) => {
                        cells.for_each(|(cell, row)| *cell = scale.apply(values.input(row)).to_bits())
                    }
                    (_, _, None) => {}
                }
            }
        };
        // Clients wait for this under a lock. A thread of rayon's could take up one of them meanwhile, and so wait for itself.
        let blocks = Mutex::new(cells.chunks_mut(BLOCK * places.len()).enumerate());
        let work = || std::iter::from_fn(|| blocks.lock().ok()?.next()).for_each(fill);
        std::thread::scope(|scope| {
            let helpers = if rows < limits::MANY_ROWS { 0 } else { rayon::current_num_threads() - 1 };
            (0..helpers).for_each(|_| _ = scope.spawn(work));
            work();
        });
        (Encoded { rows, inputs: Compact { cells, places }, ..Encoded::default() }, strays)
    }
}

/// The input that each of a column's own levels switches on.
fn level_slots<'a>(feature: &Feature, column: &'a Column, strays: &mut Vec<Strays<'a>>) -> Vec<usize> {
    let Some(categories) = column.values.categories().filter(|_| feature.kind == Kind::Category) else {
        // Numbers are levels only where they are the 0 and 1 of a yes or no.
        return if feature.is_yes_no() { vec![0, 1] } else { Vec::new() };
    };
    let mut stray = Strays { key: &column.key, name: &column.name, values: Vec::new(), rows: 0 };
    let mut slots = Vec::new();
    for level in &categories.levels {
        slots.push(feature.level_index(&level.key).unwrap_or_else(|| {
            stray.values.push(level.shown());
            stray.rows += level.rows as usize;
            feature.levels.len() + 1
        }));
    }
    strays.extend((stray.rows > 0).then_some(stray));
    slots
}

/// The values of a column that fell to "other".
pub(crate) struct Strays<'a> {
    pub key: &'a str,
    name: &'a str,
    values: Vec<&'a str>,
    rows: usize,
}

impl fmt::Display for Strays<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, rows, values) = (quote(self.name), counted(self.rows, "row"), list(&self.values));
        write!(f, "column {name}: \"other\" stands in {rows} for {values}")
    }
}

/// Finds the class of a label's key.
pub(crate) enum ClassLookup {
    Binary(BinaryRule),
    Listed(BTreeMap<String, usize>),
}

impl ClassLookup {
    pub fn new(spec: &TableSpec, classes: &[String], negative: Option<&String>) -> Self {
        match spec.task {
            Task::Binary => Self::Binary(BinaryRule::new(spec).or_negative(negative)),
            _ => Self::Listed(classes.iter().map(|class| value_key(class)).zip(0..).collect()),
        }
    }

    pub fn index(&self, key: &str) -> Option<usize> {
        match self {
            Self::Binary(rule) => rule.misfit(&[key]).is_none().then(|| usize::from(rule.is_positive(key))),
            Self::Listed(classes) => classes.get(key).copied(),
        }
    }
}

/// Checks what a draft and an encoding have in common.
pub(crate) fn validate_shape(spec: &TableSpec, features: &[Feature], classes: &[String]) -> Result<()> {
    spec.validate()?;
    let width: usize = features.iter().map(Feature::width).sum();
    if width > limits::INPUTS {
        return Err(fault!("the features make {width} inputs; the limit is {}", limits::INPUTS)
            .with_help("leave out the columns with the most categories, or raise `min_count`"));
    }
    let (excluded, trimmed) = (spec.non_features(), crate::spec::keys(spec.commonest.keys()));
    let is_sound = |feature: &Feature| {
        (feature.levels.len() <= limits::LEVELS || trimmed.contains(&feature.name))
            && feature.levels.is_sorted_by(|a, b| a < b)
            && column_key(&feature.name) == feature.name
            && !excluded.contains(&feature.name)
    };
    let allowed_classes = match spec.task {
        Task::Binary => 2..=2,
        Task::Multiclass => 2..=limits::LEVELS,
        Task::Regression => 0..=0,
    };
    let is_valid = (1..=limits::COLUMNS).contains(&features.len())
        && features.is_sorted_by(|a, b| a.name < b.name)
        && features.iter().all(is_sound)
        && allowed_classes.contains(&classes.len());
    if is_valid { Ok(()) } else { Err(damaged()) }
}

fn damaged() -> DataError {
    DataError::new("the feature encoding is damaged")
}
