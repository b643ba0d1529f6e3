//! Bounds far above real use, which make a corrupt or hostile input fail early.

pub const COLUMNS: usize = 16_384;
pub const ROWS: usize = 100_000_000;
/// Rows times columns, empty cells included.
pub const CELLS: u64 = 1 << 31;
pub const CELL_BYTES: usize = 64 << 10;
/// The text of one column, which 31-bit offsets must reach.
pub const COLUMN_BYTES: usize = 2_000_000_000;
/// Levels of a category, and classes of a label.
pub const LEVELS: usize = 1_000;
/// Longer values are prose, not categories, and never leave a site.
pub const LEVEL_BYTES: usize = 256;
pub const MAGNITUDE: f64 = 1e15;
pub const INPUTS: usize = 100_000;

/// From this many rows on, a pass over them is worth sharing among threads.
pub const MANY_ROWS: usize = 1 << 16;
