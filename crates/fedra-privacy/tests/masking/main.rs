//! The masking protocol, with the test as the coordinator: an honest one, then one that cheats.

mod cheating;
mod fixed;
mod graphs;
mod honest;
mod party;
