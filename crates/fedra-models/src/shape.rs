//! A built-in model's description, which is saved with its weights, and the network that it gives.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use fedra_core::{
    Blueprint, Dtype, Error, Flat, Layout, Model, Result, TensorRole, TensorSpec, Weights, bail, error,
    one_line, printable,
};
use fedra_data::{Encoding, TextSpec};
use fedra_job::settings::ModelKind;
use fedra_job::{ClassWeight, Job, table_spec, text_spec};
use fedra_nn::{Architecture, Engine, Network, Objective};
use fedra_trees::{Bins, Forest};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::examples::data_error;
use crate::subset::Subset;

/// A text model reads and predicts bytes.
pub const SYMBOLS: usize = 256;
/// As in McMahan et al. (2017).
const EMBEDDING: usize = 8;
/// Rows per job when many are predicted at once.
const CHUNK: usize = 1000;

/// All that is needed, beside the weights, to use a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub kind: ModelKind,
    pub hidden: Vec<usize>,
    /// For trees, each feature's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bins: Vec<Bins>,
    #[serde(flatten)]
    pub input: Input,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Input {
    Encoding(Box<Encoding>),
    Images(ImageShape),
    Text(TextShape),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageShape {
    /// Channels, height and width.
    pub size: [usize; 3],
    /// The training images of each class.
    pub class_counts: Vec<u64>,
}

/// How a saved model finds the text in a new file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TextShape {
    column: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    columns: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sheet: Option<String>,
}

impl TextShape {
    pub fn of(job: &Job) -> Option<TextShape> {
        text_spec(&job.settings).map(|TextSpec { text, columns, sheet, .. }| TextShape {
            column: text,
            columns,
            sheet,
        })
    }

    pub fn spec(&self) -> TextSpec {
        let TextShape { column, columns, sheet } = self.clone();
        TextSpec { text: column, columns, sheet, ..TextSpec::default() }
    }
}

impl Description {
    fn has_sound_bins(&self) -> bool {
        let fit = |(bins, feature): (&Bins, fedra_data::Input)| {
            bins.are_sound()
                && feature.levels.map(<[_]>::len)
                    == if let Bins::Levels(count) = bins { Some(*count) } else { None }
        };
        match &self.input {
            Input::Encoding(encoding) if encoding.is_unscaled() => {
                let features = encoding.features();
                self.kind == ModelKind::Trees
                    && self.bins.len() == features.len()
                    && self.bins.iter().zip(features).all(fit)
            }
            _ => self.kind != ModelKind::Trees && self.bins.is_empty(),
        }
    }
}

fn outputs_of(objective: Objective) -> usize {
    if let Objective::Multiclass { classes } = objective { classes } else { 1 }
}

/// A description, made ready to compute with.
#[derive(Debug)]
pub struct Built {
    pub description: Description,
    pub objective: Objective,
    /// Trees have none.
    network: Option<Network>,
    /// Trees add to its tensors in every round.
    pub blueprint: Arc<Blueprint>,
}

impl Built {
    pub fn new(description: Description) -> Result<Built> {
        let hidden = description.hidden.clone();
        let (architecture, objective) = match &description.input {
            Input::Encoding(encoding) => {
                encoding.validate().map_err(data_error)?;
                let objective = match encoding.task() {
                    fedra_data::Task::Binary => Objective::Binary,
                    fedra_data::Task::Multiclass => {
                        Objective::Multiclass { classes: encoding.classes().len() }
                    }
                    fedra_data::Task::Regression => Objective::Regression,
                };
                (Architecture::Dense { inputs: encoding.width(), hidden }, objective)
            }
            Input::Images(ImageShape { size: [channels, height, width], class_counts }) => {
                let architecture = match description.kind {
                    ModelKind::Cnn => {
                        Architecture::Cnn { channels: *channels, height: *height, width: *width, hidden }
                    }
                    _ => Architecture::Dense {
                        inputs: channels.saturating_mul(*height).saturating_mul(*width),
                        hidden,
                    },
                };
                (architecture, Objective::Multiclass { classes: class_counts.len() })
            }
            Input::Text(_) => (
                Architecture::Lstm { embedding: EMBEDDING, hidden },
                Objective::Multiclass { classes: SYMBOLS },
            ),
        };
        let unbuildable = |cause: &dyn std::fmt::Display| error!("the model cannot be built: {cause}");
        let text = serde_json::to_string(&description).expect("a description is plain data");
        if !description.has_sound_bins() {
            return Err(unbuildable(&"its bins do not fit its features"));
        } else if description.kind == ModelKind::Trees {
            let blueprint = Forest::first_model(text, outputs_of(objective))?.blueprint().clone();
            return Ok(Built { description, objective, network: None, blueprint });
        }
        let network = Network::new(architecture, objective).map_err(|cause| unbuildable(&cause))?;
        let tensors = network.tensors().iter().map(|tensor| TensorSpec {
            infinities: Vec::new(),
            name: tensor.name.clone(),
            dtype: Dtype::F32,
            shape: tensor.shape.clone(),
            role: TensorRole::Parameter,
        });
        let layout = Layout::new(tensors.collect()).map_err(|cause| unbuildable(&cause))?;
        Ok(Built {
            description,
            objective,
            network: Some(network),
            blueprint: Arc::new(Blueprint { layout, description: text }),
        })
    }

