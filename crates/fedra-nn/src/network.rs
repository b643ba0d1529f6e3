//! What a model is: its layers, and the tensors that they store.

/// The most parameters, and the most inputs, that a network may have.
const MAX_VALUES: usize = 1_000_000_000;
/// Filters in each convolution of the CNN of McMahan et al. (2017).
const FILTERS: [usize; 2] = [32, 64];
/// The height and width of a filter.
pub(crate) const FILTER_SIDE: usize = 5;
/// An LSTM's input, forget, candidate and output gates.
pub(crate) const GATES: usize = 4;

/// The layers between a network's inputs and its output layer. Each but an LSTM's ends in a ReLU.
#[derive(Clone, Debug, PartialEq)]
pub enum Architecture {
    /// A multilayer perceptron, or a linear model if `hidden` is empty.
    Dense {
        /// Features per row.
        inputs: usize,
        hidden: Vec<usize>,
    },
    /// Two 5×5 convolutions of 32 and 64 filters, each with 2×2 max pooling, then dense layers.
    Cnn {
        channels: usize,
        height: usize,
        width: usize,
        /// The width of each hidden layer after the convolutions.
        hidden: Vec<usize>,
    },
    /// An embedding, then LSTM layers. It reads symbols, which are the objective's classes.
    Lstm {
        /// Values per embedded symbol.
        embedding: usize,
        hidden: Vec<usize>,
    },
}

/// What a network predicts, and the loss that trains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objective {
    /// One logit, with binary cross-entropy.
    Binary,
    /// A logit per class, with softmax cross-entropy.
    Multiclass { classes: usize },
    /// One value, with squared error.
    Regression,
}

/// One entry of the equivalent PyTorch `nn.Sequential`'s state dictionary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorShape {
    /// The key, such as `0.weight`.
    pub name: String,
    /// The dimensions, outermost first.
    pub shape: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShapeError {
    /// The named size is zero.
    #[error("{0} must be at least 1")]
    Zero(&'static str),
    /// Pooling twice would leave nothing of the image.
    #[error("the CNN needs images of at least 4×4 pixels, but these are {height}×{width}")]
    ImageTooSmall { height: usize, width: usize },
    /// An LSTM's objective is not a choice among bytes.
    #[error("an LSTM predicts one of up to 256 symbols")]
    NotSymbols,
    /// There are over 10⁹ parameters or inputs.
    #[error("the model would have more than a billion parameters or inputs")]
    TooLarge,
}

/// A valid architecture and objective. Parameters live apart, as one flat vector of all the tensors.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    objective: Objective,
    layers: Vec<LayerShape>,
    tensors: Vec<TensorShape>,
}

impl Network {
    /// Checks the sizes and lays out the tensors.
    pub fn new(architecture: Architecture, objective: Objective) -> Result<Network, ShapeError> {
        let mut layers = Vec::new();
        let (mut inputs, hidden) = match architecture {
            Architecture::Dense { inputs, hidden } => (positive(inputs, "the number of inputs")?, hidden),
            Architecture::Cnn { channels, height, width, hidden } => {
                positive(channels, "the number of channels")?;
                if height < 4 || width < 4 {
                    return Err(ShapeError::ImageTooSmall { height, width });
                }
                let mut image = Image { channels, height, width };
                bounded_product(&[channels, height, width])?;
                for filters in FILTERS {
                    layers.push(LayerShape::Convolution { image, filters });
                    image = image.pooled(filters);
                }
                (bounded_product(&[image.channels, image.height, image.width])?, hidden)
            }
            Architecture::Lstm { embedding, hidden } => {
                let Objective::Multiclass { classes: symbols @ ..=256 } = objective else {
                    return Err(ShapeError::NotSymbols);
                };
                positive(hidden.len(), "the number of LSTM layers")?;
                let mut inputs = positive(embedding, "the embedding's width")?;
                layers.push(LayerShape::Embedding { symbols, width: inputs });
                for width in hidden {
                    bounded_product(&[GATES, positive(width, "a hidden layer's width")?])?;
                    layers.push(LayerShape::Lstm { inputs, width });
                    inputs = width;
                }
                (inputs, Vec::new())
            }
        };
        for outputs in hidden {
            layers.push(LayerShape::Hidden { inputs, outputs: positive(outputs, "a hidden layer's width")? });
            inputs = outputs;
        }
        let outputs = match objective {
            Objective::Multiclass { classes } => positive(classes, "the number of classes")?,
            Objective::Binary | Objective::Regression => 1,
        };
        layers.push(LayerShape::Output { inputs, outputs });

        let tensors = name_tensors(&layers);
        let mut parameters = 0;
        for tensor in &tensors {
            parameters += bounded_product(&tensor.shape)?;
            if parameters > MAX_VALUES {
                return Err(ShapeError::TooLarge);
            }
        }
        Ok(Network { objective, layers, tensors })
    }

    /// The tensors, named, shaped and ordered as in PyTorch.
    pub fn tensors(&self) -> &[TensorShape] {
        &self.tensors
    }

    /// The length of the flat parameter vector.
    pub fn parameters(&self) -> usize {
        self.layers.iter().map(LayerShape::parameters).sum()
    }

