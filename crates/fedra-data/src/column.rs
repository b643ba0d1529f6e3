//! A column in its compact, typed form.

use crate::cell::Kind;

#[derive(Clone, Debug)]
pub struct Column {
    /// The name as columns are compared.
    pub key: String,
    pub name: String,
    pub values: Values,
}

/// Numbers are `f32`, as a model takes them, so that a file's own precision makes no difference.
/// NaN stands for a missing one.
#[derive(Clone, Debug)]
pub enum Values {
    Empty,
    Numbers(Vec<f32>),
    Dates(Vec<f32>),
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
        let (Self::Numbers(numbers) | Self::Dates(numbers)) = self else { return None };
        Some(f64::from(numbers[row as usize])).filter(|number| !number.is_nan())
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
        let holder = |row: u32| (self.codes[row as usize], people.map_or(row, |people| people[row as usize]));
        let mut holders: Vec<(u32, u32)> = rows.into_iter().map(holder).collect();
        holders.sort_unstable();
        holders.dedup();
        holders
            .chunk_by(|a, b| a.0 == b.0)
            .filter(|holders| holders.len() >= min_count as usize)
            .filter_map(|holders| self.levels.get(holders[0].0 as usize))
            .filter(|level| level.key.len() <= crate::limits::LEVEL_BYTES)
            .collect()
    }
}
