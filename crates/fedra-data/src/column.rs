//! A column in its compact, typed form.

use std::sync::Arc;

use crate::cell::{Kind, truth};

#[derive(Clone, Debug)]
pub struct Column {
    /// The name as columns are compared.
    pub key: String,
    pub name: String,
    pub values: Values,
}

/// NaN stands for a missing number or date.
#[derive(Clone, Debug)]
pub enum Values {
    Empty,
    Numbers(Arc<Vec<f64>>),
    Dates(Arc<Vec<f64>>),
    Categories(Categories),
}

impl Values {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Empty => Kind::Empty,
            Self::Numbers(_) => Kind::Number,
            Self::Dates(_) => Kind::Date,
            Self::Categories(_) => Kind::Category,
        }
    }

    /// The number or date in a row, if there is one.
    pub fn number(&self, row: u32) -> Option<f64> {
        self.numbers().get(row as usize).copied().filter(|number| !number.is_nan())
    }

    /// Every row's number or date, or nothing for a column of another kind.
    pub fn numbers(&self) -> &[f64] {
        if let Self::Numbers(numbers) | Self::Dates(numbers) = self { numbers } else { &[] }
    }

    /// A row's number as a network takes it. Seven digits make a file of single precision give the same model as
    /// any other. A large number, such as a time in seconds, may need more.
    pub fn input(&self, row: u32) -> Option<f64> {
        self.number(row).map(|number| if number.abs() < 1e5 { f64::from(number as f32) } else { number })
    }

    /// Whether it holds only yes and no, in words or as 1 and 0.
    pub fn is_yes_no(&self) -> bool {
        match self {
            Self::Numbers(numbers) => numbers.iter().all(|&it| it == 0.0 || it == 1.0 || it.is_nan()),
            Self::Categories(categories) => {
                truth::is_column(categories.levels.iter().map(|level| &*level.key))
            }
            Self::Empty | Self::Dates(_) => false,
        }
    }

    /// The column of only these rows.
    pub fn of_rows(&self, rows: &[u32]) -> Values {
        match self {
            Self::Empty => Self::Empty,
            Self::Numbers(numbers) => Self::Numbers(picked(numbers, rows).into()),
            Self::Dates(days) => Self::Dates(picked(days, rows).into()),
            Self::Categories(categories) => Self::Categories(categories.of_rows(rows)),
        }
    }

    pub fn categories(&self) -> Option<&Categories> {
        if let Self::Categories(categories) = self { Some(categories) } else { None }
    }

    /// The first row that has a value.
    pub fn first_row(&self) -> Option<usize> {
        match self {
            Self::Empty => None,
            Self::Numbers(numbers) | Self::Dates(numbers) => numbers.iter().position(|n| !n.is_nan()),
            Self::Categories(categories) => categories.codes.iter().position(|&c| c != Categories::MISSING),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Categories {
    /// The distinct values, sorted by key.
    pub levels: Vec<Level>,
    /// For each row, an index into `levels`, or [`Self::MISSING`].
    pub codes: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct Level {
    pub key: Box<str>,
    /// The commonest spelling, where that is not the key.
    pub spelling: Option<Box<str>>,
    pub rows: u32,
    pub first_row: u32,
}

impl Level {
    pub fn shown(&self) -> &str {
        self.spelling.as_deref().unwrap_or(&self.key)
    }
}

impl Categories {
    pub const MISSING: u32 = u32::MAX;

    pub fn level(&self, row: u32) -> Option<&Level> {
        self.levels.get(self.codes[row as usize] as usize)
    }

    /// The column of only these rows, without the levels that none of them has.
    pub fn of_rows(&self, rows: &[u32]) -> Categories {
        let mut codes = picked(&self.codes, rows);
        let mut levels = Vec::from_iter(self.levels.iter().map(|level| Level { rows: 0, ..level.clone() }));
        for (&code, row) in codes.iter().zip(0..rows.len() as u32).rev() {
            levels
                .get_mut(code as usize)
                .into_iter()
                .for_each(|it| (it.rows, it.first_row) = (it.rows + 1, row));
        }
        let kept_before =
            |kept: &mut u32, level: &Level| Some(std::mem::replace(kept, *kept + u32::from(level.rows > 0)));
        let places = Vec::from_iter(levels.iter().scan(0, kept_before));
        codes
            .iter_mut()
            .for_each(|code| *code = places.get(*code as usize).copied().unwrap_or(Self::MISSING));
        levels.retain(|level| level.rows > 0);
        Categories { levels, codes }
    }

    /// How many of `rows` have each level.
    pub fn counts(&self, rows: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let mut counts = vec![0; self.levels.len()];
        for row in rows {
            counts.get_mut(self.codes[row as usize] as usize).into_iter().for_each(|count| *count += 1);
        }
        counts
    }

    pub fn find(&self, key: &str) -> Option<&Level> {
        self.levels.binary_search_by(|level| (*level.key).cmp(key)).ok().map(|index| &self.levels[index])
    }

    /// The levels that at least `min_count` people hold among `rows`. Without `people`, each row
    /// is a person.
    pub fn common_levels(
        &self,
        rows: impl IntoIterator<Item = u32>,
        people: Option<&[u32]>,
        min_count: u32,
    ) -> Vec<&Level> {
        let holders = match people {
            None => self.counts(rows),
            Some(people) => {
                let mut rows = Vec::from_iter(rows);
                let holder = |&row: &u32| (people[row as usize], self.codes[row as usize]);
                rows.sort_unstable_by_key(holder);
                rows.dedup_by_key(|row| holder(row));
                self.counts(rows)
            }
        };
        (self.levels.iter().zip(holders))
            .filter_map(|(level, holders)| (holders >= min_count).then_some(level))
            .filter(|level| level.key.len() <= crate::limits::LEVEL_BYTES)
            .collect()
    }
}

/// The code of a row without a value.
pub const MISSING: u32 = Categories::MISSING;
/// The code of a value that is not among the agreed levels.
pub const STRAY: u32 = u32::MAX - 1;

/// A column as the sites have agreed on it.
#[derive(Clone, Debug, PartialEq)]
pub enum Series {
    /// NaN is a missing one.
    Numbers(Arc<Vec<f64>>),
    /// Places among the levels, or [`MISSING`] or [`STRAY`].
    Codes(Arc<Vec<u32>>),
}

pub fn picked<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}