    /// Values per input row, or 1 for an LSTM, which reads a symbol at a time.
    pub fn inputs(&self) -> usize {
        self.layers[0].inputs()
    }

    pub fn outputs(&self) -> usize {
        self.layers[self.layers.len() - 1].outputs()
    }

    pub fn objective(&self) -> Objective {
        self.objective
    }

    /// Draws parameters as PyTorch does, from numbers in [0, 1): an embedding from the standard normal
    /// distribution, an LSTM layer evenly within ±1/√width, and the rest within ±1/√fan-in.
    pub fn initialise(&self, mut uniform: impl FnMut() -> f32) -> Vec<f32> {
        let mut parameters = Vec::with_capacity(self.parameters());
        for layer in &self.layers {
            let fan_in: usize = match *layer {
                LayerShape::Embedding { .. } => {
                    parameters.extend((0..layer.parameters()).map(|_| normal(uniform(), uniform())));
                    continue;
                }
                LayerShape::Lstm { width, .. } => width,
                _ => layer.tensors()[0].1[1..].iter().product(),
            };
            let bound = (fan_in as f32).sqrt().recip();
            parameters.extend((0..layer.parameters()).map(|_| (2.0 * uniform() - 1.0) * bound));
        }
        parameters
    }

    pub(crate) fn layers(&self) -> &[LayerShape] {
        &self.layers
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LayerShape {
    Convolution { image: Image, filters: usize },
    Hidden { inputs: usize, outputs: usize },
    Output { inputs: usize, outputs: usize },
    Embedding { symbols: usize, width: usize },
    Lstm { inputs: usize, width: usize },
}

impl LayerShape {
    pub fn inputs(&self) -> usize {
        match *self {
            Self::Convolution { image, .. } => image.values(),
            Self::Hidden { inputs, .. } | Self::Output { inputs, .. } | Self::Lstm { inputs, .. } => inputs,
            Self::Embedding { .. } => 1,
        }
    }

    pub fn outputs(&self) -> usize {
        match *self {
            Self::Convolution { image, filters } => image.pooled(filters).values(),
            Self::Hidden { outputs, .. } | Self::Output { outputs, .. } => outputs,
            Self::Embedding { width, .. } | Self::Lstm { width, .. } => width,
        }
    }

    pub fn parameters(&self) -> usize {
        self.tensors().iter().map(|(_, shape)| shape.iter().product::<usize>()).sum()
    }

    /// The names and shapes of its tensors in PyTorch's module.
    fn tensors(&self) -> Vec<(&'static str, Vec<usize>)> {
        let weight = match *self {
            Self::Convolution { image, filters } => vec![filters, image.channels, FILTER_SIDE, FILTER_SIDE],
            Self::Hidden { inputs, outputs } | Self::Output { inputs, outputs } => vec![outputs, inputs],
            Self::Embedding { symbols, width } => return vec![("weight", vec![symbols, width])],
            Self::Lstm { inputs, width } => {
                return vec![
                    ("weight_ih_l0", vec![GATES * width, inputs]),
                    ("weight_hh_l0", vec![GATES * width, width]),
                    ("bias_ih_l0", vec![GATES * width]),
                    ("bias_hh_l0", vec![GATES * width]),
                ];
            }
        };
        let bias = vec![weight[0]];
        vec![("weight", weight), ("bias", bias)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Image {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Image {
    pub fn values(self) -> usize {
        self.channels * self.height * self.width
    }

    /// The result of a convolution and its pooling, which drops an odd last row or column.
    pub fn pooled(self, filters: usize) -> Image {
        Image { channels: filters, height: self.height / 2, width: self.width / 2 }
    }
}

/// PyTorch names a tensor by its module's position, counting modules that hold no tensors.
fn name_tensors(layers: &[LayerShape]) -> Vec<TensorShape> {
    let mut tensors = Vec::new();
    let mut module = 0;
    let mut flat = true;
    for layer in layers {
        let convolution = matches!(layer, LayerShape::Convolution { .. });
        if convolution == flat {
            module += 1; // Unflatten or Flatten
            flat = !flat;
        }
        for (name, shape) in layer.tensors() {
            tensors.push(TensorShape { name: format!("{module}.{name}"), shape });
        }
        module += match layer {
            LayerShape::Convolution { .. } => 3, // Conv2d, MaxPool2d, ReLU
            LayerShape::Hidden { .. } => 2,      // Linear, ReLU
            _ => 1,
        };
    }
    tensors
}

/// The Box–Muller transform.
fn normal(first: f32, second: f32) -> f32 {
    (-2.0 * (1.0 - first).ln()).sqrt() * (std::f32::consts::TAU * second).cos()
}

fn positive(size: usize, what: &'static str) -> Result<usize, ShapeError> {
    if size == 0 { Err(ShapeError::Zero(what)) } else { Ok(size) }
}

fn bounded_product(sizes: &[usize]) -> Result<usize, ShapeError> {
    let product = sizes.iter().try_fold(1_usize, |product, &size| product.checked_mul(size));
    product.filter(|&product| product <= MAX_VALUES).ok_or(ShapeError::TooLarge)
}
