//! Fedra as its users meet it: the command and the Rust API.

mod audit;
mod cheaper_noise;
mod combinations;
mod commands;
mod compression;
mod deployed;
mod folds;
mod harness;
mod histogram;
mod jobs;
mod learning;
mod manual;
mod noise;
mod privacy;
mod reports;
mod results;
mod runs;
mod secure;
mod skew;
mod studies;
mod tables;
mod text;
mod trainers;
mod trees;
