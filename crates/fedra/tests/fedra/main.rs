//! Fedra as its users meet it: the command and the Rust API.

mod commands;
mod deployed;
mod harness;
mod jobs;
mod learning;
mod runs;
mod tables;
mod trainers;
