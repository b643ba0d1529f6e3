//! One row of a file, as its reader fills it.

use std::fmt::{Display, Write};

use crate::read::raw::{Cell, Cells, TYPED};

#[derive(Clone, Default)]
pub struct Row {
    pub line: u32,
    pub cells: Cells,
    /// Whether a sheet's formulas show it to sum up the others.
    pub is_summary: bool,
}

impl Cells {
    pub fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
    }

    /// Becomes the cells of `text` that have these `ends`, unless one of those is inside a character.
    #[inline]
    pub fn set(&mut self, text: &str, ends: impl Iterator<Item = usize>) -> Option<()> {
        self.clear();
        // A row that is reused must not keep the memory of a far longer one.
        self.text.shrink_to(text.len().max(4096));
        self.text.push_str(text);
        self.ends.extend(ends.map(|end| end as u32));
        self.ends.iter().all(|&end| text.is_char_boundary(end as usize)).then_some(())
    }

    pub fn push_text(&mut self, text: &str) {
        self.push(Cell { text, typed: false });
    }

    pub fn push_typed(&mut self, value: impl Display) {
        write!(self.text, "{value}").expect("writing to a string cannot fail");
        self.ends.push(self.text.len() as u32 | TYPED);
    }

    /// The number of cells up to the last one that is not blank.
    pub fn extent(&self) -> usize {
        (0..self.len()).rfind(|&index| !self.get(index).is_blank()).map_or(0, |last| last + 1)
    }
}
