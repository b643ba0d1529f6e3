//! A study's plan, and what its coordinator publishes.

use std::collections::BTreeMap;
use std::sync::Arc;

use fedra_core::{Blueprint, Flat, Model};
use fedra_data::StudySpec;
use fedra_job::settings::AnalysisKind;
use fedra_job::{Job, Subject, study_spec, subjects};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::analysis::AnyAnalysis;
use crate::describe::Describe;
use crate::kaplan_meier::KaplanMeier;
use crate::regression::Regression;
use crate::rows::Scope;

/// The lane of the names that sites declare, and that of the rows that the job's conditions leave.
pub(crate) const FACTS: &str = "facts";
pub(crate) const FLOW: &str = "flow";

pub struct Study {
    pub job: Job,
    pub spec: StudySpec,
    /// By name, in the job's order.
    pub(crate) analyses: Vec<(String, Box<dyn AnyAnalysis>)>,
}

impl Study {
    /// `None` unless the job is a study.
    pub fn of(job: &Job) -> Option<Study> {
        Study::with_min_count(job, job.settings.data.min_count?)
    }

    /// The study of `job` at a site that reads its rows and counts its people as `bound` says. The analyses stay the
    /// job's own, so that a policy changes no result.
    pub fn at_site(job: &Job, bound: &Job) -> Option<Study> {
        Some(Study { analyses: Study::of(job)?.analyses, ..Study::of(bound)? })
    }

    /// The study as a site judges it, whose policy may ask for more people than the job does.
    pub(crate) fn with_min_count(job: &Job, min_count: u32) -> Option<Study> {
        let (settings, spec) = (&job.settings, study_spec(&job.settings)?);
        let analyses = settings.analysis.iter().zip(subjects(settings)).map(|(keys, subject)| {
            let analysis: Box<dyn AnyAnalysis> = match subject {
                Subject::Columns { columns, by } => Box::new(Describe { columns, by, min_count }),
                Subject::Formula(formula) if keys.kind == Some(AnalysisKind::KaplanMeier) => {
                    Box::new(KaplanMeier { formula, step: keys.time_step.unwrap_or(1.0), min_count })
                }
                Subject::Formula(formula) => Box::new(Regression::new(formula, keys, settings, min_count)),
            };
            (keys.name.clone(), analysis)
        });
        Some(Study { job: job.clone(), spec, analyses: analyses.collect() })
    }

    pub(crate) fn flow_len(&self) -> usize {
        self.job.settings.data.include.0.len() + 1
    }
}

/// The questions of one trip.
#[derive(Serialize, Deserialize)]
pub(crate) struct Questions {
    pub scope: Scope,
    /// Of each analysis that is still going on.
    pub asked: BTreeMap<String, Value>,
}

/// A model without tensors that carries `contents`, so that the record names it and every site gets the same.
pub(crate) fn publish(contents: &impl Serialize) -> Arc<Model> {
    let description = serde_json::to_string(contents).expect("plain data");
    let blueprint = Arc::new(Blueprint { description, ..Blueprint::default() });
    Arc::new(Model::new(blueprint, Flat::default()).expect("it has no values"))
}
