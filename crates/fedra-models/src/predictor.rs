//! Using a saved model on new rows.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use fedra_core::{Error, Model, Result, bail, error};
use fedra_data::{Encoded, Prompts};
use fedra_nn::Objective;
use fedra_store::model_file;
use rayon::prelude::*;

use crate::dataset::Pictures;
use crate::examples::{Supply, data_error};
use crate::explain::{Explainer, Reasons};
use crate::scores::sigmoid;
use crate::shape::Built;
use crate::subset::Subset;
use crate::text::{continue_lines, softmax};
use crate::untrained::neutralise;

/// The examples between two looks for an interruption.
const STRETCH: usize = 128;

pub struct Predictor {
    pub built: Built,
    pub model: Model,
    /// The inputs that training never saw, if the file tells.
    untrained: Option<Vec<u32>>,
}

/// What a model says about one example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Prediction {
    /// A class, and the probability of the positive class or, among many, of this one. For text, the
    /// rest of the line and its probability.
    Class(String, f64),
    /// The number that a regression predicts.
    Value(f64),
}

/// What is wanted beside the predictions themselves.
#[derive(Clone, Copy, Default)]
pub struct Wishes<'a> {
    /// Columns to copy.
    pub keep: &'a [String],
    /// A binary model says positive from this probability up, by default from a half.
    pub threshold: Option<f64>,
    /// So many features that moved each row most.
    pub explain: usize,
    /// The job's `data.reference`, which a linear model's categories are explained against.
    pub references: &'a [(&'a str, &'a str)],
    /// Once this is set, the work ends with an interruption.
    pub interrupt: Option<&'a AtomicBool>,
}

impl Wishes<'_> {
    /// The results of `work` on all `examples`, in short stretches if it may be interrupted.
    fn in_stretches<E, T>(&self, examples: &[E], work: impl Fn(&[E]) -> Result<Vec<T>>) -> Result<Vec<T>> {
        let Some(interrupt) = self.interrupt else { return work(examples) };
        examples.chunks(STRETCH).try_fold(Vec::new(), |mut all, stretch| {
            if interrupt.load(Ordering::Relaxed) {
                return Err(Error::interrupted("stopped"));
            }
            all.extend(work(stretch)?);
            Ok(all)
        })
    }
}

pub struct Predictions {
    pub rows: Vec<Prediction>,
    /// For each column that was asked for, its cells.
    pub kept: Vec<Vec<String>>,
    /// For each row, if they were asked for.
    pub reasons: Vec<Reasons>,
    pub warnings: Vec<String>,
}

impl Predictor {
    pub fn open(run: impl AsRef<Path>) -> Result<Predictor> {
        let run = run.as_ref();
        let path = if run.is_dir() { model_file::to_use(run) } else { run.to_owned() };
        if !path.exists() {
            let error = error!("there is no model at {}", path.display());
            return Err(
                error.help("give the folder of a finished run; `--resume` finishes an interrupted one")
            );
        }
        if path.extension().is_some_and(|extension| extension == "toml") {
            let error = error!("{} is a job, not a trained model", path.display());
            return Err(
                error.help("give the folder of a finished run, such as the --out of `fedra simulate`")
            );
        }
        let file = model_file::read(&path)?;
        if file.marks.lacks_personal {
            let error = error!("{} is untrained in the tensors that each client kept", path.display());
            return Err(error.help("use a site's own run folder, which has its personal model"));
        }
        let description = file.description.ok_or_else(|| {
            error!("{} is not one of Fedra's built-in models", path.display())
                .help("load the weights into the code that trained them")
        })?;
        let built = Built::parse(&description).map_err(Error::cannot("use", &path))?;
        let untrained = file.marks.untrained;
        let model = match built.encoding().zip(untrained.as_ref()) {
            Some((encoding, untrained)) => neutralise(&built, encoding, file.weights, untrained),
            None => built.model_of(&file.weights),
        };
        Ok(Predictor { model: model.map_err(Error::cannot("use", &path))?, built, untrained })
    }

    pub fn has_classes(&self) -> bool {
        self.built.objective != Objective::Regression
    }

