//! The coordinator's half of the survey, which ends with a built-in model's first weights.

use std::collections::BTreeSet;
use std::sync::Arc;

use fedra_core::{
    Collected, Computation, Error, Failure, Flat, Model, Program, Purpose, Question, Result, RunState, Step,
    Totals,
};
use fedra_data::{MAX_COMPARED, Profile, TableSpec, compare};
use fedra_job::{Folds, Job, table_spec};
use fedra_learn::{FirstModel, Hooks, training_program, with_folds};
use fedra_store::model_file;
use rand::RngExt;

use crate::dataset::Dataset;
use crate::private::{declared_input, needs_declarations, read_declarations};
use crate::reuse::{adopt, reused_rows};
use crate::scores::BuiltinScoring;
use crate::shape::{Built, Input, ModelFactory, TextShape};
use crate::survey::{FACTS, FIGURES, FLOW, Finding, SurveyStep};
use crate::trees::{self, Binning, Boosting};

/// The program of a job with a built-in model. `features` are those of the files at hand; without files, the job
/// must name them. `central` is a folder whose own test set the simulator scores.
pub fn builtin_program(
    factory: &Arc<ModelFactory>,
    features: Option<Vec<String>>,
    central: Option<Arc<Dataset>>,
    hooks: Hooks,
) -> Result<Program> {
    let survey = Survey { central: central.clone(), ..Survey::new(factory.clone(), features)? };
    let (job, scoring) = (&factory.job, |central| BuiltinScoring { factory: factory.clone(), central });
    if job.has_trees() && (hooks.aggregate.is_some() || hooks.configure.is_some()) {
        return Err(job.error("model.kind", "is trees, which take no `aggregate` or `configure` hook"));
    }
    let mut program = training_program(&job.training, &job.plan, survey, scoring(central), hooks);
    if job.has_trees() && job.plan.rounds > 0 {
        program.round[0] = Box::new(Boosting::new(factory.clone()));
    }
    let Some(folds) = job.settings.evaluation.folds else { return Ok(program) };
    let (count, factory) =
        (if let Folds::Count(count) = folds { Some(count) } else { None }, factory.clone());
    let restart =
        Box::new(move |model: &Model| first_model(&factory.job, factory.built(model.blueprint())?.0));
    Ok(with_folds(program, &job.training, scoring(None), count, restart))
}

struct Survey {
    factory: Arc<ModelFactory>,
    /// How tables are read and their feature names; `None` for images and text.
    table: Option<(TableSpec, Vec<String>)>,
    /// The description of a model that Fedra saved. Its weights depend on its own encoding, so it needs no survey.
    saved: Option<String>,
    step: SurveyStep,
    /// For trees, once the encoding is agreed.
    binning: Option<Binning>,
    /// It must fit the model.
    central: Option<Arc<Dataset>>,
}

impl Survey {
    fn new(factory: Arc<ModelFactory>, features: Option<Vec<String>>) -> Result<Survey> {
        let job = &factory.job;
        let table = table_spec(&job.settings).map(|spec| {
            let features = features.or_else(|| spec.feature_names()).ok_or_else(|| {
                job.error(
                    "data.features",
                    "is missing, and a deployed job must name every column that it uses",
                )
                .help("list them, or let `fedra init` write the job")
            });
            features.map(|features| (spec, features))
        });
        let (table, initial) = (table.transpose()?, job.settings.model.initial.as_deref());
        let saved = initial.map(model_file::read).transpose()?.and_then(|file| file.description);
        if saved.is_none() && job.settings.data.test_fraction == Some(1.0) {
            let error = job
                .error("data.test_fraction", "is 1, and `model.initial` does not say how to encode the rows");
            return Err(error.help("name a model that Fedra saved"));
        }
        // A coordinator finds undeclared columns now, not once its sites have come.
        if job.plan.privacy.is_some() && table.is_some() && saved.is_none() {
            declared_input(job, table.as_ref(), BTreeSet::new())?;
        }
        let step = TextShape::of(job).map_or(SurveyStep::Describe, SurveyStep::CountLines);
        let step = if saved.is_some() { SurveyStep::Flow } else { step };
        Ok(Survey { factory, table, saved, step, binning: None, central: None })
    }

    /// Whether real sites' answers are compared. A simulation has their tables for that, and devices are many and unlike.
    fn compares_sites(&self, run: &RunState) -> bool {
        let plan = &run.plan;
        self.table.is_some()
            && self.binning.is_none()
            && !plan.is_simulated
            && !plan.is_fleet()
            && plan.privacy.is_none()
            && run.roster.members() <= MAX_COMPARED
    }

    /// Warns of sites that are unlike the rest. Where their figures are masked, each is told enough to find that out.
    fn compare_sites(&self, sum: &Collected, run: &mut RunState) {
        let profile = |totals: &Totals| match &self.step {
            SurveyStep::MeasureTable(draft) => Profile::of_figures(draft, totals.reals(FIGURES)),
            _ => Profile::of_facts(totals.names(FACTS)),
        };
        let own = sum.reports.iter().filter_map(|it| {
            Some((run.roster.name(it.client).into_owned(), profile(it.kept.lanes.as_ref()?)))
        });
        let (sites, all) = (Vec::from_iter(own), profile(&sum.totals));
        compare(&sites).into_iter().for_each(|warning| run.warn(warning));
        for (name, columns) in
            sites.iter().map(|(name, site)| (name, site.lacks(&all))).filter(|(_, it)| !it.is_empty())
        {
            run.warn(format!("{name} has no values, or too few to send, for `{}`", columns.join("`, `")));
        }
        run.checkpoint.progress.briefing =
            run.plan.secure.map(|_| serde_json::json!(all.counts()).to_string());
    }
}

