//! Table 1: counts, means and exact quartiles, overall and by group.
//!
//! A *set* is all rows, which is set 0, or one group. The last group has the rows without a value to group by.

mod differences;
mod hiding;
mod quartiles;
mod sample;

use fedra_data::Variable;
use quartiles::{Bracket, Search};
use sample::Sample;
use serde::{Deserialize, Serialize};

use crate::analysis::{Analysis, Fault, Leaves, MALFORMED, Sets};
use crate::findings::{Body, Described, Description, Finding};
use crate::rows::{Rows, Scope, strays_in};
use crate::sums::{Sums, check_size};

const OVERALL: &str = "overall";
const NO_GROUP: &str = "(missing)";

pub struct Describe {
    pub columns: Vec<Variable>,
    pub by: Option<Variable>,
    pub min_count: u32,
}

/// A column, and a set.
type Place = (usize, usize);

#[derive(Serialize, Deserialize)]
pub enum Question {
    Count,
    Sum(Vec<Place>),
    /// The deviations from these rough means, and their squares.
    Deviations(Vec<(Place, f64)>),
    Ranks(Vec<(Place, Bracket)>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    stage: Stage,
    rows: u64,
    /// The rows of each set, unless they are hidden. An empty last group is left out.
    sizes: Vec<Option<u64>>,
    /// For each column and set, unless all of that is hidden.
    tallies: Vec<Vec<Option<Tally>>>,
    numbers: Vec<Numbers>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Stage {
    #[default]
    Count,
    Sum,
    Deviations,
    Ranks,
}

#[derive(Clone, Serialize, Deserialize)]
struct Tally {
    valued: f64,
    missing: f64,
    /// The rows of each level, unless they are hidden.
    levels: Vec<Option<f64>>,
}

/// What is known of a column of numbers in one set.
#[derive(Serialize, Deserialize)]
struct Numbers {
    place: Place,
    count: f64,
    mean: f64,
    variance: Option<f64>,
    search: Search,
}

impl Analysis for Describe {
    type Sample = Sample;
    type State = State;
    type Question = Question;

    fn sample(&self, rows: &Rows, scope: &Scope) -> Result<Sample, Fault> {
        let cells =
            self.columns.iter().map(|column| scope.levels(column).map_or(1, <[String]>::len) + 1).sum();
        check_size(
            [2, cells, self.set_names(scope).len()],
            "describe fewer columns, or those with fewer levels",
        )?;
        Sample::new(self, rows, scope)
    }

    fn ask(&self, State { stage, numbers, .. }: &State) -> Question {
        let numbers = numbers.iter();
        match stage {
            Stage::Count => Question::Count,
            Stage::Sum => Question::Sum(numbers.map(|it| it.place).collect()),
            Stage::Deviations => Question::Deviations(numbers.map(|it| (it.place, it.mean)).collect()),
            Stage::Ranks => Question::Ranks(
                numbers
                    .flat_map(|it| it.search.brackets().into_iter().map(|bracket| (it.place, bracket)))
                    .collect(),
            ),
        }
    }

    fn answer(&self, question: &Question, sample: &Sample, _: &Scope) -> Result<Sums, Fault> {
        let (mut sums, values) = (Sums::default(), |place: &Place| sample.sorted(*place).ok_or(MALFORMED));
        match question {
            Question::Count => sample.count(self.min_count, &mut sums),
            Question::Sum(places) => places
                .iter()
                .try_for_each(|it| values(it).map(|values| sums.reals.push(values.iter().sum::<f64>())))?,
            Question::Deviations(means) => {
                for (place, mean) in means {
                    let deviations = values(place)?.iter().map(|value| value - mean);
                    sums.reals.extend([pairwise(deviations.clone()), pairwise(deviations.map(|it| it * it))]);
                }
            }
            Question::Ranks(brackets) => {
                check_size(
                    [brackets.len(), Bracket::MOST_COUNTS],
                    "describe fewer columns, or in fewer groups",
                )?;
                brackets
                    .iter()
                    .try_for_each(|(place, it)| values(place).map(|values| it.count(values, &mut sums)))?
            }
        }
        Ok(sums)
    }

    fn step(&self, state: &mut State, mut totals: Sums, scope: &Scope) -> Result<Option<Finding>, Fault> {
        let numbers = state.numbers.iter_mut();
        state.stage = match state.stage {
            Stage::Count => self.take_counts(state, &mut totals, scope).map(|()| Stage::Sum)?,
            Stage::Sum => {
                numbers.for_each(|it| it.mean = totals.reals.pop() / it.count);
                Stage::Deviations
            }
            Stage::Deviations => {
                numbers.for_each(|it| it.take_deviations(totals.reals.pop(), totals.reals.pop()));
                Stage::Ranks
            }
            Stage::Ranks => {
                numbers.for_each(|it| it.search.narrow(&mut totals));
                Stage::Ranks
            }
        };
        let is_open = |it: &Numbers| it.search.quartiles().is_none();
        Ok((!state.numbers.iter().any(is_open)).then(|| self.finding(state, scope)))
    }

    fn leaves(&self) -> Leaves {
        let groups =
            self.by.as_ref().map_or(String::new(), |by| format!(", overall and in each group of `{by}`"));
        let sums = format!(
            "for each of its columns{groups}, how many rows have each category or no value; and for numbers their sum, \
             their sum of squares, and how many lie below and at thresholds that close in on the quartiles"
        );
        Leaves { sums, scores: None }
    }

    fn sets(&self, sample: &Sample, scope: &Scope) -> Sets {
        sample.sets(self, scope)
    }

    fn used_rows(&self, sample: &Sample) -> Vec<u32> {
        (0..sample.len() as u32).collect()
    }
}

impl Describe {
    fn set_names(&self, scope: &Scope) -> Vec<String> {
        let Some(levels) = self.by.as_ref().and_then(|by| scope.levels(by)) else {
            return vec![OVERALL.into()];
        };
        let overall = if levels.iter().any(|level| level == OVERALL) { "(overall)" } else { OVERALL };
        [overall]
            .into_iter()
            .chain(levels.iter().map(String::as_str))
            .chain([NO_GROUP])
            .map(String::from)
            .collect()
    }

    /// Reads what [`Sample::count`] sent, and decides what stays hidden. Nothing more is asked of that.
    fn take_counts(&self, state: &mut State, totals: &mut Sums, scope: &Scope) -> Result<(), Fault> {
        let (sets, min_count) = (self.set_names(scope).len(), self.min_count);
        if let Some(variable) = self.columns.iter().chain(&self.by).find(|_| totals.counts.pop() > 0.0) {
            return Err(strays_in(variable, min_count));
        }
        let mut line = || hiding::Line::take(&mut totals.counts, sets, min_count);
        let mut sizes = line();
        if sizes.counts[0] == 0.0 || sizes.is_hidden[0] {
            return Err(format!("fewer than {min_count} people are in the study, at all sites together"));
        }
        let shown = if sets > 1 && sizes.counts[sets - 1] == 0.0 { sets - 1 } else { sets };
        sizes.truncate(shown);
        sizes.complete();
        for (column, variable) in self.columns.iter().enumerate() {
            let mut valued = line();
            let mut levels = Vec::from_iter(scope.levels(variable).into_iter().flatten().map(|_| line()));
            levels.iter_mut().chain([&mut valued]).for_each(|line| line.truncate(shown));
            valued.hide_like(&sizes);
            levels.iter_mut().for_each(|level| level.hide_like(&valued));
            hiding::complete_table(&mut levels);
            let tallies = (0..shown).map(|set| {
                let (valued, levels) =
                    (valued.get(set)?, levels.iter().map(|level| level.get(set)).collect());
                Some(Tally { valued, missing: sizes.counts[set] - valued, levels })
            });
            state.tallies.push(tallies.collect());
            let counts =
                (0..shown).filter_map(|set| Some((set, valued.get(set).filter(|&count| count > 0.0)?)));
            state.numbers.extend(counts.filter(|_| scope.levels(variable).is_none()).map(|(set, count)| {
                Numbers { place: (column, set), count, mean: 0.0, variance: None, search: Search::new(count) }
            }));
        }
        state.sizes = (0..shown).map(|set| sizes.get(set).map(|rows| rows as u64)).collect();
        state.rows = sizes.counts[0] as u64;
        Ok(())
    }

    fn finding(&self, state: &State, scope: &Scope) -> Finding {
        let (names, mut cells) = (self.set_names(scope), Vec::new());
        // The rows without a group take no part in a difference between groups.
        let groups = 1..(names.len() - 1).max(1);
        for (column, (variable, tallies)) in self.columns.iter().zip(&state.tallies).enumerate() {
            let own = Vec::from_iter(state.numbers.iter().filter(|it| it.place.0 == column));
            let numbers = |set: usize| own.iter().find(|it| it.place.1 == set);
            let filled =
                || groups.clone().filter(|&set| tallies[set].as_ref().is_none_or(|it| it.valued > 0.0));
            let smd = match scope.levels(variable) {
                Some(_) => differences::of_shares(filled().map(|set| tallies[set].as_ref()?.shares())),
                None => differences::of_means(
                    filled().map(|set| numbers(set).and_then(|it| Some((it.mean, it.variance?)))),
                ),
            };
            let is_date = variable.as_use().is_some_and(|it| scope.schema.has_dates(&it));
            let cell = |set: usize| Described {
                column: variable.to_string(),
                group: names[set].clone(),
                missing: tallies[set].as_ref().map(|tally| tally.missing as u64),
                smd,
                is_date,
                ..Described::default()
            };
            let Some(levels) = scope.levels(variable) else {
                cells.extend((0..tallies.len()).map(|set| Described {
                    n: tallies[set].as_ref().map(|tally| tally.valued as u64),
                    mean: numbers(set).map(|it| it.mean),
                    sd: numbers(set).and_then(|it| it.variance).map(f64::sqrt),
                    quartiles: numbers(set).and_then(|it| it.search.quartiles()),
                    ..cell(set)
                }));
                continue;
            };
            for (place, level) in levels.iter().enumerate() {
                cells.extend(tallies.iter().enumerate().map(|(set, tally)| {
                    let rows = tally.as_ref().and_then(|tally| Some((tally.levels[place]?, tally.valued)));
                    let percent =
                        rows.filter(|(_, valued)| *valued > 0.0).map(|(rows, valued)| 100.0 * rows / valued);
                    Described {
                        level: Some(level.clone()),
                        n: rows.map(|(rows, _)| rows as u64),
                        percent,
                        ..cell(set)
                    }
                }));
            }
        }
        let note = format!(
            "Figures of fewer than {} people are hidden, and so are those that would give them away by subtraction.",
            self.min_count
        );
        let notes = Vec::from_iter(cells.iter().any(|cell| cell.n.is_none()).then_some(note));
        let groups = names.into_iter().zip(state.sizes.iter().copied()).collect();
        let body = Body::Description(Description { groups, cells });
        Finding { rows: state.rows, rows_incomplete: 0, events: None, notes, body }
    }
}

impl Tally {
    fn shares(&self) -> Option<Vec<f64>> {
        self.levels.iter().map(|rows| Some((*rows)? / self.valued)).collect()
    }
}

impl Numbers {
    fn take_deviations(&mut self, sum: f64, squares: f64) {
        self.mean += sum / self.count;
        let squares = (squares - sum * sum / self.count).max(0.0);
        self.variance = (self.count > 1.0).then(|| squares / (self.count - 1.0));
        self.search.begin(self.mean, (squares / self.count).sqrt());
    }
}

/// A sum in blocks, whose rounding error stays small over millions of terms.
fn pairwise(terms: impl Iterator<Item = f64>) -> f64 {
    Vec::from_iter(terms).chunks(1024).map(|block| block.iter().sum::<f64>()).sum()
}
