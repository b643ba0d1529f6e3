//! What each client of a job with trees keeps from one question to the next. All of it can be worked out again.

use std::collections::HashMap;
use std::sync::Arc;

use fedra_trees::{Booster, Problem};
use parking_lot::Mutex;

/// By the client's name.
#[derive(Default)]
pub struct Boosters(Mutex<HashMap<String, Arc<Mutex<Option<Kept>>>>>);

pub struct Kept {
    /// The one that it trains without.
    pub fold: Option<String>,
    pub problem: Problem,
    pub train: Booster,
    /// The test rows and the validation rows.
    pub held_out: [(Vec<u32>, Booster); 2],
}

impl Boosters {
    pub fn of(&self, client: &str) -> Arc<Mutex<Option<Kept>>> {
        self.0.lock().entry(client.to_owned()).or_default().clone()
    }
}
