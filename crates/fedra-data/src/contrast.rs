//! An encoding's inputs as a reader knows them: by column and level, in the columns' own units.

use std::ops::Range;

use crate::cell::Kind;
use crate::cell::text::{column_key, value_key};
use crate::encoding::{Compact, Encoding, Feature};
use crate::error::{counted, quote};
use crate::table::Table;

const MAX_NAMED: usize = 5;

/// A column of categories.
pub struct CategoryInputs<'a> {
    feature: &'a Feature,
    /// Its place among the features.
    place: usize,
    /// Those of its levels, then "missing" and "other".
    pub inputs: Range<usize>,
}

impl CategoryInputs<'_> {
    pub fn levels(&self) -> Range<usize> {
        self.inputs.start..self.inputs.end - 2
    }

    fn level(&self, input: usize) -> &str {
        let mut names = self.feature.levels.iter().map(String::as_str).chain(["(missing)", "(other)"]);
        names.nth(input - self.inputs.start).unwrap_or_default()
    }

    fn input_of(&self, level: &str) -> Option<usize> {
        Some(self.inputs.start + self.feature.level_index(&value_key(level))?)
    }
}

/// A change in one column. A linear model answers it with `scale` times the weight of `input`, less that of `reference`.
pub struct Contrast {
    pub name: String,
    pub input: usize,
    pub reference: Option<usize>,
    pub scale: f64,
}

impl Encoding {
    pub(crate) fn placed_features(&self) -> impl Iterator<Item = (&Feature, Range<usize>)> {
        self.features.iter().scan(0, |next, feature| {
            *next += feature.width();
            Some((feature, *next - feature.width()..*next))
        })
    }

    pub fn categories(&self) -> impl Iterator<Item = CategoryInputs<'_>> {
        let all =
            self.placed_features().enumerate().filter(|(_, (feature, _))| feature.kind == Kind::Category);
        all.map(|(place, (feature, inputs))| CategoryInputs { feature, place, inputs })
    }

    /// Each number's step, and each level against its column's reference. Inputs that are `untrained` are left out, and
    /// so are "missing" and "other" where that is unknown. `spellings` are names and levels as the files have them.
    pub fn contrasts(
        &self,
        references: &[(&str, &str)],
        untrained: Option<&[u32]>,
        spellings: &[String],
    ) -> Vec<Contrast> {
        let spec = &self.spec;
        let (names, levels) = (spec.names(spellings), spec.level_names(spellings));
        let name_of = |feature: &Feature| names(&feature.name);
        let numbers = self.placed_features().filter_map(|(feature, inputs)| {
            let deviation = feature.scale?.deviation;
            let (step, unit) = (round_step(deviation), if feature.kind == Kind::Date { " days" } else { "" });
            let name = format!("{}, per {step}{unit}", name_of(feature));
            Some(Contrast { name, input: inputs.start, reference: None, scale: step / deviation })
        });
        let mut contrasts = Vec::from_iter(numbers);
        for column in self.categories() {
            let is_trained = |input: &usize| {
                untrained
                    .map_or(column.levels().contains(input), |it| it.binary_search(&(*input as u32)).is_err())
            };
            let Some(reference) = self.reference_input(&column, references, is_trained) else { continue };
            let spelt = |input| levels(column.level(input));
            contrasts.extend(
                column.inputs.clone().filter(|input| *input != reference && is_trained(input)).map(|input| {
                    let name =
                        format!("{}: {} vs {}", name_of(column.feature), spelt(input), spelt(reference));
                    Contrast { name, input, reference: Some(reference), scale: 1.0 }
                }),
            );
        }
        contrasts
    }

    /// The input of the level that a column's others are compared with.
    pub fn reference_input(
        &self,
        column: &CategoryInputs,
        references: &[(&str, &str)],
        is_trained: impl Fn(&usize) -> bool,
    ) -> Option<usize> {
        let is_named = |name: &str| column_key(name) == column.feature.name;
        let stated = references.iter().filter(|(name, _)| is_named(name)).map(|(_, level)| *level);
        let listed =
            self.spec.levels.iter().filter(|(name, _)| is_named(name)).flat_map(|(_, levels)| levels);
        let preferred = stated.chain(listed.map(String::as_str)).filter_map(|level| column.input_of(level));
        preferred.chain(column.inputs.clone()).find(is_trained)
    }

    /// A warning for each of `references` that is not a level of this model.
    pub fn stray_references(&self, references: &[(&str, &str)]) -> Vec<String> {
        let is_level = |name: &str, level| {
            self.categories().any(|it| it.feature.name == column_key(name) && it.input_of(level).is_some())
        };
        let strays = references.iter().filter(|(name, level)| !is_level(name, level));
        strays
            .map(|(name, level)| {
                format!(
                    "`data.reference` is not used for {}: the model has no level {} of such a column",
                    quote(name),
                    quote(level)
                )
            })
            .collect()
    }

    /// A warning about the cells of `rows` that fall on `untrained` inputs or, where those are unknown, may do so.
    pub fn untrained_cells(&self, rows: &Compact, untrained: Option<&[u32]>) -> Option<String> {
        let mut found = Vec::new();
        for column in self.categories().filter(|_| !self.is_unscaled) {
            let mut counts = vec![0; column.inputs.len()];
            for &input in rows.cells.iter().skip(column.place).step_by(rows.places.len()) {
                counts[input as usize - column.inputs.start] += 1;
            }
            let is_doubtful = |input: usize| {
                untrained.map_or(input == column.levels().end, |it| it.binary_search(&(input as u32)).is_ok())
            };
            // "Other" has a warning of its own.
            let doubtful = (column.inputs.start..=column.levels().end)
                .zip(counts)
                .filter(|&(input, count)| count > 0 && is_doubtful(input));
            found.extend(doubtful.map(|(input, count)| {
                format!(
                    "{} is {} in {}",
                    quote(&column.feature.name),
                    column.level(input),
                    counted(count, "row")
                )
            }));
        }
        let more = if found.len() > MAX_NAMED { "; and more" } else { "" };
        found.truncate(MAX_NAMED);
        let meaning = match untrained {
            Some(_) => {
                "training never saw these values, so each counts as the average of its column's levels"
            }
            None => {
                "the model does not say whether training saw these blanks, and if it did not, their effect is arbitrary"
            }
        };
        (!found.is_empty()).then(|| format!("{meaning}: {}{more}", found.join("; ")))
    }
}

impl Table {
    /// How the file writes the `encoding`'s columns and levels, where that differs from their keys.
    pub fn spellings(&self, encoding: &Encoding) -> Vec<String> {
        let mut spellings = Vec::new();
        for (feature, column) in encoding.features.iter().zip(&self.features) {
            spellings.extend((column.name != column.key).then(|| column.name.clone()));
            let levels = column.values.categories().into_iter().flat_map(|it| &it.levels);
            let known = levels
                .filter(|level| *level.shown() != *level.key && feature.level_index(&level.key).is_some());
            spellings.extend(known.map(|level| level.shown().to_owned()));
        }
        spellings
    }
}

/// The largest of 1, 2 and 5 times a power of ten that is not far above `deviation`.
fn round_step(deviation: f64) -> f64 {
    let power = (1.3 * deviation).log10().floor();
    let leading =
        [5, 2, 1].into_iter().find(|&it| f64::from(it) * 10f64.powf(power) <= 1.3 * deviation).unwrap_or(1);
    format!("{leading}e{power}").parse().unwrap_or(deviation)
}
