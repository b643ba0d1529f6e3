//! Bounds far above real use, which make a corrupt or hostile input fail early.

pub const COLUMNS: usize = 16_384;
pub const ROWS: usize = 100_000_000;
/// Rows times columns, empty cells included.
pub const CELLS: u64 = 1 << 31;
pub const CELL_BYTES: usize = 64 << 10;
#[cfg(feature = "tables")]
pub const ROW_BYTES: usize = 16 << 20;
/// How much of a file of text decides whether it is quoted, and the most that a plain one may hold.
#[cfg(feature = "tables")]
pub const PROSE_BYTES: u64 = 16 << 20;
/// The text of one column, which 31-bit offsets must reach.
pub const COLUMN_BYTES: usize = 2_000_000_000;
/// What a compressed file may expand to.
#[cfg(feature = "tables")]
pub const EXPANDED_BYTES: u64 = 4 << 30;
/// How far down a file its header is looked for, in rows that are not empty.
#[cfg(feature = "tables")]
pub const HEAD_ROWS: usize = 100;
/// Levels of a category, and classes of a label.
pub const LEVELS: usize = 1_000;
/// Longer values are prose, not categories, and never leave a site.
pub const LEVEL_BYTES: usize = 256;
pub const MAGNITUDE: f64 = 1e15;
pub const INPUTS: usize = 100_000;
/// Rows times inputs.
pub const ENCODED_VALUES: u64 = 1 << 31;
