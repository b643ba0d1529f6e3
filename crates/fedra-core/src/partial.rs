//! Part of a sum, folded in another process. Integers add exactly, so how the cohort was divided changes nothing.

use crate::message::{Answer, Reply};
use crate::plan::Weighing;
use crate::sum::{Shapes, Sum};
use crate::update::Values;

/// The vectors of some clients' updates, added up. [`Inbox::merge`](crate::inbox::Inbox::merge) takes its bytes.
pub struct Partial {
    shapes: Shapes,
    weighing: Weighing,
    sum: Sum,
}

impl Partial {
    pub fn new(shapes: Shapes, weighing: Weighing) -> Partial {
        Partial { sum: Sum::new(&shapes), shapes, weighing }
    }

    /// Checks a reply and adds its vectors. Returns the rest of it, which is small.
    pub fn fold(&self, Reply { ticket, answer }: Reply) -> Reply {
        let Answer::Update(update) = answer else { return Reply { ticket, answer } };
        let rest = self.shapes.check(update).map(|update| {
            self.sum.add_vectors(&update, self.weighing.weight(update.examples));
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