    /// From a description as a file or a coordinator gave it.
    pub fn parse(description: &str) -> Result<Built> {
        let damaged = |cause: serde_json::Error| {
            error!("the model's description is damaged: {}", printable(&cause.to_string()))
        };
        Built::new(serde_json::from_str(description).map_err(damaged)?)
    }

    pub fn has_trees(&self) -> bool {
        self.network.is_none()
    }

    /// Only for a model that has no trees.
    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("trees take another path")
    }

    pub fn outputs(&self) -> usize {
        outputs_of(self.objective)
    }

    /// The outputs of `model` for one row of `subset` after another.
    pub fn compute(&self, model: &Model, subset: Subset) -> Result<Vec<f32>> {
        if self.has_trees() {
            return fedra_trees::margins(
                Forest::of(model)?,
                &self.description.bins,
                subset.columns,
                subset.rows,
            );
        }
        let each = subset.rows.par_chunks(CHUNK).flat_map_iter(|rows| {
            let mut outputs = Vec::new();
            self.with_engine(model, |engine| engine.predict(subset.inputs, rows, &mut outputs));
            outputs
        });
        Ok(each.collect())
    }

    fn fits(&self, Blueprint { layout, description }: &Blueprint) -> bool {
        *description == self.blueprint.description
            && if self.has_trees() {
                Forest::outputs_in(layout) == Some(self.outputs())
            } else {
                *layout == self.blueprint.layout
            }
    }

    /// The model of these weights, which must be this one's.
    pub fn model_of(&self, weights: &Weights) -> Result<Model> {
        if self.has_trees() {
            let model =
                Forest::model_of(self.blueprint.description.clone(), weights, &self.description.bins)?;
            return self
                .fits(model.blueprint())
                .then_some(model)
                .ok_or_else(|| Error::new("its trees are for other classes"));
        }
        Flat::from_weights(&self.blueprint.layout, weights)
            .and_then(|values| Model::new(self.blueprint.clone(), values))
            .map_err(Error::new)
    }

    pub fn encoding(&self) -> Option<&Encoding> {
        match &self.description.input {
            Input::Encoding(encoding) => Some(encoding),
            Input::Images(_) | Input::Text(_) => None,
        }
    }

    pub fn text(&self) -> Option<&TextShape> {
        if let Input::Text(shape) = &self.description.input { Some(shape) } else { None }
    }

    /// The mean and deviation by which a regression target was scaled.
    pub fn target_scale(&self) -> (f64, f64) {
        self.encoding().map_or((0.0, 1.0), Encoding::target_scale)
    }

    /// Lends this thread's engine, loaded with `model`. Memory so follows the threads, not the clients.
    pub fn with_engine<T>(&self, model: &Model, work: impl FnOnce(&mut Engine) -> T) -> T {
        thread_local!(static ENGINE: RefCell<Option<Engine>> = const { RefCell::new(None) });
        ENGINE.with_borrow_mut(|slot| {
            slot.take_if(|engine| *engine.network() != *self.network());
            let engine = slot.get_or_insert_with(|| Engine::new(self.network()));
            engine.load(&model.values().narrow);
            work(engine)
        })
    }

    /// Each class's weight in the loss under this job, if they differ.
    fn class_weights(&self, job: &Job) -> Result<Option<Vec<f32>>> {
        let counts = match &self.description.input {
            Input::Encoding(encoding) => encoding.class_counts(),
            Input::Images(images) => &images.class_counts,
            Input::Text(_) => return Ok(None),
        };
        let given = match &job.settings.training.class_weight {
            None => return Ok(None),
            Some(ClassWeight::Given(given)) => given,
            Some(ClassWeight::Balanced) => {
                let per_class = counts.iter().map(|&count| count as f64).sum::<f64>() / counts.len() as f64;
                return Ok(Some(
                    counts.iter().map(|&count| (per_class / count.max(1) as f64) as f32).collect(),
                ));
            }
        };
        let mut weights = vec![None; counts.len()];
        for (label, &weight) in given {
            let class = self.encoding().map_or(label.parse().ok(), |encoding| encoding.class_index(label));
            let problem = match class
                .and_then(|class| weights.get_mut(class))
                .map(|slot| slot.replace(weight as f32))
            {
                None => format!("names `{label}`, which is not a class"),
                Some(Some(earlier)) if earlier != weight as f32 => {
                    format!("gives the class of `{label}` two weights")
                }
                Some(_) => continue,
            };
            return Err(job
                .error("training.class_weight", problem)
                .help("give one weight for each label value"));
        }
        Ok(Some(weights.into_iter().map(|weight| weight.unwrap_or(1.0)).collect()))
    }
}

