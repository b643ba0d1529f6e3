//! Fedra.
