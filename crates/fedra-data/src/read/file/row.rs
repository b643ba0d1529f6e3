//! One row of a file, as its reader fills it.

use std::fmt::{Display, Write};

use crate::read::raw::{Cell, Cells, TYPED};

#[derive(Clone, Default)]
pub struct Row {
    pub line: u32,
    pub cells: Cells,
}

impl Cells {
    pub fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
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
