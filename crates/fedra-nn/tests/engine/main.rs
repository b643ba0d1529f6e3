//! Checks the engine against independent arithmetic, on every instruction set that the machine has.

mod cases;
mod determinism;
mod divergence;
mod gradients;
mod lstm;
mod networks;
mod reference;
mod sparse;
mod steps;