impl Computation for Survey {
    fn ask(&mut self, run: &RunState) -> Result<Option<Question>, Failure> {
        let (job, keeps_apart) = (&self.factory.job, self.compares_sites(run));
        let ask = |step: &SurveyStep, brief| Question {
            brief,
            keeps_apart,
            ..Question::new(Purpose::Survey, step.shapes(job))
        };
        Ok(match run.plan.privacy {
            Some(_) => {
                needs_declarations(&self.factory.job).then(|| ask(&SurveyStep::Describe, String::new()))
            }
            None => (self.saved.is_none() || !job.settings.data.include.0.is_empty())
                .then(|| ask(&self.step, serde_json::to_string(&self.step).expect("plain data"))),
        })
    }

    fn step(&mut self, run: &mut RunState, sum: Collected) -> Result<Step, Failure> {
        if let Some(binning) = &mut self.binning {
            binning.take(&sum.totals);
            return self.find_bins(run, sum);
        }
        let (job, (sizes, _)) = (&self.factory.job, read_declarations(&sum.totals));
        run.checkpoint.progress.flow = sum.totals.counts(FLOW).to_vec();
        if self.compares_sites(run) {
            self.compare_sites(&sum, run);
        }
        let built = match &self.saved {
            Some(description) => adopt(Built::parse(description)?, job, |warning| run.warn(warning))?,
            None if run.plan.privacy.is_some() => {
                Built::new(self.factory.describe(declared_input(job, self.table.as_ref(), sizes)?))?
            }
            None => match self.step.conclude(&sum.totals, self.table.as_ref())? {
                Finding::Ask(step) => {
                    self.step = step;
                    return Ok(Step::Continue);
                }
                Finding::Agreed(input, mut warnings) => {
                    // Trees can still split on whether such a column has a value.
                    warnings.retain(|warning| !job.has_trees() || !warning.contains(fedra_data::NOT_USED));
                    warnings.into_iter().for_each(|warning| run.warn(warning));
                    run.checkpoint.progress.train_examples = estimate_examples(&sum, run);
                    match input {
                        Input::Encoding(encoding) if job.has_trees() => {
                            self.binning = Some(Binning::new(job, *encoding)?);
                            return self.find_bins(run, sum);
                        }
                        input => Built::new(self.factory.describe(input))?,
                    }
                }
            },
        };
        self.finish(&built, run, sum)
    }
}

impl Survey {
    fn find_bins(&mut self, run: &mut RunState, sum: Collected) -> Result<Step, Failure> {
        if let Some(step) = self.binning.as_ref().and_then(Binning::next_step) {
            self.step = step;
            return Ok(Step::Continue);
        }
        let description = self.binning.take().expect("it is under way").describe(&self.factory);
        self.finish(&Built::new(description)?, run, sum)
    }

    fn finish(&self, built: &Built, run: &mut RunState, sum: Collected) -> Result<Step, Failure> {
        let (job, (_, batches)) = (&self.factory.job, read_declarations(&sum.totals));
        self.factory.built(&built.blueprint)?;
        let strays = built.encoding().map(|encoding| encoding.stray_references(&job.references()));
        strays.into_iter().flatten().chain(reused_rows(job)).for_each(|warning| run.warn(warning));
        self.central.iter().try_for_each(|central| central.own_test_set(built).map(drop))?;
        let model = first_model(job, built)?;
        built.has_trees().then(|| trees::problem(&self.factory, &model)).transpose()?;
        FirstModel { training: job.training.clone(), model, batches }.step(run, sum)
    }
}

/// The training examples of all clients. A survey of only some gives an estimate.
fn estimate_examples(sum: &Collected, run: &RunState) -> u64 {
    let members = run.roster.members();
    let is_whole = !run.plan.is_fleet() && run.plan.surveyed(members) == members;
    let surveyed = if is_whole { members } else { sum.reports.len() };
    (u128::from(sum.totals.examples) * members as u128 / surveyed.max(1) as u128) as u64
}

/// The model that training starts from: the job's initial weights, or seeded random ones.
pub fn first_model(job: &Job, built: &Built) -> Result<Model> {
    let Some(path) = &job.settings.model.initial else {
        if built.has_trees() {
            return fedra_trees::Forest::first_model(built.blueprint.description.clone(), built.outputs());
        }
        let mut stream = job.plan.seed.stream("initialisation", "", 0);
        let narrow = built.network().initialise(|| stream.random());
        return Model::new(built.blueprint.clone(), Flat { narrow, wide: Vec::new() }).map_err(Error::new);
    };
    let model = built.model_of(&model_file::read(path)?.weights);
    model.map_err(|error| job.error("model.initial", format!("does not fit this job's model: {error}")))
}
