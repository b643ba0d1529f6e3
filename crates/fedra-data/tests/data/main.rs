//! The crate as its callers see it.
#![cfg(feature = "tables")]

mod cells;
mod formats;
mod images;
mod labels;
mod scoring;
mod splits;
mod suggest;
mod support;
mod survey;
mod text;
