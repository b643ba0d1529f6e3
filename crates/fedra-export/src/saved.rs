//! A saved model or a study's `glm`, and the table of its predictions.

use std::path::Path;

use fedra_core::{Result, bail, error};
use fedra_data::TableSpec;
use fedra_job::Job;
use fedra_models::{Prediction, Predictions, Predictor, Supply, Wishes};
use fedra_report::Notes;
use fedra_stats::{Findings, Glm};
use fedra_store::{model_file, names};

pub struct Saved {
    pub(crate) kind: Kind,
    /// What the run's folder tells beside the model: how its files write names and levels, and its job.
    pub(crate) spellings: Vec<String>,
    job: Option<Job>,
}

pub(crate) enum Kind {
    Trained(Box<Predictor>),
    Glm(Box<Glm>),
}

pub struct Predicted {
    /// By name, in their order.
    pub columns: Vec<(String, Column)>,
    pub warnings: Vec<String>,
}

pub enum Column {
    Texts(Vec<String>),
    /// NaN is a row without one.
    Numbers(Vec<f64>),
    /// Numbers with no more digits than an `f32` has.
    Singles(Vec<f64>),
}

/// The findings, if `run` is a study's. Whatever else is wrong with it is for the model's reader to say.
pub fn study_in(run: &Path) -> Result<Option<Findings>> {
    let path = if run.is_dir() { model_file::to_use(run) } else { run.to_owned() };
    model_file::read(&path).ok().and_then(|file| file.description).map_or(Ok(None), |it| Findings::parse(&it))
}

impl Saved {
    /// Opens a run's folder or its model file. `analysis` names one of a study's.
    pub fn open(run: &Path, analysis: Option<&str>) -> Result<Saved> {
        let kind = match study_in(run)? {
            Some(findings) => Kind::Glm(Glm::of(&findings, analysis)?.into()),
            None if analysis.is_some() => {
                bail!("an analysis is a study's, and {} holds a trained model", run.display())
            }
            None => Kind::Trained(Predictor::open(run)?.into()),
        };
        let folder = if run.is_dir() { run } else { run.parent().unwrap_or(run) };
        Ok(Saved {
            kind,
            spellings: Notes::read(folder).spellings,
            job: Job::read(&folder.join(names::JOB), Vec::new()).ok(),
        })
    }

    /// The keys of the columns that it reads from a table.
    pub fn reads(&self) -> Result<Vec<String>> {
        let (spec, features) = match &self.kind {
            Kind::Glm(glm) => return Ok(glm.reads()),
            Kind::Trained(predictor) => {
                let encoding = predictor
                    .built
                    .encoding()
                    .ok_or_else(|| error!("this model does not take a table's features"))?;
                (encoding.spec(), Vec::from_iter(encoding.features().iter().map(|it| it.key.to_owned())))
            }
        };
        let (label, include, subject, split, weights) = Default::default();
        let spec = TableSpec { label, include, subject, split, weights, ..spec.clone() };
        Ok(spec.source_columns(&features).into_iter().filter(|key| !key.is_empty()).collect())
    }

    pub fn predict(
        &self,
        data: Supply,
        keep: &[String],
        threshold: Option<f64>,
        explain: usize,
    ) -> Result<Predicted> {
        if threshold.is_some_and(|threshold| !(0.0..=1.0).contains(&threshold)) {
            bail!("--threshold must be a probability, from 0 to 1");
        }
        let (kept, own, warnings) = match &self.kind {
            Kind::Glm(_) if explain > 0 => {
                bail!("a study's model has no explanations; its coefficients are in its results")
            }
            Kind::Glm(glm) if threshold.is_some() && glm.classes.is_none() => {
                bail!("a threshold applies only to a binomial model")
            }
            Kind::Glm(glm) => {
                let fedra_stats::Scored { means, kept, warnings } = glm.predict(data.rows()?, keep)?;
                let class = |[no, yes]: &[String; 2], mean: &f64| match mean {
                    _ if mean.is_nan() => String::new(),
                    _ => if *mean >= threshold.unwrap_or(0.5) { yes } else { no }.clone(),
                };
                let classes = glm
                    .classes
                    .as_ref()
                    .map(|classes| means.iter().map(|mean| class(classes, mean)).collect());
                (kept, outcomes(classes, means), warnings)
            }
            Kind::Trained(predictor) => {
                let references = &self.job.as_ref().map(Job::references).unwrap_or_default();
                let Predictions { rows, kept, reasons, warnings } = predictor
                    .predict_with(data, Wishes { keep, threshold, explain, references, interrupt: None })?;
                let (classes, numbers) = rows
                    .into_iter()
                    .map(|row| match row {
                        Prediction::Class(class, probability) => (class, probability),
                        Prediction::Value(value) => (String::new(), value),
                        _ => unreachable!("there is no other kind of prediction"),
                    })
                    .unzip();
                let mut own = outcomes(predictor.has_classes().then_some(classes), numbers);
                own.extend(
                    predictor.built.encoding().into_iter().flat_map(|it| self.explanations(it, &reasons)),
                );
                (kept, own, warnings)
            }
        };
        if let Some(name) = keep.iter().find(|name| own.iter().any(|(own, _)| own == *name)) {
            return Err(error!("--keep {name} would clash with the output's own column").help("rename it"));
        }
        Ok(Predicted {
            columns: keep.iter().cloned().zip(kept.into_iter().map(Column::Texts)).chain(own).collect(),
            warnings,
        })
    }

    fn explanations(
        &self,
        encoding: &fedra_data::Encoding,
        reasons: &[fedra_models::Reasons],
    ) -> Vec<(String, Column)> {
        let Some(first) = reasons.first() else { return Vec::new() };
        let (name, features) = (encoding.spec().names(&self.spellings), encoding.features());
        let ranks = (0..first.features.len()).flat_map(|rank| {
            let (names, values) = reasons
                .iter()
                .map(|it| it.features[rank])
                .map(|(at, value)| (name(features[at].key), value))
                .unzip();
            [
                (format!("feature_{}", rank + 1), Column::Texts(names)),
                (format!("contribution_{}", rank + 1), Column::Singles(values)),
            ]
        });
        ranks
            .chain([("baseline".into(), Column::Singles(reasons.iter().map(|it| it.baseline).collect()))])
            .collect()
    }
}

fn outcomes(classes: Option<Vec<String>>, numbers: Vec<f64>) -> Vec<(String, Column)> {
    match classes {
        Some(classes) => vec![
            ("prediction".into(), Column::Texts(classes)),
            ("probability".into(), Column::Singles(numbers)),
        ],
        None => vec![("prediction".into(), Column::Numbers(numbers))],
    }
}
