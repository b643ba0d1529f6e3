//! The round path, tested without files or sockets.

mod coordinator;
mod fixtures;
mod schedules;
mod secure;
mod sums;
mod wire;
