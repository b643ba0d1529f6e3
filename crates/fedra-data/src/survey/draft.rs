//! The coordinator's half of the survey. Facts and totals come from peers, and are not trusted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fact::Fact;
use crate::cell::text::{column_key, natural_order, value_key};
use crate::cell::{Kind, truth};
use crate::encoding::{Encoding, FORMAT, Feature, Scale, validate_shape};
use crate::error::{DataError, Result, counted, fault, list, quote};
use crate::labels::BinaryRule;
use crate::limits;
use crate::spec::{Declared, TableSpec, Task, keys};

/// In a warning about a column of numbers that gets no scale.
pub const NOT_USED: &str = "so it is not used";
/// The share of rows that "other" may hide without a warning.
const QUIET_OTHER_SHARE: f64 = 0.05;

/// An encoding whose columns, levels and classes are settled, and whose scales are not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    pub(crate) spec: TableSpec,
    pub(crate) features: Vec<Feature>,
    /// What is measured of each feature. The label's figures follow theirs.
    pub(crate) measures: Vec<Measure>,
    pub(crate) classes: Vec<String>,
    pub(crate) negative: Option<String>,
    /// The scale of a regression target with a declared range.
    pub(crate) target: Option<Scale>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Measure {
    Nothing,
    /// Count, sum and sum of squares.
    Moments,
    /// Rows that fall to "other".
    Others,
    /// The rows of each level, of which only the commonest are kept.
    Levels,
}

impl Measure {
    pub(super) fn figures(self, feature: &Feature) -> usize {
        match self {
            Self::Levels => feature.levels.len(),
            Self::Nothing => 0,
            Self::Moments => 3,
            Self::Others => 1,
        }
    }
}

/// What the sites together said about one column.
#[derive(Default)]
struct Heard<'a> {
    kinds: Vec<Kind>,
    levels: BTreeSet<&'a str>,
}

impl Draft {
    /// Settles columns, levels and classes from the union of the sites' facts.
    pub fn new(spec: &TableSpec, feature_names: &[String], facts: &BTreeSet<String>) -> Result<Self> {
        spec.validate()?;
        let mut columns: BTreeMap<String, Heard> =
            keys(feature_names).into_iter().map(|name| (name, Heard::default())).collect();
        let mut labels = BTreeMap::new();
        for fact in facts {
            match Fact::read(fact).ok_or_else(|| DataError::new("a site's survey answer is malformed"))? {
                Fact::Kind { column, kind } => heard_of(&mut columns, column)?.kinds.push(kind),
                Fact::Level { column, key } => drop(heard_of(&mut columns, column)?.levels.insert(key)),
                Fact::Overflow { column } => return Err(too_many_levels(column)),
                // Of several spellings the last wins, whichever site sent it.
                Fact::Label { value } => drop(labels.insert(value_key(value), value)),
            }
        }
        let declarations = spec.declarations();
        let settled = columns.into_iter().map(|(name, heard)| settle(declarations.of(&name), name, heard));
        let (features, measures) = settled.collect::<Result<_, _>>()?;
        let (classes, negative) = match spec.task {
            Task::Binary => binary_classes(spec, &labels)?,
            Task::Multiclass => (multiclass_classes(spec, &labels)?, None),
            Task::Regression => (Vec::new(), None),
        };
        let target = declarations.of(&column_key(&spec.label)).range.map(Scale::of_range);
        let draft = Self { spec: spec.clone(), features, measures, classes, negative, target };
        draft.validate()?;
        Ok(draft)
    }

    /// How many numbers each site measures.
    pub fn figures(&self) -> usize {
        self.measures
            .iter()
            .zip(&self.features)
            .map(|(measure, feature)| measure.figures(feature))
            .sum::<usize>()
            + self.label_figures()
    }

