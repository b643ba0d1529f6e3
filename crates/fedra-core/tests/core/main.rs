//! The round path, tested without files or sockets.

mod fixtures;
mod guard;
mod protocol_1;

mod sums;
mod wire;
