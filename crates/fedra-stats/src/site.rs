//! A site's half of a study.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use fedra_core::{Cause, Error, Exposure, Learner, Purpose, Rejection, Result, Turn, Update, Values};
use fedra_data::{Frame, Schema};
use fedra_job::Folds;
use fedra_models::{People, Scrutiny, data_error, deal_folds, describe_flow, with_misfit};

use crate::analysis::{AnySample, Fault, MALFORMED, Sets};
use crate::rows::{self, Rows, Scope};
use crate::study::{FACTS, FLOW, Questions, Study};

/// So many small cells of one analysis are named to the steward.
const MAX_CONCERNS: usize = 5;

type Samples = Vec<Result<AnySample, Fault>>;

pub struct StudySite {
    study: Arc<Study>,
    name: String,
    pub frame: Frame,
    /// The rows of its file, and those that each condition left.
    flow: Vec<u64>,
    /// The scope of the first question, and each analysis's sample under it.
    samples: OnceLock<(Scope, Result<Samples>)>,
}

impl StudySite {
    /// A site that holds a whole file.
    pub fn new(study: &Arc<Study>, name: &str, frame: Frame) -> StudySite {
        let flow = StudySite::flow_of(&frame);
        StudySite::with_flow(study, name, frame, flow)
    }

    /// A simulated site, which may count the rows that a shared file's conditions left out.
    pub fn with_flow(study: &Arc<Study>, name: &str, frame: Frame, flow: Vec<u64>) -> StudySite {
        StudySite { study: study.clone(), name: name.into(), frame, flow, samples: OnceLock::new() }
    }

