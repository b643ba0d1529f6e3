//! One deployed site's file or examples, as the job reads it.

use std::borrow::Cow;

use fedra_core::coordinator::Scores;
use fedra_core::model::{Blueprint, Model};
use fedra_core::sum::Totals;
use fedra_data::Holdout;

use super::{BuiltinLearner, Dataset, Scorer, Share, Supply, TEST, Workshop, table_spec};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::model_file::ModelFile;

pub struct LocalData {
    workshop: Workshop,
    dataset: Dataset,
    holdout: Holdout,
}

impl LocalData {
    /// The features, if the job reads a table, which for text are none. A job that leaves them open is refused.
    pub fn features(job: &Job) -> Result<Option<Vec<String>>, String> {
        let features = table_spec(job)
            .map(|spec| spec.feature_names().ok_or("the job does not name the columns that it uses"));
        Ok(features.transpose()?.or(job.settings.data.text.as_ref().map(|_| Vec::new())))
    }

    /// Reads the data, and splits it as a simulated site of this name would.
    pub fn read(supply: Supply, job: &Job, name: &str) -> Result<LocalData> {
        let dataset = Dataset::of(supply, job)?;
        let named = Self::features(job).ok().flatten();
        if dataset.table().map(fedra_data::Table::feature_names) != named {
            return Err(Error::new(format!(
                "{} has other columns than the job names",
                supply.name().display()
            )));
        }
        Ok(LocalData { workshop: Workshop::new(job.clone()), holdout: dataset.hold_out_all(name), dataset })
    }

    pub fn train_rows(&self) -> usize {
        self.holdout.train.len()
    }

    pub fn warnings(&self, name: &str, cohort: usize) -> Vec<String> {
        let drowning = super::drowning(&self.workshop, &self.share(), cohort);
        [self.dataset.warnings(), self.share().warnings(name), Vec::from_iter(drowning)].concat()
    }

    pub fn learner(&self) -> BuiltinLearner<'_> {
        BuiltinLearner { workshop: &self.workshop, share: self.share() }
    }

    pub fn admit(&self, blueprint: &Blueprint) -> Result<()> {
        self.workshop.built(blueprint).map(drop)
    }

    pub fn check(&self) -> Result<()> {
        self.dataset.check()
    }

    pub fn model_of(&self, file: &ModelFile) -> Result<Model> {
        super::shape::Built::parse(file.description.as_deref().unwrap_or_default())?.model_of(&file.weights)
    }

    pub fn read_scores(&self, model: &Model, totals: &Totals) -> Scores {
        let built = self.workshop.built(model.blueprint());
        built.map(|(built, _)| Scorer::new(built).read(totals, TEST)).unwrap_or_default()
    }

    fn share(&self) -> Share<'_> {
        Share {
            dataset: &self.dataset,
            holdout: Cow::Borrowed(&self.holdout),
            owns_test_set: true,
            flips_labels: false,
        }
    }
}
