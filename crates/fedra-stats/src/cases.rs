//! The rows that have every value that a formula needs. The others are dropped and counted, never imputed.

use std::sync::Arc;

use fedra_data::{Formula, MISSING, Reading, Series, Use, Variable};
use fedra_job::settings::Family;

use crate::analysis::Fault;
use crate::rows::{People, Rows, Scope, has_strays, picked, recode, strays_in};
use crate::sums::Sums;

type Numbers = Arc<Vec<f64>>;

/// What a formula takes from a site's rows.
pub struct Wanted<'a> {
    pub formula: &'a Formula,
    /// Survival has none.
    pub family: Option<Family>,
    pub weights: Option<&'a Variable>,
    /// For a binomial outcome with two levels, the place of the one that is the event.
    pub event_level: Option<usize>,
}

pub struct Cases {
    /// Their places among the site's rows.
    pub rows: Vec<u32>,
    pub incomplete: usize,
    pub people: People,
    /// One for each of the formula's.
    pub variables: Vec<Series>,
    pub outcome: Numbers,
    pub starts: Option<Numbers>,
    pub stops: Numbers,
    pub weights: Option<Numbers>,
    /// The sum of the formula's offsets.
    pub offsets: Option<Numbers>,
    pub strata: Vec<Arc<Vec<u32>>>,
}

/// The totals of [`Cases::count`].
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Counted {
    pub rows: f64,
    pub incomplete: f64,
    /// The value of the outcome that is an event: 1 or, as R allows for survival, 2 beside 1.
    pub event: f64,
    pub events: f64,
}

impl Counted {
    /// What a reader must know about how the events were read.
    pub fn note(&self, Formula { outcome, .. }: &Formula) -> Option<String> {
        (self.event == 2.0)
            .then(|| format!("`{outcome}` is read as R reads it: 2 is an event, and 1 is censored."))
    }
}