    pub fn flow_of(frame: &Frame) -> Vec<u64> {
        Some(frame.table.flow.counts())
            .filter(|flow| !flow.is_empty())
            .unwrap_or(vec![frame.table.rows() as u64])
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn flow(&self) -> &[u64] {
        &self.flow
    }

    /// Fails if a question has found that the data does not fit. The error may quote it.
    pub fn check(&self) -> Result<()> {
        self.samples.get().and_then(|(_, samples)| samples.as_ref().err()).cloned().map_or(Ok(()), Err)
    }

    /// Where a value is outside the levels that the sites have agreed on. These quote it, and stay at the site.
    pub fn strays(&self) -> BTreeSet<String> {
        let Some((scope, Ok(samples))) = self.samples.get() else { return BTreeSet::new() };
        let analyses =
            self.study.analyses.iter().zip(samples).zip(fedra_job::subjects(&self.study.job.settings));
        let each = analyses.filter_map(|(((_, analysis), sample), subject)| {
            let (rows, uses) = (analysis.used_rows(sample.as_ref().ok()?), subject.uses().into_iter());
            Some(Vec::from_iter(
                uses.filter_map(|it| self.frame.stray(&it, &scope.schema, rows.iter().copied())),
            ))
        });
        each.flatten().map(|error| error.to_string()).collect()
    }

    /// What the study would send without noise, by the people behind it.
    pub fn exposure(&self, scrutiny: Scrutiny) -> Result<Exposure> {
        let (job, table) = (&self.study.job, &self.frame.table);
        let (people, scope) =
            (People::new(job, Some(table), scrutiny), self.own_scope(self.frame.own_schema()));
        let mut exposure = Exposure {
            groups: vec![people.members("rows in the study", &Vec::from_iter(0..table.rows() as u32))],
            subsets: if job.settings.data.include.0.is_empty() {
                Vec::new()
            } else {
                people.flow(&table.flow)
            },
            has_comparable_sets: true,
            site_people: table.file_rows,
            aims: people.aims(table.rows(), table.file_rows),
        };
        let is_masked = job.hides_sites();
        let study = Study::with_min_count(job, scrutiny.min_count as u32).expect("the job is a study");
        let (rows, mut seen) = (self.rows(&scope)?, BTreeSet::new());
        for (name, analysis) in &study.analyses {
            let sets = analysis.sample(&rows, &scope).map(|sample| analysis.sets(&sample, &scope));
            // The sites together may agree on other levels than this one has, and so get further.
            let unchecked = |fault| Sets {
                unmasked: vec![format!("cannot be checked here: {fault}")],
                ..Sets::default()
            };
            let (Sets { rows: sets, unmasked, mut aims }, is_checked) =
                (sets.clone().unwrap_or_else(unchecked), sets.is_ok());
            // A small site is in a secure sum wholly or not at all, so two totals could differ by just its people.
            let is_small = (1..scrutiny.min_count).contains(&table.rows());
            let emptied = sets.iter().filter(|(_, rows)| is_small && rows.is_empty());
            aims.extend(
                emptied
                    .map(|(set, _)| format!("has no {set} here, so its totals lack this site's few people")),
            );
            let unseen =
                sets.into_iter().filter(|(_, rows)| rows.len() < table.rows() && seen.insert(rows.clone()));
            exposure
                .subsets
                .extend(unseen.map(|(set, rows)| people.members(&format!("{set} in `{name}`"), &rows)));
            let concerns = unmasked.iter().filter(|_| !is_masked || !is_checked).take(MAX_CONCERNS);
            exposure.aims.extend(
                aims.iter().chain(concerns).map(|concern| format!("Its analysis `{name}` {concern}.")),
            );
        }
        exposure.aims.extend(unlike_splines(job));
        Ok(exposure)
    }

    /// What the study would do with the site's rows, for its steward. It may quote cells.
    pub fn describe(&self) -> Vec<String> {
        let mut notes = describe_flow(&self.study.job, &self.flow);
        notes.push(format!("It analyses {} rows.", self.frame.table.rows()));
        let names = self.frame.declared_values().into_iter();
        notes.extend(
            names.map(|(column, values)| {
                format!("It names these values of `{column}`: {}.", values.join(", "))
            }),
        );
        notes
    }

    fn own_scope(&self, schema: Schema) -> Scope {
        Scope { schema, sites: vec![self.name.clone()] }
    }

    fn rows(&self, scope: &Scope) -> Result<Rows> {
        let (job, table) = (&self.study.job, &self.frame.table);
        let series =
            self.study.spec.uses.iter().map(|it| Ok((it.clone(), self.frame.series(it, &scope.schema)?)));
        let folds = match job.settings.evaluation.folds {
            Some(Folds::Count(folds)) => deal_folds(
                Some(table),
                &Vec::from_iter(0..table.rows() as u32),
                folds,
                job.plan.seed,
                &self.name,
            ),
            _ => Vec::new(),
        };
        Ok(Rows {
            len: table.rows(),
            site: scope.sites.iter().position(|site| *site == self.name).unwrap_or(0) as u32,
            people: rows::People(table.people().map(Arc::new)),
            folds,
            series: series.collect::<Result<_, _>>().map_err(|error| with_misfit(data_error(error), job))?,
        })
    }

    fn compute(&self, turn: &Turn) -> Result<Update, Rejection> {
        let study = &self.study;
        let is_sound = |Questions { scope, .. }: &Questions| {
            let Scope { schema, sites } = scope;
            schema.fits(&study.spec)
                && sites.contains(&self.name)
                && sites.len() == turn.task.cohort_size as usize
        };
        let questions = serde_json::from_str(&turn.model.blueprint().description).ok().filter(is_sound);
        let Questions { scope, asked } = questions.ok_or_else(|| Rejection::refused(MALFORMED))?;
        let is_first = self.samples.get().is_none();
        let (agreed, samples) = self.samples.get_or_init(|| {
            let sample_all =
                |rows| study.analyses.iter().map(|(_, analysis)| analysis.sample(&rows, &scope)).collect();
            (scope.clone(), self.rows(&scope).map(sample_all))
        });
        if *agreed != scope {
            return Err(Rejection::refused(
                "the agreed columns or sites have changed in the middle of the study",
            ));
        }
        let samples = samples
            .as_ref()
            .map_err(|_: &Error| Rejection::new(Cause::Failed, "its data does not fit the job"))?;
        if is_first && !turn.plan.is_simulated {
            self.strays().iter().for_each(|stray| tracing::warn!("{stray}"));
        }
        let mut update = Update::new(0);
        if turn.task.round == 1 {
            update = update.with(FLOW, Values::Counts(self.flow.clone()));
        }
        for ((name, analysis), sample) in study.analyses.iter().zip(samples) {
            let Some(question) = asked.get(name) else { continue };
            turn.proceed()?;
            let sums =
                sample.as_ref().map_err(Fault::clone).and_then(|it| analysis.answer(question, it, &scope));
            update = sums.map_err(Rejection::refused)?.attach(update, name);
        }
        Ok(update)
    }
}

impl Learner for &StudySite {
    fn answer(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        match turn.task.purpose {
            Purpose::Survey => Ok(Update::new(0).with(FACTS, Values::Names(self.frame.declare()))),
            Purpose::Compute => self.compute(turn),
            _ => Err(Rejection::refused("a study trains no model")),
        }
    }
}

/// Two sets of knots together make a function that is zero but for a narrow stretch, which no one spline can.
fn unlike_splines(job: &fedra_job::Job) -> BTreeSet<String> {
    let formulas = fedra_job::subjects(&job.settings).into_iter().filter_map(|subject| match subject {
        fedra_job::Subject::Formula(formula) => Some(formula.variables),
        fedra_job::Subject::Columns { .. } => None,
    });
    let mut first = std::collections::BTreeMap::new();
    let unlike = formulas.flatten().filter_map(|variable| {
        let fedra_data::Variable::Spline(name, knots) = variable else { return None };
        (*first.entry(fedra_data::column_key(&name)).or_insert_with(|| knots.clone()) != knots)
            .then_some(name)
    });
    unlike
        .map(|name| {
            format!("Its splines of `{name}` have different knots, which together can aim at one person.")
        })
        .collect()
}