    pub fn predict_with(
        &self,
        data: Supply,
        wishes @ Wishes { keep, threshold, explain, .. }: Wishes,
    ) -> Result<Predictions> {
        let is_explainable = self.built.encoding().is_some() && self.built.description.hidden.is_empty();
        if explain > 0 && !is_explainable {
            bail!("only trees and linear models of a table have exact explanations");
        }
        if threshold.is_some() && self.built.objective != Objective::Binary {
            bail!("--threshold applies only to a binary model");
        }
        if let Some(shape) = self.built.text() {
            let Prompts { lines, kept, warnings } =
                Prompts::read(data.rows()?, &shape.spec(), keep).map_err(data_error)?;
            let rows = wishes
                .in_stretches(&lines, |lines| Ok(continue_lines(&self.built, &self.model, lines)))?
                .into_iter();
            let rows = rows.map(|(rest, probability)| Prediction::Class(rest, probability)).collect();
            return Ok(Predictions { rows, kept, reasons: Vec::new(), warnings });
        }
        let threshold = threshold.unwrap_or(0.5);
        let compute = |all: Subset| {
            wishes.in_stretches(all.rows, |rows| self.built.compute(&self.model, Subset { rows, ..all }))
        };
        let Some(encoding) = self.built.encoding() else {
            if !keep.is_empty() {
                bail!("--keep names a column, but images have none");
            }
            let pictures = Pictures::new(data.images()?);
            let rows = self.interpret(&compute(pictures.all(&self.built)?)?, threshold);
            return Ok(Predictions { rows, kept: Vec::new(), reasons: Vec::new(), warnings: Vec::new() });
        };
        let scoring = fedra_data::read_for_prediction(data.rows()?, encoding, keep).map_err(data_error)?;
        let all_rows = self.all_rows(&scoring.encoded);
        let outputs = compute(Subset::of_table(&scoring.encoded, &all_rows))?;
        let explainer = (explain > 0).then(|| {
            Explainer::new(&self.built, &self.model, encoding, wishes.references, self.untrained.as_deref())
        });
        let reasons =
            explainer.transpose()?.map_or(Vec::new(), |it| it.reasons(&scoring.encoded, &outputs, explain));
        Ok(Predictions {
            rows: self.interpret(&outputs, threshold),
            reasons,
            kept: scoring.kept,
            warnings: self.warnings(&scoring.encoded),
        })
    }

    /// The scores on labelled data, and any warnings.
    #[cfg(feature = "tables")]
    pub fn evaluate(&self, data: &Path) -> Result<(fedra_core::Scores, Vec<String>)> {
        use crate::{Passage, Scorer};

        let score = |subset: Subset| Scorer::new(&self.built).score(&self.built, &self.model, &[subset]);
        let (scores, warnings) = match self.built.encoding() {
            Some(encoding) => {
                let encoded = fedra_data::read_for_evaluation(data, encoding).map_err(data_error)?;
                (score(Subset::of_table(&encoded, &self.all_rows(&encoded))), self.warnings(&encoded))
            }
            None if let Some(shape) = self.built.text() => {
                let fedra_data::Corpus { lines, table } =
                    fedra_data::Corpus::read(&data, &shape.spec()).map_err(data_error)?;
                let rows: Vec<u32> = (0..lines.count() as u32).collect();
                (score(Passage::new(lines).subset(&rows)), table.warnings().to_vec())
            }
            None => {
                let images = Supply::Path(data).images()?;
                if images.labels.is_empty() {
                    return Err(error!("{} has no labels", data.display()).help("give the whole folder"));
                }
                (score(Pictures::new(images).all(&self.built)?), Vec::new())
            }
        };
        if scores.examples == 0 {
            bail!("{} has no row with a label that the model knows", data.display());
        }
        Ok((scores, warnings))
    }

    fn warnings(&self, encoded: &Encoded) -> Vec<String> {
        let unseen = self
            .built
            .encoding()
            .and_then(|encoding| encoding.untrained_cells(&encoded.inputs, self.untrained.as_deref()));
        encoded.warnings.iter().cloned().chain(unseen).collect()
    }

    fn all_rows(&self, encoded: &Encoded) -> Vec<u32> {
        (0..encoded.rows as u32).collect()
    }

    fn interpret(&self, outputs: &[f32], threshold: f64) -> Vec<Prediction> {
        outputs
            .par_chunks(self.built.outputs())
            .map(|outputs| self.interpret_row(outputs, threshold))
            .collect()
    }

    fn interpret_row(&self, outputs: &[f32], threshold: f64) -> Prediction {
        let name =
            |class: usize| self.built.encoding().map_or(class.to_string(), |e| e.classes()[class].clone());
        match self.built.objective {
            Objective::Binary => {
                let probability = sigmoid(outputs[0].into());
                Prediction::Class(name(usize::from(probability >= threshold)), probability)
            }
            Objective::Multiclass { .. } => {
                let (class, log_total) = softmax(outputs);
                Prediction::Class(name(class), (f64::from(outputs[class]) - log_total).exp())
            }
            Objective::Regression => {
                let (mean, deviation) = self.built.target_scale();
                Prediction::Value(mean + deviation * f64::from(outputs[0]))
            }
        }
    }
}
