//! What a study needs of each kind of analysis. All of a study's analyses take their steps in the same trips.

use std::any::Any;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::findings::Finding;
use crate::rows::{Rows, Scope};
use crate::sums::Sums;

/// Why one analysis has no result, and what to try. It holds nothing of one site's data.
pub type Fault = String;

pub const MALFORMED: &str = "the question does not fit the analysis";

/// Ask, sum, step. The coordinator's half is `ask` and `step`, and a site's is `sample` and `answer`.
pub trait Analysis: Send + Sync {
    /// The part of a site's rows that it uses.
    type Sample: Send + Sync + 'static;
    /// What the coordinator remembers between trips.
    type State: Default + Serialize + DeserializeOwned;
    /// What it publishes. A site takes it as untrusted.
    type Question: Serialize + DeserializeOwned;

    fn sample(&self, rows: &Rows, scope: &Scope) -> Result<Self::Sample, Fault>;

    fn ask(&self, state: &Self::State) -> Self::Question;

    /// Its lengths depend only on the question and the scope.
    fn answer(&self, question: &Self::Question, sample: &Self::Sample, scope: &Scope) -> Result<Sums, Fault>;

    /// Returns the finding once there is no more to ask.
    fn step(&self, state: &mut Self::State, totals: Sums, scope: &Scope) -> Result<Option<Finding>, Fault>;

    /// What leaves a site, for the consent text.
    fn leaves(&self) -> Leaves;

    /// The people behind those sums, for the site's guard.
    fn sets(&self, sample: &Self::Sample, scope: &Scope) -> Sets;

    /// The rows in which a value outside the agreed levels matters, in ascending order.
    fn used_rows(&self, sample: &Self::Sample) -> Vec<u32>;
}

#[derive(Default)]
pub struct Leaves {
    pub sums: String,
    /// What its lane of scores holds, if it has one.
    pub scores: Option<String>,
}

#[derive(Clone, Default)]
pub struct Sets {
    /// The rows behind its figures, each with a name. No job may make these few, masked or not.
    pub rows: Vec<(String, Vec<u32>)>,
    /// Where its sums are not masked, how they would show a few people: a sentence each.
    pub unmasked: Vec<String>,
    /// How it could show a few people even in a secure sum.
    pub aims: Vec<String>,
}

impl Sets {
    /// Notes a cell of the site's own with 1 to `min_count` − 1 people.
    pub fn note_cell(&mut self, name: impl FnOnce() -> String, people: u32, min_count: u32) {
        if (1..min_count).contains(&people) {
            self.unmasked.push(format!("has sums over only {people} of the people here, those {}", name()));
        }
    }
}

pub type AnySample = Box<dyn Any + Send + Sync>;

/// An [`Analysis`] of any kind, whose state and questions are JSON.
pub trait AnyAnalysis: Send + Sync {
    fn sample(&self, rows: &Rows, scope: &Scope) -> Result<AnySample, Fault>;
    fn first_state(&self) -> Value;
    fn ask(&self, state: &Value) -> Result<Value, Fault>;
    fn answer(&self, question: &Value, sample: &AnySample, scope: &Scope) -> Result<Sums, Fault>;
    fn step(&self, state: &mut Value, totals: Sums, scope: &Scope) -> Result<Option<Finding>, Fault>;
    fn leaves(&self) -> Leaves;
    fn sets(&self, sample: &AnySample, scope: &Scope) -> Sets;
    fn used_rows(&self, sample: &AnySample) -> Vec<u32>;
}

impl<A: Analysis> AnyAnalysis for A {
    fn sample(&self, rows: &Rows, scope: &Scope) -> Result<AnySample, Fault> {
        Ok(Box::new(Analysis::sample(self, rows, scope)?))
    }

    fn first_state(&self) -> Value {
        serde_json::json!(A::State::default())
    }

    fn ask(&self, state: &Value) -> Result<Value, Fault> {
        Ok(serde_json::json!(Analysis::ask(self, &reread(state)?)))
    }

    fn answer(&self, question: &Value, sample: &AnySample, scope: &Scope) -> Result<Sums, Fault> {
        Analysis::answer(self, &reread(question).map_err(|_| MALFORMED)?, own::<A>(sample), scope)
    }

    fn step(&self, state: &mut Value, totals: Sums, scope: &Scope) -> Result<Option<Finding>, Fault> {
        let mut typed = reread(state)?;
        let finding = Analysis::step(self, &mut typed, totals, scope)?;
        *state = serde_json::json!(typed);
        finding.map(|finding| reread(&serde_json::json!(finding))).transpose()
    }

    fn leaves(&self) -> Leaves {
        Analysis::leaves(self)
    }

    fn sets(&self, sample: &AnySample, scope: &Scope) -> Sets {
        Analysis::sets(self, own::<A>(sample), scope)
    }

    fn used_rows(&self, sample: &AnySample) -> Vec<u32> {
        Analysis::used_rows(self, own::<A>(sample))
    }
}

fn own<A: Analysis>(sample: &AnySample) -> &A::Sample {
    sample.downcast_ref().expect("the same analysis made the sample")
}

/// JSON has no NaN or infinity, so totals that lead to one are caught here.
fn reread<T: DeserializeOwned>(json: &Value) -> Result<T, Fault> {
    T::deserialize(json).map_err(|_| "the sites' totals cannot be those of any rows".into())
}
