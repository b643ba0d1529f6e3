//! The transport alone: its messages' bytes, and a real server on loopback with a federation that the test plays.

mod messages;
mod server;