/// A job, and the network that it turns out to train once the survey is done.
pub struct ModelFactory {
    pub job: Job,
    built: OnceLock<Result<(Built, Option<Vec<f32>>)>>,
}

impl ModelFactory {
    pub fn new(job: Job) -> ModelFactory {
        ModelFactory { job, built: OnceLock::new() }
    }

    /// The network behind `blueprint`, and the class weights. It must be the job's own, and never change.
    pub fn built(&self, blueprint: &Blueprint) -> Result<(&Built, Option<&[f32]>)> {
        let built = self.built.get_or_init(|| {
            let built = Built::parse(&blueprint.description)?;
            self.check_architecture(&built.description)?;
            self.check_reading(&built)?;
            let class_weights = built.class_weights(&self.job)?;
            Ok((built, class_weights))
        });
        let (built, class_weights) = built.as_ref().map_err(Error::clone)?;
        if !built.fits(blueprint) {
            bail!("the model's tensors or features are not those of this job");
        }
        Ok((built, class_weights.as_deref()))
    }

    fn check_architecture(&self, description: &Description) -> Result<()> {
        let Description { kind, hidden, .. } = description;
        if (*kind, hidden) == (self.job.settings.model.kind, &self.hidden()) {
            return Ok(());
        }
        let problem =
            format!("does not match the model, which has kind = \"{kind}\" and hidden = {hidden:?}");
        Err(self.job.error("model.kind", problem).help("give the job the model's own `kind` and `hidden`"))
    }

    /// A saved model's encoding must mean by a label and a missing value what this job means.
    fn check_reading(&self, built: &Built) -> Result<()> {
        let differing = match (built.encoding().map(Encoding::spec), table_spec(&self.job.settings)) {
            (None, None) if built.text().is_some() == text_spec(&self.job.settings).is_some() => None,
            (Some(saved), Some(ours)) => {
                let spelt =
                    |values: &[String]| values.iter().map(|value| one_line(value)).collect::<BTreeSet<_>>();
                let differ = |a: &[String], b: &[String]| spelt(a) != spelt(b);
                let keys = [
                    ("task", saved.task != ours.task),
                    ("positive", differ(&saved.positive, &ours.positive)),
                    ("missing", saved.missing != ours.missing),
                    (
                        "derive",
                        saved.derive.iter().any(|(name, it)| {
                            ours.derive.get(name).map(|it| one_line(it)) != Some(one_line(it))
                        }),
                    ),
                ];
                keys.into_iter().find(|(_, differs)| *differs).map(|(key, _)| key)
            }
            _ => Some("format"),
        };
        let Some(key) = differing else { return Ok(()) };
        let error =
            self.job.error("model.initial", format!("was trained with another `data.{key}` than this job's"));
        Err(error.help("copy that key from the job.toml of the model's run"))
    }

    /// The fewest parameters that the job's model can have with so many `inputs`, or images of this `size`.
    pub fn fewest_parameters(&self, inputs: usize, size: Option<[usize; 3]>) -> u64 {
        let (hidden, kind) = (self.hidden(), self.job.settings.model.kind);
        let (architecture, objective) = match (kind, size) {
            (ModelKind::Trees, _) => return 0,
            (ModelKind::Lstm, _) => (
                Architecture::Lstm { embedding: EMBEDDING, hidden },
                Objective::Multiclass { classes: SYMBOLS },
            ),
            (ModelKind::Cnn, Some([channels, height, width])) => {
                (Architecture::Cnn { channels, height, width, hidden }, Objective::Binary)
            }
            _ => (
                Architecture::Dense { inputs: size.map_or(inputs, |size| size.iter().product()), hidden },
                Objective::Binary,
            ),
        };
        // A network that cannot be built is refused, with the reason, when its model comes.
        let tensors = Network::new(architecture, objective)
            .map(|network| network.tensors().to_vec())
            .unwrap_or_default();
        tensors.iter().map(|tensor| tensor.shape.iter().product::<usize>() as u64).sum()
    }

    pub fn describe(&self, input: Input) -> Description {
        Description { kind: self.job.settings.model.kind, hidden: self.hidden(), bins: Vec::new(), input }
    }

    fn hidden(&self) -> Vec<usize> {
        self.job.settings.model.hidden.clone().unwrap_or_default()
    }
}
