//! The crate as its callers see it.
#![cfg(feature = "tables")]

mod cells;
mod expressions;
mod formats;
mod images;
mod labels;
mod misreads;
mod scoring;
mod splits;
mod suggest;
mod support;
mod survey;
mod table_files;
mod text;
