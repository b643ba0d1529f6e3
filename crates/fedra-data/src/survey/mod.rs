//! How sites agree on an encoding without pooling their rows.

pub mod declared;
pub mod draft;
pub mod fact;
pub mod likeness;
mod site;
