//! Tables, images and text as sites hold them, turned into the numbers a model trains on.
//!
//! This crate is internal to Fedra and makes no stability promise: use the `fedra` crate.
//!
//! A [`Table`] is read under a [`TableSpec`]. Sites then agree on an [`Encoding`] in two steps:
//! the union of what they [`describe`](Table::describe) gives a [`Draft`], and the sum of what they
//! [`measure`](Table::measure) finishes it. Those two results are all that is meant to leave a
//! site. A table's errors and warnings quote its cells, so they are for the site's own screen.

mod cell;
mod column;
mod contrast;
mod corpus;
mod decode;
mod encoding;
mod error;
mod expression;
mod holdout;
mod images;
mod labels;
mod limits;
mod misfit;
mod partition;
mod read;
mod source;
mod spec;
mod study;
mod survey;
mod table;

pub use cell::date::text as date_text;
pub use cell::text::{MISSING_WORDS, column_key};
pub use column::{MISSING, STRAY, Series};
pub use contrast::Contrast;
pub use corpus::{Corpus, Lines, Prompts, TextSpec};
pub use encoding::{Compact, Encoded, Encoding};
pub use error::{DataError, Misfit};
pub use expression::{Calculation, Function};
pub use holdout::{Fractions, Holdout, hold_out_by_class, hold_out_last, hold_out_one_by_one};
pub use images::{ImageFolder, Images};
pub use partition::{Dealer, Partition};
pub use read::Origin;
pub use read::memory::{Columns, Rows, Stored};
pub use read::scoring::{Scoring, read_for_prediction};
#[cfg(feature = "tables")]
pub use read::{
    file::outline::{Outline, outline},
    file::suggest::{Suggestion, is_identifier_name, suggest},
    file::suggest_study::{Candidate, Content, suggest_study},
    file::{PROGRESS, is_table_file},
    scoring::read_for_evaluation,
};
pub use source::{Input, number_or_days, ways_to_write};
pub use spec::{SpecError, TableSpec, Task};
pub use study::formula::{Formula, Variable};
pub use study::frame::Frame;
pub use study::schema::{Schema, place_among, truths};
pub use study::{Reading, StudySpec, Use};
pub use survey::draft::{Draft, NOT_USED};
pub use survey::likeness::{MAX_COMPARED, Profile, compare};
pub use table::Table;
pub use table::agree::agree;
pub use table::flow::Flow;
pub use table::traces::Trace;
