//! The inner loops, where nearly all the time goes.

pub mod correlate;
pub mod matrix;
pub mod terms;
