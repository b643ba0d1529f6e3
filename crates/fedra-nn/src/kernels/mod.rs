//! The inner loops, where nearly all the time goes.

pub mod correlate;
pub mod dense;
pub mod matrix;
pub mod squash;
pub mod terms;
