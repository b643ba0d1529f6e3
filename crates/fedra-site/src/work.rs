//! What a site brings to a job, whatever the computation.

use std::path::Path;

use fedra_core::{Blueprint, Forms, Learner, Objection, Result, Scores, Turn};

use crate::offer::Offered;
use crate::policy::Policy;

/// A site's data, or its own trainer.
pub trait Contribution {
    /// Finds the mistakes that need no job, before an invitation is spent.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Readies the site of this `name` for a job, as far as its data and its policy allow.
    fn accept<'a>(
        &'a mut self,
        offered: &'a Offered,
        policy: &Policy,
        name: &str,
    ) -> Result<Work<'a>, Objection>;
}

/// A site's part in one job.
pub struct Work<'a> {
    /// All that may leave the site.
    pub forms: Forms,
    pub learner: Box<dyn SiteLearner + 'a>,
}

/// What a deployed site needs of a learner, beyond its answers.
pub trait SiteLearner: Learner {
    /// Refuses a model that is not the job's, before memory is taken for it.
    fn admit(&self, _blueprint: &Blueprint) -> Result<()> {
        Ok(())
    }

    /// Fails if a turn has found that the data cannot be used. The site then leaves the run.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the site's own use of the result in `folder`, and scores it on the site's rows. Nothing is sent.
    fn conclude(&mut self, _folder: &Path, _turn: &Turn) -> Result<Scores> {
        Ok(Scores::default())
    }
}
