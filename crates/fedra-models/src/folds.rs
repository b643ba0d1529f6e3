//! Which fold each of a site's rows is in.

use std::borrow::Cow;

use fedra_core::Seed;
use fedra_data::{Holdout, Table};
use fedra_job::{Folds, Job};
use fedra_privacy::Digest;
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::dataset::Share;

/// The fold of each of `rows`, among so many. A subject's rows are in the same one, at every site.
pub fn deal_folds(table: Option<&Table>, rows: &[u32], folds: u32, seed: Seed, site: &str) -> Vec<u32> {
    let by_subject = rows.iter().map(|&row| {
        let hash = Digest(seed.derive("fold of a subject", table?.subject(row)?, 0)).short();
        Some((hash % u64::from(folds)) as u32)
    });
    by_subject.collect::<Option<_>>().unwrap_or_else(|| {
        // Small sites begin at different folds, so that none is left empty.
        let stream = &mut seed.stream("folds", site, 0);
        let mut dealt =
            Vec::from_iter((0..folds).cycle().skip(stream.random_range(0..folds as usize)).take(rows.len()));
        dealt.shuffle(stream);
        dealt
    })
}

impl<'a> Share<'a> {
    /// The share of the site of this name that trains without `fold`, and tests on it. `None` if the job has no such fold.
    ///
    /// Folds are made of all of its rows, whichever of them the kept model was trained on.
    pub fn without_fold(&self, job: &Job, fold: &str, site: &str) -> Option<Share<'a>> {
        let Holdout { train, validation, test } = &*self.holdout;
        let mut rows = [&train[..], validation, test].concat();
        rows.sort_unstable();
        let (test, train) = match job.settings.evaluation.folds? {
            Folds::Sites => rows.into_iter().partition(|_| fold == site),
            Folds::Count(count) => {
                let fold = fold.parse::<u32>().ok()?.checked_sub(1).filter(|&fold| fold < count)?;
                let mut dealt =
                    deal_folds(self.dataset.table(), &rows, count, job.plan.seed, site).into_iter();
                rows.into_iter().partition(|_| dealt.next() == Some(fold))
            }
        };
        let holdout = Cow::Owned(Holdout { train, test, validation: Vec::new() });
        Some(Share { holdout, owns_test_set: false, ..*self })
    }
}
