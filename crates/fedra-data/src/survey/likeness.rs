//! Notices a site whose column is unlike the others', as when it has other units or other codes.
//!
//! The pooled deviation cannot show that, since the odd site inflates it.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::{Draft, Measure};
use super::fact::Fact;
use crate::cell::truth;
use crate::encoding::Encoding;
use crate::error::{list, quote};
use crate::table::Table;

/// A mean and a deviation over fewer values say little.
const MIN_VALUES: f64 = 10.0;
/// Every pair of sites is compared.
pub const MAX_COMPARED: usize = 100;

/// What is known of one site's columns.
#[derive(Default)]
pub struct Profile {
    /// The count, sum and sum of squares.
    moments: BTreeMap<String, [f64; 3]>,
    levels: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Copy)]
struct Spread {
    mean: f64,
    deviation: f64,
}

impl Profile {
    pub fn of_facts(facts: &BTreeSet<String>) -> Profile {
        let mut profile = Profile::default();
        for fact in facts.iter().filter_map(|fact| Fact::read(fact)) {
            if let Fact::Level { column, key } = fact {
                profile.levels.entry(column.into()).or_default().insert(truth::unified(key).into());
            }
        }
        profile
    }

    /// From one site's answer to `draft`, or from their sum.
    pub fn of_figures(draft: &Draft, mut figures: &[f64]) -> Profile {
        let mut profile = Profile::default();
        let label =
            (crate::column_key(&draft.spec.label), draft.target.is_none() && draft.classes.is_empty());
        for (feature, measure) in draft.features.iter().zip(&draft.measures) {
            let own = figures.split_off(..measure.figures(feature)).filter(|_| *measure == Measure::Moments);
            profile
                .moments
                .extend(own.and_then(|own| own.try_into().ok()).map(|own| (feature.name.clone(), own)));
        }
        profile.moments.extend(figures.try_into().ok().filter(|_| label.1).map(|own| (label.0, own)));
        profile
    }

    /// How many values each column of numbers has.
    pub fn counts(&self) -> BTreeMap<String, f64> {
        self.moments.iter().map(|(column, moments)| (column.clone(), moments[0])).collect()
    }

    /// The columns that have no figures here, though they have in `all`.
    pub fn lacks(&self, all: &Profile) -> Vec<String> {
        let empty = self
            .moments
            .iter()
            .filter(|(column, own)| own[0] == 0.0 && all.moments.get(*column).is_some_and(|it| it[0] > 0.0));
        empty.map(|(column, _)| column.clone()).collect()
    }
}

impl Table {
    pub fn profile(&self, rows: &[u32]) -> Profile {
        let mut profile = Profile::default();
        for column in self.features.iter().chain([&self.label]) {
            match column.values.categories() {
                Some(_) if column.key == self.label.key => {}
                Some(own) => {
                    let levels = own
                        .levels
                        .iter()
                        .filter(|it| it.rows > 1)
                        .map(|it| truth::unified(&it.key).to_owned());
                    profile.levels.insert(column.key.clone(), levels.collect());
                }
                None => _ = profile.moments.insert(column.key.clone(), self.moments(column, rows, false)),
            }
        }
        profile
    }

    /// Warnings for a site that knows only the totals: the `encoding`, and the `counts` of values behind it.
    pub fn unlike_the_rest(
        &self,
        rows: &[u32],
        encoding: &Encoding,
        counts: &BTreeMap<String, f64>,
    ) -> Vec<String> {
        let scales = encoding.features.iter().filter_map(|feature| Some((&feature.name, feature.scale?)));
        let own = self.profile(rows).moments;
        let warnings = scales.chain([(&self.label.key, encoding.target)]).filter_map(|(column, scale)| {
            let (&own, &count) = own.get(column).zip(counts.get(column))?;
            let all = [count, count * scale.mean, count * (scale.deviation.powi(2) + scale.mean.powi(2))];
            let (rest, own) = (Spread::of([0, 1, 2].map(|at| all[at] - own[at]))?, Spread::of(own)?);
            // The rest may well include the odd site, and is then much wider than this one.
            (own.is_unlike(rest) && (own.deviation > rest.deviation / 10.0 || own.mean.abs() < rest.mean.abs() / 10.0)).then(|| {
                format!("column {}: it has {own} here, and {rest} at the other sites together; check its units", quote(column))
            })
        });
        crate::error::located(&self.path, warnings).collect()
    }
}

/// A warning for each column in which some of the named `sites` are unlike most others.
pub fn compare(sites: &[(String, Profile)]) -> Vec<String> {
    let mut warnings = Vec::new();
    for column in BTreeSet::from_iter(sites.iter().flat_map(|(_, site)| site.moments.keys())) {
        let spreads = Vec::from_iter(
            sites.iter().filter_map(|(name, it)| Some((name, Spread::of(*it.moments.get(column)?)?))),
        );
        let is_odd = |own: Spread| {
            2 * spreads.iter().filter(|(_, other)| own.is_unlike(*other)).count() >= spreads.len()
        };
        let (odd, usual): (Vec<_>, Vec<_>) = spreads.iter().partition(|(_, own)| is_odd(*own));
        if !odd.is_empty() {
            let shown = odd.into_iter().take(4).chain(usual.into_iter().take(1));
            warnings.push(format!(
                "column {} differs widely between sites: {}; if the units differ, a table file converts them",
                quote(column),
                Vec::from_iter(shown.map(|(name, spread): &(_, Spread)| format!("{name} has {spread}")))
                    .join(", ")
            ));
        }
    }
    for column in BTreeSet::from_iter(sites.iter().flat_map(|(_, site)| site.levels.keys())) {
        let levels =
            Vec::from_iter(sites.iter().filter_map(|(name, site)| Some((name, site.levels.get(column)?))));
        let others = |site: &String| {
            Vec::from_iter(levels.iter().filter(|(name, _)| *name != site).flat_map(|(_, it)| *it))
        };
        let is_apart = |(name, own): &&(&String, &BTreeSet<String>)| {
            own.len() > 1
                && Some(others(name))
                    .is_some_and(|all| !all.is_empty() && all.iter().all(|it| !own.contains(*it)))
        };
        warnings.extend(levels.iter().find(is_apart).map(|(name, own)| {
            format!(
                "column {}: {name} shares no level with the other sites, having {} where they have {}; \
                 if these mean the same, a table file recodes them",
                quote(column),
                list(*own),
                list(BTreeSet::from_iter(others(name)))
            )
        }));
    }
    warnings
}

impl Spread {
    fn of([count, sum, squares]: [f64; 3]) -> Option<Spread> {
        let (mean, variance) = (sum / count, squares / count - (sum / count).powi(2));
        (count >= MIN_VALUES && variance > -1e-9 * mean * mean)
            .then(|| Spread { mean, deviation: variance.max(0.0).sqrt() })
    }

    fn is_unlike(self, other: Spread) -> bool {
        let (narrow, wide) = (self.deviation.min(other.deviation), self.deviation.max(other.deviation));
        let gap = (self.mean - other.mean).abs();
        // A column that is constant at a site, such as its number of beds, says nothing about units.
        narrow > 1e-7 * self.mean.abs().max(other.mean.abs())
            && (gap > (3.0 * narrow).max(1.5 * wide) || wide > 10.0 * narrow)
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let places = (1.0 - self.deviation.log10().floor()).clamp(0.0, 9.0) as usize;
        write!(f, "mean {:.places$} ± {:.places$}", self.mean, self.deviation)
    }
}