    fn label_figures(&self) -> usize {
        match (self.spec.task, self.target) {
            (Task::Regression, Some(_)) => 1,
            (Task::Regression, None) => 3,
            _ => self.classes.len() + 1,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        validate_shape(&self.spec, &self.features, &self.classes)?;
        if self.measures.len() == self.features.len() {
            return Ok(());
        }
        Err(DataError::new("the survey's draft is damaged"))
    }

    /// Makes the encoding from the sum of the sites' figures, with warnings about what it hides.
    pub fn finish(&self, totals: &[f64]) -> Result<(Encoding, Vec<String>)> {
        self.validate()?;
        if totals.len() != self.figures() || !totals.iter().all(|total| total.is_finite()) {
            return Err(impossible());
        }
        let (mut remaining, label_totals) = totals.split_at(totals.len() - self.label_figures());
        let mut warnings = Vec::new();
        let mut encoding = Encoding {
            format: FORMAT,
            spec: self.spec.clone(),
            features: self.features.clone(),
            classes: self.classes.clone(),
            class_counts: Vec::new(),
            negative: self.negative.clone(),
            target: self.target.unwrap_or(Scale::IDENTITY),
            is_unscaled: false,
        };
        let rows = self.finish_label(label_totals, &mut encoding, &mut warnings)?;
        for (feature, measure) in encoding.features.iter_mut().zip(&self.measures) {
            let own;
            (own, remaining) = remaining.split_at(measure.figures(feature));
            if *measure == Measure::Levels {
                let kept = self.spec.commonest.iter().find(|(name, _)| column_key(name) == feature.name);
                keep_commonest(feature, own, kept.map_or(0, |(_, &kept)| kept));
                continue;
            }
            let warning = self.finish_feature(feature, own, rows)?;
            warnings.extend(warning.map(|warning| format!("column {}: {warning}", quote(&feature.name))));
        }
        encoding.validate()?;
        Ok((encoding, warnings))
    }

    /// Returns the number of training rows.
    fn finish_label(
        &self,
        totals: &[f64],
        encoding: &mut Encoding,
        warnings: &mut Vec<String>,
    ) -> Result<u64> {
        let label = &self.spec.label;
        let mut warn = |warning: String| warnings.push(format!("column {}: {warning}", quote(label)));
        let count_totals = if self.spec.task == Task::Regression { &totals[..1] } else { totals };
        let mut counts = count_totals.iter().map(|&total| count(total)).collect::<Result<Vec<_>, _>>()?;
        let rows = counts.iter().sum();
        if rows == 0 {
            return Err(DataError::new("no site has a labelled row to train on"));
        }
        if self.spec.task == Task::Regression {
            if let [count, sum, squares] = *totals {
                encoding.target = standardise(count, sum, squares).unwrap_or_else(|| {
                    warn("the label is the same in every training row".to_owned());
                    Scale { mean: sum / count, ..Scale::IDENTITY }
                });
            }
            return Ok(rows);
        }
        let unknown = counts.pop().unwrap_or(0);
        if unknown > 0 {
            warn(format!(
                "skipping {} whose class is too rare to reveal, or is not in `levels`; list every class there",
                counted(unknown as usize, "training row"),
            ));
        }
        if self.spec.task == Task::Binary && counts[1] == 0 {
            // The class names are then only a default: the files' own words may be too rare to have been sent.
            if self.spec.positive.is_empty() {
                return Err(DataError::new("no training row at any site is positive (1, true or yes)")
                    .in_column(label)
                    .with_help("a binary task needs training rows of both classes"));
            }
            let [negative, positive] = [0, 1].map(|class| quote(&self.classes[class]));
            return Err(fault!("no training row at any site is {positive}; all are {negative}")
                .in_column(label)
                .with_help("check `positive` against the values in the files"));
        }
        let absent: Vec<&String> =
            self.classes.iter().zip(&counts).filter(|(_, n)| **n == 0).map(|(c, _)| c).collect();
        if !absent.is_empty() {
            warn(format!("no training row has the class {}", list(absent)));
        } else if self.spec.task == Task::Binary
            && BinaryRule::new(&self.spec).or_negative(self.negative.as_ref()).leaves_negative_open()
        {
            warn(
                "the negative value is too rare to compare between sites; state it in `negative`".to_owned(),
            );
        }
        encoding.class_counts = counts;
        Ok(rows)
    }

    fn finish_feature(&self, feature: &mut Feature, totals: &[f64], rows: u64) -> Result<Option<String>> {
        let min_count = self.spec.min_count;
        Ok(match *totals {
            [values, ..] if feature.kind != Kind::Category && count(values)? == 0 => Some(format!(
                "no site has a value for {min_count} people, {NOT_USED}; add it to `ignore` or `ranges`"
            )),
            [values, sum, squares] => {
                // Without a scale its input stays 0: training could not have learnt a weight for it.
                feature.scale = standardise(values, sum, squares);
                feature.scale.is_none().then(|| format!("it is the same in every training row, {NOT_USED}"))
            }
            [others] if feature.levels.is_empty() && count(others)? > 0 => Some(format!(
                "no value is shared by {min_count} people at any site, so none was sent; \
                 if these are names or identifiers, add the column to `ignore`"
            )),
            [others] if count(others)? as f64 > QUIET_OTHER_SHARE * rows as f64 => Some(format!(
                "{:.0}% of training rows hold a value too rare to reveal, and count as \"other\"; \
                 list the categories in `levels`, or add the column to `ignore`",
                (100.0 * others / rows as f64).min(100.0),
            )),
            _ if feature.kind == Kind::Empty
                || (feature.kind == Kind::Category && feature.levels.is_empty()) =>
            {
                Some("it is empty at every site; add it to `ignore`".to_owned())
            }
            _ => None,
        })
    }
}

fn keep_commonest(feature: &mut Feature, counts: &[f64], kept: usize) {
    let mut levels = Vec::from_iter(counts.iter().zip(std::mem::take(&mut feature.levels)));
    levels.sort_by(|one, other| other.0.total_cmp(one.0));
    feature.levels = levels.into_iter().take(kept).map(|(_, level)| level).collect();
    feature.levels.sort();
}

fn heard_of<'a, 'b>(columns: &'b mut BTreeMap<String, Heard<'a>>, column: &str) -> Result<&'b mut Heard<'a>> {
    columns.get_mut(column).ok_or_else(|| {
        DataError::new("only some sites have this column")
            .in_column(column)
            .with_help("list the columns that every site has in `features`")
    })
}

fn settle(declared: &Declared, name: String, mut heard: Heard) -> Result<(Feature, Measure)> {
    let has_numbers = heard.kinds.contains(&Kind::Number) && !heard.kinds.contains(&Kind::Date);
    let spellings =
        truth::PAIRS.iter().filter(|pair| pair.iter().any(|word| heard.levels.contains(word))).count();
    // A site with numbers checks for itself that they are all 0 or 1.
    if truth::is_column(heard.levels.iter().copied()) && spellings + usize::from(has_numbers) > 1 {
        heard.levels = truth::LEVELS.into();
        heard.kinds.retain(|&kind| kind != Kind::Number);
    }
    let kind = match (declared.kind, &heard.kinds[..]) {
        (Some(kind), _) | (None, &[kind]) => kind,
        (None, []) => Kind::Empty,
        (None, [one, other, ..]) => return Err(clash(*one, *other, &name)),
    };
    let (levels, measure) = match (kind, &declared.levels) {
        (Kind::Category, Some(levels)) => (levels.iter().cloned().collect(), Measure::Nothing),
        (Kind::Category, None) if declared.commonest.is_some() => {
            (heard.levels.into_iter().map(str::to_owned).collect(), Measure::Levels)
        }
        (Kind::Category, None) if heard.levels.len() > limits::LEVELS => return Err(too_many_levels(&name)),
        (Kind::Category, None) => (heard.levels.into_iter().map(str::to_owned).collect(), Measure::Others),
        (Kind::Number | Kind::Date, _) if declared.range.is_none() => (Vec::new(), Measure::Moments),
        _ => (Vec::new(), Measure::Nothing),
    };
    Ok((Feature { name, kind, levels, scale: declared.range.map(Scale::of_range) }, measure))
}

pub(crate) fn clash(one: Kind, other: Kind, column: &str) -> DataError {
    fault!("holds {} at one site and {} at another", one.plural(), other.plural()).in_column(column).with_help(
        "write it the same way at every site, or convert it in a table file; words that stand for no value belong in `missing`",
    )
}

/// The names of the two classes, and the negative value's key where the survey supplies it.
fn binary_classes(
    spec: &TableSpec,
    labels: &BTreeMap<String, &str>,
) -> Result<(Vec<String>, Option<String>)> {
    if spec.positive.is_empty() {
        let is_used = |pair: &&[&str; 2]| pair.iter().any(|value| labels.contains_key(*value));
        let pair = truth::PAIRS.iter().find(is_used).unwrap_or(&truth::PAIRS[0]);
        let names = pair.iter().map(|&value| labels.get(value).unwrap_or(&value).to_string());
        return Ok((names.collect(), None));
    }
    let positive = spec.positive.join("|");
    if !spec.negative.is_empty() {
        return Ok((vec![spec.negative.join("|"), positive], None));
    }
    let rule = BinaryRule::new(spec);
    let mut others: Vec<(&String, &&str)> = labels.iter().filter(|(key, _)| !rule.is_positive(key)).collect();
    others.dedup_by_key(|(key, _)| rule.negative_key(key));
    match others[..] {
        [] => Ok((vec![format!("not {positive}"), positive], None)),
        [(key, spelling)] => Ok((vec![spelling.to_string(), positive], Some(key.clone()))),
        _ => Err(fault!(
            "besides the positive {}, the sites hold {}, and only one value can be negative",
            list(&spec.positive),
            list(others.iter().map(|(_, spelling)| spelling)),
        )
        .in_column(&spec.label)
        .with_help("correct the labels, or list every value in `positive` and `negative`")),
    }
}

fn multiclass_classes(spec: &TableSpec, labels: &BTreeMap<String, &str>) -> Result<Vec<String>> {
    if let Some(declared) = spec.declared_classes() {
        return Ok(declared.clone());
    }
    if labels.len() > limits::LEVELS {
        return Err(too_many_levels(&spec.label));
    }
    if labels.len() < 2 {
        return Err(fault!("fewer than two classes are shared by {} people at a site", spec.min_count)
            .in_column(&spec.label)
            .with_help("list the classes in `levels`, or use `task = \"regression\"` for a quantity"));
    }
    let mut classes: Vec<_> = labels.iter().collect();
    classes.sort_by(|a, b| natural_order(a.0, b.0));
    Ok(classes.into_iter().map(|(_, spelling)| spelling.to_string()).collect())
}

/// The scale of values with these moments, unless they are all the same.
fn standardise(count: f64, sum: f64, squares: f64) -> Option<Scale> {
    let mean = sum / count;
    let variance = squares / count - mean * mean;
    // Anything smaller is the rounding error of the subtraction.
    (variance > 1e-14 * mean * mean).then(|| Scale { mean, deviation: variance.sqrt(), clamped: false })
}

fn count(total: f64) -> Result<u64> {
    if (0.0..=1e15).contains(&total.round()) { Ok(total.round() as u64) } else { Err(impossible()) }
}

fn impossible() -> DataError {
    DataError::new("the survey's totals are impossible, so a site sent wrong figures")
}

fn too_many_levels(column: &str) -> DataError {
    fault!("has over {} categories", limits::LEVELS)
        .in_column(column)
        .with_help(format!("keep the commonest with `commonest = {{ {column:?} = 100 }}`, list those that matter in `levels`, or add it to `ignore`"))
}