impl Cases {
    pub fn new(wanted: &Wanted, rows: &Rows, scope: &Scope) -> Result<Cases, Fault> {
        let Formula { outcome, times, variables, offsets, strata, .. } = wanted.formula;
        let numbers = |variable: &Variable| rows.numbers(variable, scope);
        let outcome = match wanted.event_level {
            Some(level) => recode(&rows.codes(outcome), &[level == 0, level == 1].map(f64::from)),
            None => numbers(outcome)?,
        };
        let variables = variables.iter().map(|it| series(it, rows, scope)).collect::<Result<Vec<_>, _>>()?;
        let starts = times.as_ref().and_then(|(start, _)| start.as_ref()).map(numbers).transpose()?;
        let stops = times.as_ref().map(|(_, stop)| numbers(stop)).transpose()?;
        let weights = wanted.weights.map(numbers).transpose()?;
        let offsets = sum_of(offsets.iter().map(numbers).collect::<Result<_, _>>()?);
        let strata =
            strata.iter().filter_map(|it| Some(rows.codes_of(&Use::new(it.column()?, Reading::Strata))));
        let strata = Vec::from_iter(strata);

        let others = [&starts, &stops, &weights, &offsets].into_iter().flatten().chain([&outcome]);
        let all = others.cloned().map(Series::Numbers).chain(strata.iter().cloned().map(Series::Codes));
        let complete = complete_rows(all.chain(variables.iter().cloned()), rows.len);
        let incomplete = rows.len - complete.len();
        let counts = |row: &u32| weights.as_ref().is_none_or(|weights| weights[*row as usize] != 0.0);
        let kept = Vec::from_iter(complete.into_iter().filter(counts));
        let pick = |numbers: Option<Numbers>| numbers.map(|numbers| picked(&numbers, &kept));
        let variables = variables.iter().map(|series| match series {
            Series::Numbers(numbers) => Series::Numbers(picked(numbers, &kept)),
            Series::Codes(codes) => Series::Codes(picked(codes, &kept)),
        });
        Ok(Cases {
            incomplete,
            people: rows.people.of_rows(&kept),
            variables: variables.collect(),
            outcome: picked(&outcome, &kept),
            starts: pick(starts),
            stops: pick(stops).unwrap_or_default(),
            weights: pick(weights),
            offsets: pick(offsets),
            strata: strata.iter().map(|codes| picked(codes, &kept)).collect(),
            rows: kept,
        })
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    pub fn offset(&self, row: usize) -> f64 {
        self.offsets.as_ref().map_or(0.0, |offsets| offsets[row])
    }

    /// Its rows, those that it dropped, whether it has each flaw, its people up to `enough`, and its outcomes of 0, 1, 2.
    pub fn count(&self, wanted: &Wanted, scope: &Scope, enough: u32, sums: &mut Sums) {
        sums.counts.extend([self.len() as f64, self.incomplete as f64]);
        sums.counts.extend(self.flaws(wanted, scope, enough).into_iter().map(|(has_it, _)| has_it));
        sums.counts.push(self.people.count_among(0..self.len(), enough));
        let has_events = matches!(wanted.family, None | Some(Family::Binomial));
        let rows_with =
            |value: f64| self.outcome.iter().filter(|&&it| has_events && it == value).count() as f64;
        sums.counts.extend([0.0, 1.0, 2.0].map(rows_with));
    }

    /// Reads the totals of [`Cases::count`], and fails where they leave nothing to analyse.
    pub fn take_counts(
        wanted: &Wanted,
        scope: &Scope,
        min_count: u32,
        totals: &mut Sums,
    ) -> Result<Counted, Fault> {
        let (rows, incomplete) = (totals.counts.pop(), totals.counts.pop());
        let flaws = Cases::new(wanted, &Rows::default(), scope)?.flaws(wanted, scope, min_count);
        if let Some((_, flaw)) = flaws.into_iter().find(|_| totals.counts.pop() > 0.0) {
            return Err(flaw);
        }
        let (people, [zeros, ones, twos]) = (totals.counts.pop(), [(); 3].map(|()| totals.counts.pop()));
        if rows == 0.0 {
            return Err("no row has every value that it needs".into());
        } else if people < min_count.into() {
            return Err(format!(
                "fewer than {min_count} people have every value that it needs, at all sites together"
            ));
        } else if zeros > 0.0 && twos > 0.0 {
            return Err(not_an_event(&wanted.formula.outcome));
        }
        let (event, events) = if twos > 0.0 { (2.0, twos) } else { (1.0, ones) };
        Ok(Counted { rows, incomplete, event, events })
    }

    /// Each way in which a value can be unusable: whether one here is, and the fault that says so.
    fn flaws(&self, wanted: &Wanted, scope: &Scope, min_count: u32) -> Vec<(bool, Fault)> {
        let Formula { outcome, times, variables, offsets, .. } = wanted.formula;
        let is_infinite =
            |numbers: &[f64]| numbers.iter().fold(false, |any, number| any | number.is_infinite());
        let unusable = |variable: &Variable| match scope.levels(variable) {
            Some(_) => strays_in(variable, min_count),
            None => format!(
                "`{variable}` is the logarithm of zero or less in some row; leave such rows out by `data.include`"
            ),
        };
        let mut flaws =
            Vec::from_iter(variables.iter().zip(&self.variables).map(|(variable, series)| match series {
                Series::Numbers(numbers) => (is_infinite(numbers), unusable(variable)),
                Series::Codes(codes) => (has_strays(codes), unusable(variable)),
            }));
        flaws.push((is_infinite(&self.outcome), unusable(outcome)));
        flaws.extend(
            self.offsets
                .as_ref()
                .zip(offsets.last())
                .map(|(values, last)| (is_infinite(values), unusable(last))),
        );
        let any = |values: &[f64], test: fn(f64) -> bool| values.iter().any(|&value| test(value));
        flaws.extend(match wanted.family {
            Some(Family::Gaussian) => None,
            Some(Family::Poisson) => Some((
                any(&self.outcome, |it| it < 0.0),
                format!("`{outcome}` is negative in some row, and a count cannot be"),
            )),
            Some(Family::Binomial) => {
                Some((any(&self.outcome, |it| it != 0.0 && it != 1.0), not_an_event(outcome)))
            }
            None => Some((any(&self.outcome, |it| ![0.0, 1.0, 2.0].contains(&it)), not_an_event(outcome))),
        });
        flaws.extend(self.weights.as_ref().map(|weights| {
            (
                any(weights, |it| !(0.0..f64::MAX).contains(&it)),
                "`data.weights` is negative in some row".into(),
            )
        }));
        flaws.extend(times.as_ref().map(|(start, stop)| match (start, &self.starts) {
            (Some(start), Some(starts)) => (
                starts.iter().zip(&*self.stops).any(|(start, stop)| !(0.0..*stop).contains(start) || stop.is_infinite()),
                format!("in some row `{start}` is negative, or `{stop}` is not after it; leave such rows out by `data.include`"),
            ),
            _ => (
                any(&self.stops, |it| !(0.0..f64::MAX).contains(&it)),
                format!("`{stop}` is negative in some row; leave such rows out by `data.include`"),
            ),
        }));
        flaws
    }
}

/// A variable as a term takes it.
pub fn series(variable: &Variable, rows: &Rows, scope: &Scope) -> Result<Series, Fault> {
    match variable {
        Variable::Site | Variable::Column(_) | Variable::Factor(_) if scope.levels(variable).is_some() => {
            Ok(Series::Codes(rows.codes(variable)))
        }
        _ => rows.numbers(variable, scope).map(Series::Numbers),
    }
}

pub fn sum_of(columns: Vec<Numbers>) -> Option<Numbers> {
    columns
        .into_iter()
        .reduce(|sum, more| Arc::new(sum.iter().zip(&*more).map(|(sum, more)| sum + more).collect()))
}

pub fn complete_rows(columns: impl Iterator<Item = Series>, len: usize) -> Vec<u32> {
    let mut is_complete = vec![true; len];
    for column in columns {
        let rows = is_complete.iter_mut();
        match column {
            Series::Numbers(numbers) => {
                rows.zip(&*numbers).for_each(|(row, number)| *row &= !number.is_nan())
            }
            Series::Codes(codes) => rows.zip(&*codes).for_each(|(row, &code)| *row &= code != MISSING),
        }
    }
    (0..len as u32).filter(|&row| is_complete[row as usize]).collect()
}

fn not_an_event(outcome: &Variable) -> Fault {
    format!(
        "`{outcome}` must be 0 or 1, or yes or no, and it has other values; say which are the event in `data.derive`, \
         as in `event = \"status > 0\"`"
    )
}
