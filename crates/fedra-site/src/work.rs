//! What a site brings to a job, whatever the computation.

use std::path::Path;

use fedra_core::{Blueprint, Exposure, Forms, Learner, Objection, Result, Scores, Turn};
use fedra_privacy::{Digest, KeyedHash};

use crate::Size;
use crate::offer::Offered;
use crate::policy::Policy;

/// A site's data, or its own trainer.
pub trait Contribution {
    /// Finds the mistakes that need no job, before an invitation is spent.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Readies the site for a job, as far as its data and its policy allow.
    fn accept<'a>(&'a mut self, terms: &Terms<'a>) -> Result<Work<'a>, Objection>;
}

/// A job, and the site that it is put to.
pub struct Terms<'a> {
    pub offered: &'a Offered,
    pub policy: &'a Policy,
    pub name: &'a str,
    /// Keys whatever the coordinator must not be able to work out, such as a private job's split.
    pub secret: &'a KeyedHash,
}

/// A site's part in one job.
pub struct Work<'a> {
    /// All that may leave the site.
    pub forms: Forms,
    pub learner: Box<dyn SiteLearner + 'a>,
    pub holding: Holding,
}

/// What a site knows of its data as one job reads it. Of a trainer's own data it knows nothing.
#[derive(Default)]
pub struct Holding {
    pub exposure: Exposure,
    pub size: Size,
    /// The true number of people to train on.
    pub people: usize,
    /// The share of the site's people that the job means to train on.
    pub training_share: f64,
    /// Changes when the data does.
    pub digest: Option<Digest>,
    /// What the job would do with it, for the steward. These sentences may quote cells.
    pub notes: Vec<String>,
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
