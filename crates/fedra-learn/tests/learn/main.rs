//! Training on the round path, tested without files or sockets.

mod algorithms;
mod coordinator;
mod fixtures;
mod schedules;
mod secure;
