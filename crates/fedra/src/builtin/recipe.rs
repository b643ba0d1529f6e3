//! The coordinator's half of a built-in model.

use std::collections::BTreeSet;
use std::sync::Arc;

use fedra_core::coordinator::{Preparation, Recipe, Scores};
use fedra_core::form::Form;
use fedra_core::model::{Flat, Model};
use fedra_core::sum::Totals;
use fedra_data::TableSpec;
use rand::RngExt;

use super::dataset::Dataset;
use super::scores::Scorer;
use super::shape::{Built, Workshop};
use super::survey::{Finding, Question};
use super::text::TextShape;
use super::{TEST, VALIDATION, private};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::model_file::{self, ModelFile};

/// Surveys the clients, builds the first model, and reads the clients' scores.
pub struct BuiltinRecipe {
    workshop: Arc<Workshop>,
    /// How tables are read and their feature names; `None` for images and text.
    table: Option<(TableSpec, Vec<String>)>,
    initial: Option<ModelFile>,
    /// A folder whose own test set the simulator scores.
    central: Option<Arc<Dataset>>,
    asked: Question,
    scorer: Option<Scorer>,
}

impl BuiltinRecipe {
    /// `features` are those of the files at hand. Without files, the job must name them.
    pub fn new(workshop: Arc<Workshop>, features: Option<Vec<String>>) -> Result<BuiltinRecipe> {
        let job = &workshop.job;
        let table = super::table_spec(job).map(|spec| {
            let features = features.or_else(|| spec.feature_names()).ok_or_else(|| {
                job.error(
                    "data.features",
                    "is missing, and a deployed job must name every column that it uses",
                )
                .help("list them, or let `fedra init` write the job")
            })?;
            Ok((spec, features))
        });
        let table = table.transpose()?;
        let initial = job.settings.model.initial.as_deref().map(model_file::read).transpose()?;
        // A coordinator finds undeclared columns now, not once its sites have come.
        if job.plan.privacy.is_some()
            && table.is_some()
            && initial.as_ref().is_none_or(|file| file.description.is_none())
        {
            private::declared_input(job, table.as_ref(), BTreeSet::new())?;
        }
        let asked = TextShape::of(job).map_or(Question::Describe, Question::CountLines);
        Ok(BuiltinRecipe { workshop, table, initial, central: None, asked, scorer: None })
    }

    /// Scores this folder's own test set on the coordinator.
    pub fn with_central_test_set(self, central: Option<Arc<Dataset>>) -> BuiltinRecipe {
        BuiltinRecipe { central, ..self }
    }

    /// The model that training starts from: the job's initial weights, or seeded random ones.
    pub fn first_model(job: &Job, built: &Built) -> Result<Model> {
        match &job.settings.model.initial {
            Some(path) => built.model_of(&model_file::read(path)?.weights).map_err(|error| {
                job.error("model.initial", format!("does not fit this job's model: {error}"))
            }),
            None => {
                let mut stream = job.plan.seed.stream("initialisation", "", 0);
                let narrow = built.network.initialise(|| stream.random());
                Model::new(built.blueprint.clone(), Flat { narrow, wide: Vec::new() }).map_err(Error::new)
            }
        }
    }

    fn next_step(&mut self, surveyed: Option<&Totals>) -> Result<Preparation> {
        let (job, is_private) = (&self.workshop.job, self.workshop.job.plan.privacy.is_some());
        if is_private && surveyed.is_none() && private::needs_declarations(job) {
            return Ok(Preparation::Survey { brief: String::new(), form: Question::Describe.form() });
        }
        let (sizes, batches) = private::read_declarations(surveyed.filter(|_| is_private));
        // A model that Fedra saved brings its own encoding, which its weights depend on.
        if let Some(description) = self.initial.take().and_then(|file| file.description) {
            return self.begin(&Built::parse(&description)?, (0, batches), Vec::new());
        }
        if is_private {
            let input = private::declared_input(job, self.table.as_ref(), sizes)?;
            return self.begin(&Built::new(self.workshop.describe(input))?, (0, batches), Vec::new());
        }
        if let Some(totals) = surveyed {
            match self.asked.conclude(totals, self.table.as_ref())? {
                Finding::Ask(question) => self.asked = question,
                Finding::Agreed(input, warnings) => {
                    return self.begin(
                        &Built::new(self.workshop.describe(input))?,
                        (totals.examples, batches),
                        warnings,
                    );
                }
            }
        }
        let brief = serde_json::to_string(&self.asked).expect("a question is plain data");
        Ok(Preparation::Survey { brief, form: self.asked.form() })
    }

    fn begin(
        &self,
        built: &Built,
        (train_examples, batches): (u64, BTreeSet<u32>),
        warnings: Vec<String>,
    ) -> Result<Preparation> {
        self.workshop.built(&built.blueprint)?;
        if let Some(central) = &self.central {
            central.own_test_set(built)?;
        }
        Ok(Preparation::Begin {
            model: Self::first_model(&self.workshop.job, built)?,
            train_examples,
            batches,
            warnings,
        })
    }
}

impl Recipe for BuiltinRecipe {
    fn prepare(&mut self, surveyed: Option<&Totals>) -> Result<Preparation, String> {
        self.next_step(surveyed).map_err(|error| error.to_string())
    }

    fn evaluation_form(&mut self, model: &Model) -> Result<Option<Form>, String> {
        let (built, _) = self.workshop.built(model.blueprint()).map_err(|error| error.to_string())?;
        let scorer = *self.scorer.insert(Scorer::new(built));
        if self.central.as_ref().is_some_and(|central| !central.holds_rows_out()) {
            return Ok(None);
        }
        let form = scorer.extend_form(Form::default(), TEST);
        Ok(Some(if super::has_validation(&self.workshop.job) {
            scorer.extend_form(form, VALIDATION)
        } else {
            form
        }))
    }

    fn read_scores(&self, totals: &Totals) -> Scores {
        let Some(scorer) = self.scorer else { return Scores::default() };
        Scores { validation: scorer.read(totals, VALIDATION).metrics, ..scorer.read(totals, TEST) }
    }

    fn score_centrally(&self, model: &Model) -> Option<Scores> {
        let (built, _) = self.workshop.built(model.blueprint()).ok()?;
        let test_set = self.central.as_ref()?.own_test_set(built).ok()??;
        Some(Scorer::new(built).score(built, model, &[test_set]))
    }
}
