//! What the command brings to a dry run. A site's own trainer is in another program, so only the policy can be checked.

use fedra_core::{Objection, Result, Weights, error};
use fedra_learn::{Context, Report, Trainer, TrainerError};

use crate::training::OwnTrainer;
use crate::work::{Contribution, Terms, Work};

/// The people that the absent trainer is taken to have, unless the policy says more.
const PEOPLE: usize = 1000;

pub struct Rehearsal<D> {
    data: Option<D>,
    trainer: OwnTrainer<Absent>,
}

impl<D> Rehearsal<D> {
    pub fn new(data: Option<D>) -> Rehearsal<D> {
        Rehearsal { data, trainer: OwnTrainer(Absent { people: PEOPLE }) }
    }
}

impl<D: Contribution> Contribution for Rehearsal<D> {
    fn check(&self) -> Result<()> {
        self.data.iter().try_for_each(D::check)
    }

    fn accept<'a>(&'a mut self, terms: &Terms<'a>) -> Result<Work<'a>, Objection> {
        if terms.offered.job.is_external() {
            self.trainer.0.people = terms.policy.limits().min_rows.max(PEOPLE);
            return self.trainer.accept(terms);
        }
        let lack =
            || Objection::Data(error!("the job reads this site's data").help("name its file with --data"));
        self.data.as_mut().ok_or_else(lack)?.accept(terms)
    }
}

struct Absent {
    people: usize,
}

impl Trainer for Absent {
    fn fit(&mut self, _: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
        Err("a dry run trains nothing".into())
    }

    fn people(&mut self) -> Result<usize, TrainerError> {
        Ok(self.people)
    }
}
