//! Survival curves, from the totals of events and censored rows on a common grid of times.

mod curve;

use curve::Tallies;
use fedra_data::{Formula, Series};
use serde::{Deserialize, Serialize};

use crate::analysis::{Analysis, Fault, Leaves, MALFORMED, Sets};
use crate::cases::{Cases, Counted, Wanted};
use crate::findings::{Body, Finding, Survival};
use crate::rows::{Rows, Scope};
use crate::sums::{Sums, check_size};

/// The grid's length is a power of two, up to this one.
const MAX_POWER: usize = 40;
const MAX_GROUPS: usize = 1000;
/// A time this near a multiple of the step, in steps, is on it.
const ROUNDING: f64 = 1e-7;

pub struct KaplanMeier {
    pub formula: Formula,
    pub step: f64,
    pub min_count: u32,
}

pub struct Sample {
    cases: Cases,
    /// Each row's place among the combinations of the variables' levels.
    groups: Vec<usize>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Question {
    #[default]
    Count,
    /// How long a grid these groups need.
    Reach(Vec<usize>),
    Tally {
        groups: Vec<usize>,
        len: usize,
        event: f64,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    question: Question,
    counted: Counted,
    notes: Vec<String>,
    is_rounded: bool,
}

impl Analysis for KaplanMeier {
    type Sample = Sample;
    type State = State;
    type Question = Question;

    fn sample(&self, rows: &Rows, scope: &Scope) -> Result<Sample, Fault> {
        if self.level_counts(scope).fold(1usize, |product, levels| product.saturating_mul(levels.max(1)))
            > MAX_GROUPS
        {
            return Err(format!(
                "it has over {MAX_GROUPS} groups; band a column of numbers in `data.derive`"
            ));
        }
        let cases = Cases::new(&self.wanted(), rows, scope)?;
        let mut groups = vec![0; cases.len()];
        for (series, levels) in cases.variables.iter().zip(self.level_counts(scope)) {
            let Series::Codes(codes) = series else { unreachable!("a curve's variables are factors") };
            let place = |group: usize, code: u32| {
                if (code as usize) < levels {
                    group.saturating_mul(levels).saturating_add(code as usize)
                } else {
                    usize::MAX
                }
            };
            groups.iter_mut().zip(&**codes).for_each(|(group, &code)| *group = place(*group, code));
        }
        Ok(Sample { cases, groups })
    }

    fn ask(&self, state: &State) -> Question {
        state.question.clone()
    }

    fn answer(
        &self,
        question: &Question,
        Sample { cases, groups }: &Sample,
        scope: &Scope,
    ) -> Result<Sums, Fault> {
        let (mut sums, all) = (Sums::default(), self.group_names(scope).len());
        let places = |asked: &[usize]| Vec::from_iter((0..all).map(|group| asked.binary_search(&group).ok()));
        let rows = |places: Vec<Option<usize>>| {
            groups.iter().enumerate().filter_map(move |(row, &group)| Some((row, (*places.get(group)?)?)))
        };
        match question {
            Question::Count => {
                cases.count(&self.wanted(), scope, self.min_count, &mut sums);
                sums.counts.extend(cases.people.count(
                    groups.iter().copied().enumerate(),
                    all,
                    self.min_count,
                ));
            }
            Question::Reach(asked) => {
                let (mut powers, mut is_rounded) = ([false; MAX_POWER + 1], false);
                for (row, _) in rows(places(asked)) {
                    let bits = usize::BITS - self.tick(cases.stops[row]).leading_zeros();
                    powers[(bits as usize).min(MAX_POWER)] = true;
                    let mut times =
                        cases.starts.iter().chain([&cases.stops]).map(|times| times[row] / self.step);
                    is_rounded |= times.any(|steps| (steps - steps.round()).abs() > ROUNDING);
                }
                sums.counts.extend(powers.into_iter().chain([is_rounded]));
            }
            &Question::Tally { groups: ref asked, len, event } => {
                let kinds = self.kinds();
                check_size([asked.len().max(1), len, kinds], "raise `time_step`, or use fewer groups")?;
                let (mut counts, last) =
                    (vec![0u32; asked.len() * kinds * len], len.checked_sub(1).ok_or(MALFORMED)?);
                for (row, group) in rows(places(asked)) {
                    let mut add =
                        |kind: usize, tick: usize| counts[(group * kinds + kind) * len + tick.min(last)] += 1;
                    let stop = self.tick(cases.stops[row]);
                    add(usize::from(cases.outcome[row] != event), stop);
                    // A row is at risk from the tick after its start, and at least on its last.
                    cases
                        .starts
                        .iter()
                        .for_each(|starts| add(2, (self.tick(starts[row]).saturating_add(1)).min(stop)));
                }
                sums.counts.extend(counts);
            }
        }
        Ok(sums)
    }

    fn step(&self, state: &mut State, mut totals: Sums, scope: &Scope) -> Result<Option<Finding>, Fault> {
        state.question = match std::mem::take(&mut state.question) {
            Question::Count => {
                state.counted = Cases::take_counts(&self.wanted(), scope, self.min_count, &mut totals)?;
                Question::Reach(self.take_groups(&mut totals, &mut state.notes, scope)?)
            }
            Question::Reach(groups) => {
                let power =
                    totals.counts.take(MAX_POWER + 1).iter().rposition(|&sites| sites > 0.0).unwrap_or(0);
                state.is_rounded = totals.counts.pop() > 0.0;
                Question::Tally { groups, len: 1 << power, event: state.counted.event }
            }
            Question::Tally { groups, len, .. } => {
                return Ok(Some(self.finding(state, &groups, len, totals, scope)));
            }
        };
        Ok(None)
    }

    fn leaves(&self) -> Leaves {
        let entries = if self.kinds() > 2 { "began, " } else { "" };
        let sums = format!(
            "its number of complete rows, how far its times reach, and for each group how many rows {entries}had an \
             event or were censored at each time, in steps of {}",
            self.step
        );
        Leaves { sums, scores: None }
    }

    fn sets(&self, Sample { cases, .. }: &Sample, _: &Scope) -> Sets {
        let unmasked =
            (cases.len() > 0).then(|| "shows the time of each event here, often that of one person".into());
        let times = self.formula.times.iter().flat_map(|(start, stop)| start.iter().chain([stop]));
        let aims = times.filter(|time| time.column().is_some_and(fedra_data::is_identifier_name)).map(|time| {
format!("publishes every `{time}` with its group and its event, and that column seems to identify people")});
        Sets {
            rows: vec![("complete rows".into(), cases.rows.clone())],
            unmasked: unmasked.into_iter().collect(),
            aims: aims.collect(),
        }
    }

    fn used_rows(&self, sample: &Sample) -> Vec<u32> {
        sample.cases.rows.clone()
    }
}

impl KaplanMeier {
    fn wanted(&self) -> Wanted<'_> {
        Wanted { formula: &self.formula, family: None, weights: None, event_level: None }
    }

    /// Events, censored rows and, with start times, entries.
    fn kinds(&self) -> usize {
        if matches!(self.formula.times, Some((Some(_), _))) { 3 } else { 2 }
    }

    fn tick(&self, time: f64) -> usize {
        (time / self.step - ROUNDING).ceil() as usize
    }

    fn level_counts(&self, scope: &Scope) -> impl Iterator<Item = usize> {
        self.formula.variables.iter().map(|variable| scope.levels(variable).map_or(0, <[String]>::len))
    }

    fn group_names(&self, scope: &Scope) -> Vec<String> {
        let each =
            self.formula.variables.iter().map(|variable| scope.levels(variable).unwrap_or_default().to_vec());
        let crossed = each.reduce(|names, levels| {
            names.iter().flat_map(|name| levels.iter().map(move |level| format!("{name}, {level}"))).collect()
        });
        crossed.unwrap_or(vec!["overall".into()])
    }

    /// The groups that have enough people to be asked about.
    fn take_groups(
        &self,
        totals: &mut Sums,
        notes: &mut Vec<String>,
        scope: &Scope,
    ) -> Result<Vec<usize>, Fault> {
        let (names, enough) = (self.group_names(scope), f64::from(self.min_count));
        let people = totals.counts.take(names.len());
        let small = names.iter().zip(&people).filter(|(_, people)| (1.0..enough).contains(*people));
        let small = Vec::from_iter(small.map(|(name, _)| format!("`{name}`")));
        notes.extend((!small.is_empty()).then(|| {
            format!(
                "Groups of fewer than {enough} people are left out of the curves and the test: {}.",
                small.join(", ")
            )
        }));
        let asked = Vec::from_iter((0..names.len()).filter(|&group| people[group] >= enough));
        if asked.is_empty() {
            Err(format!("no group has {enough} people, at all sites together"))
        } else {
            Ok(asked)
        }
    }

    fn finding(
        &self,
        state: &mut State,
        groups: &[usize],
        len: usize,
        mut totals: Sums,
        scope: &Scope,
    ) -> Finding {
        let (names, mut notes) = (self.group_names(scope), std::mem::take(&mut state.notes));
        let tallies = Vec::from_iter(groups.iter().map(|_| {
            let (events, censored) = (totals.counts.take(len), totals.counts.take(len));
            Tallies::new(events, censored, (self.kinds() > 2).then(|| totals.counts.take(len)))
        }));
        let marks = curve::marks(&tallies, self.step);
        let curves = Vec::from_iter(
            groups.iter().zip(&tallies).map(|(&at, it)| it.curve(&names[at], self.step, &marks)),
        );
        let events = curves.iter().fold(0u64, |sum, curve| sum.saturating_add(curve.events));
        notes.extend(state.is_rounded.then(|| {
            format!(
                "Times are rounded up to multiples of {}; a smaller `time_step` keeps more of them.",
                self.step
            )
        }));
        notes.extend(
            (events == 0).then(|| format!("There are no events: `{}` is never 1.", self.formula.outcome)),
        );
        notes.extend(state.counted.note(&self.formula));
        Finding {
            rows: curves.iter().fold(0u64, |sum, curve| sum.saturating_add(curve.rows)),
            rows_incomplete: state.counted.incomplete as u64,
            events: Some(events),
            notes,
            body: Body::Survival(Survival {
                time_step: self.step,
                is_rounded: state.is_rounded,
                curves,
                log_rank: curve::log_rank(&tallies),
            }),
        }
    }
}
