//! Part of a sum, folded in another process. Integers add exactly, so how the cohort was divided changes nothing.

use crate::form::Form;
use crate::message::{Answer, Reply};
use crate::plan::Aggregation;
use crate::sum::Sum;
use crate::update::Values;

/// The vectors of some clients' updates, added up. [`Inbox::merge`](crate::inbox::Inbox::merge) takes its bytes.
pub struct Partial {
    form: Form,
    aggregation: Aggregation,
    sum: Sum,
}

impl Partial {
    /// An empty sum of updates of this form.
    pub fn new(form: Form, aggregation: Aggregation) -> Partial {
        Partial { sum: Sum::new(&form), form, aggregation }
    }

    /// Checks a reply and adds its vectors. Returns the rest of it, which is small.
    pub fn fold(&self, Reply { ticket, answer }: Reply) -> Reply {
        let Answer::Update(update) = answer else { return Reply { ticket, answer } };
        let rest = self.form.check(update).map(|update| {
            self.sum.add_vectors(&update, self.aggregation.weight(update.examples));
            let mut rest = update.into_update();
            rest.lanes.retain(|lane| !matches!(lane.values, Values::Floats(_) | Values::Doubles(_)));
            rest
        });
        Reply { ticket, answer: rest.map_or_else(Answer::Declined, Answer::Update) }
    }

    /// The sum, for a process of the same build.
    pub fn into_bytes(self) -> Vec<u8> {
        self.sum.export_vectors()
    }
}
