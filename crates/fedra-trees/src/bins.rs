//! The slots that a feature's values fall into. The last is for a missing value.

use fedra_data::Series;
use serde::{Deserialize, Serialize};

pub const MAX_SLOTS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bins {
    /// In ascending order. A number's slot is the count of those that it has reached.
    Edges(Vec<f32>),
    /// So many categories. Any other counts as missing.
    Levels(usize),
}

impl Bins {
    pub fn slots(&self) -> usize {
        match self {
            Bins::Edges(edges) => edges.len() + 2,
            Bins::Levels(levels) => levels.saturating_add(1),
        }
    }

    /// Checks bins that came from a file or a peer.
    pub fn are_sound(&self) -> bool {
        let are_in_order = |edges: &[f32]| {
            edges.is_sorted_by(|one, next| one < next) && edges.iter().all(|edge| edge.abs() < f32::MAX)
        };
        self.slots() <= MAX_SLOTS && if let Bins::Edges(edges) = self { are_in_order(edges) } else { true }
    }

    /// From a column's row to its slot.
    pub(crate) fn slot_of<'a>(&self, column: &'a Series) -> Slotter<'a> {
        let cuts = if let Bins::Edges(edges) = self {
            edges.iter().map(|&edge| key(edge)).collect()
        } else {
            Vec::new()
        };
        Slotter { column, finder: Finder::new(cuts), missing: self.slots() - 1 }
    }
}

pub(crate) struct Slotter<'a> {
    column: &'a Series,
    finder: Finder,
    missing: usize,
}

impl Slotter<'_> {
    #[inline]
    pub fn get(&self, row: u32) -> usize {
        match self.column {
            Series::Codes(codes) => self.missing.min(codes[row as usize] as usize),
            Series::Numbers(numbers) => match numbers.get(row as usize).filter(|it| !it.is_nan()) {
                Some(&number) => self.finder.reached(key(number as f32)),
                None => self.missing,
            },
        }
    }
}

/// A number's place among all `f32`. Both zeros have the same.
#[inline]
pub fn key(value: f32) -> u32 {
    let bits = (value + 0.0).to_bits();
    bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | 1 << 31)
}

pub fn value_at(key: u32) -> f32 {
    f32::from_bits(if key >> 31 == 1 { key ^ 1 << 31 } else { !key })
}

/// Finds a key among ascending cuts. Its leading bits leave few to compare it with.
pub struct Finder {
    cuts: Vec<u32>,
    /// The leading bits of the first cut.
    first: u32,
    /// From those on, the number of cuts whose leading bits are lower.
    before: Vec<u16>,
}

impl Finder {
    const SHIFT: u32 = 15;

    /// It takes fewer than 2¹⁶ `cuts`.
    pub fn new(cuts: Vec<u32>) -> Finder {
        let (first, mut before) = (cuts.first().map_or(0, |cut| cut >> Self::SHIFT), Vec::new());
        for (place, cut) in cuts.iter().enumerate() {
            before.resize(((cut >> Self::SHIFT) - first) as usize + 1, place as u16);
        }
        before.extend([cuts.len() as u16; 2]);
        Finder { cuts, first, before }
    }

    /// The number of cuts that are at most `key`.
    #[inline]
    pub fn reached(&self, key: u32) -> usize {
        let at = ((key >> Self::SHIFT).saturating_sub(self.first) as usize).min(self.before.len() - 2);
        let (start, end) = (usize::from(self.before[at]), usize::from(self.before[at + 1]));
        match self.cuts.get(start) {
            // No branch depends on whether there is a cut here, which would be hard to predict.
            Some(&cut) if end - start <= 1 => start + usize::from(cut <= key),
            _ => start + self.cuts[start..end].partition_point(|&cut| cut <= key),
        }
    }
}
