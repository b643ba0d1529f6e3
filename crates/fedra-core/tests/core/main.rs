//! The round path, tested without files or sockets.

mod coordinator;
mod fixtures;
mod protocol_1;
mod schedules;
mod secure;
mod sums;
mod wire;
