//! The job file's tables and keys, as they are written.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fedra_core::metrics::Direction;
use fedra_core::{Condition, Weighting};
use fedra_learn::{Curve, EarlyStopping, Optimizer};
use fedra_privacy::Digest;
use serde::{Deserialize, Serialize};

use crate::kinds::Kind;
use crate::values::{BatchSize, ClassWeight, Clip, Folds, Texts, Timeout};

/// Declares a table that refuses unknown keys and has the given default for each known one.
macro_rules! table {
    ($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty $(= $default:expr)?),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub struct $name { $($(#[$field_meta])* pub $field: $type,)* }

        #[allow(clippy::derivable_impls)]
        impl Default for $name {
            fn default() -> Self {
                $name { $($field: table!(@default $($default)?),)* }
            }
        }
    };
    (@default $default:expr) => { $default };
    (@default) => { Default::default() };
}

/// Declares a key's choices. The first is the default.
macro_rules! choice {
    ($name:ident { $first:ident $(, $other:ident)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { #[default] $first, $($other,)* }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(f)
            }
        }
    };
}

choice!(Format { Table, Idx, Text });
choice!(Task { Binary, Multiclass, Regression, NextCharacter });
choice!(ModelKind { Linear, Mlp, Cnn, Lstm, Trees, External });
choice!(Trend { Increasing, Decreasing });
choice!(Algorithm { Fedavg, Fedsgd, Fedprox, Scaffold, Fednova });
choice!(Rule { Mean, Median, TrimmedMean, Krum, MultiKrum });
choice!(Sampling { Uniform, Diverse });
choice!(AttackKind { SignFlip, LabelFlip, Noise, LittleIsEnough });
choice!(Unit { Client, Record });
choice!(Noise { Central, Local, Distributed });
choice!(MetricsRelease { Noisy });
choice!(AnalysisKind { Describe, Glm, Cox, KaplanMeier });
choice!(Family { Gaussian, Binomial, Poisson });
choice!(Errors { Model, Robust });
choice!(SecureCohort { Flexible, Fixed });
choice!(PartitionKind { Iid, Shards, Dirichlet, Quantity, Feature, Column });

table!(Settings {
    seed: u64,
    #[cfg_attr(feature = "schemars", schemars(with = "BTreeMap<String, serde_json::Value>"))]
    config: toml::Table,
    sites: BTreeMap<String, Site>,
    extends: Option<Extends>,
    checkpoints: Option<Checkpoints>,
    data: Data,
    analysis: Vec<Analysis>,
    model: Model,
    training: Training,
    evaluation: Evaluation,
    aggregation: Aggregation,
    federation: Federation,
    secure_aggregation: SecureAggregation,
    compression: Compression,
    privacy: Option<Privacy>,
    simulation: Simulation,
});

table!(Site {
    #[cfg_attr(feature = "schemars", schemars(with = "BTreeMap<String, serde_json::Value>"))]
    config: toml::Table,
});

table!(
    /// The finished run that this one goes on from. Fedra writes it.
    Extends {
        #[cfg_attr(feature = "schemars", schemars(with = "String"))]
        run: Digest,
        rounds: u32,
        #[cfg_attr(feature = "schemars", schemars(with = "Option<String>"))]
        record: Option<Digest>,
        epsilon: Option<f64>,
        delta: Option<f64>,
    }
);

table!(Checkpoints { every: u32 = 1, keep: Option<u32> });

table!(Data {
    format: Option<Format>,
    task: Option<Task>,
    label: Option<String>,
    text: Option<String>,
    positive: Texts,
    negative: Texts,
    columns: Option<Texts>,
    features: Option<Texts>,
    ignore: Texts,
    categorical: Texts,
    subject: Option<String>,
    test_fraction: Option<f64>,
    validation_fraction: Option<f64>,
    split: Option<String>,
    split_seed: Option<u64>,
    min_count: Option<u32>,
    classes: Option<usize>,
    decimal: Option<char>,
    sheet: Option<String>,
    first_year: Option<i16>,
    table: Option<String>,
    include: Texts,
    dates: BTreeMap<String, String>,
    missing: BTreeMap<String, Texts>,
    ranges: BTreeMap<String, [f64; 2]>,
    levels: BTreeMap<String, Texts>,
    reference: BTreeMap<String, Texts>,
    commonest: BTreeMap<String, usize>,
    derive: BTreeMap<String, String>,
    weights: Option<String>,
});

table!(Analysis {
    name: String,
    kind: Option<AnalysisKind>,
    columns: Option<Texts>,
    by: Option<String>,
    formula: Option<String>,
    family: Option<Family>,
    errors: Option<Errors>,
    per_site: Option<bool>,
    time_step: Option<f64>,
});

table!(Model {
    kind: ModelKind,
    hidden: Option<Vec<usize>>,
    initial: Option<PathBuf>,
    personal: Texts,
    buffers: Texts,
    depth: Option<u32>,
    bins: Option<u32>,
    l2: Option<f64>,
    min_child_weight: Option<f64>,
    min_gain: Option<f64>,
    row_fraction: Option<f64>,
    column_fraction: Option<f64>,
    monotone: BTreeMap<String, Trend>,
});

table!(Training {
    algorithm: Algorithm,
    rounds: u32 = 20,
    clients_per_round: Option<usize>,
    fraction: Option<f64>,
    epochs: Option<u32>,
    steps: Option<u32>,
    batch_size: Option<BatchSize>,
    learning_rate: Option<f64>,
    learning_rate_decay: f64 = 1.0,
    #[cfg_attr(feature = "schemars", schemars(with = "Option<crate::values::CurveSchema>"))]
    schedule: Option<Curve>,
    warmup: Option<u32>,
    momentum: f64,
    weight_decay: f64,
    class_weight: Option<ClassWeight>,
    proximal_mu: Option<f64>,
    finetune_epochs: Option<u32>,
});

table!(Evaluation {
    every: u32 = 1,
    clients: usize = 1000,
    per_site: Option<bool>,
    stop_at: BTreeMap<String, f64>,
    early_stopping: Option<EarlyStopping>,
    direction: BTreeMap<String, Direction>,
    folds: Option<Folds>,
});

table!(Aggregation {
    rule: Rule,
    trim: Option<f64>,
    byzantine: Option<usize>,
    max_norm: Option<f64>,
    weighting: Option<Weighting>,
    max_examples: Option<u64>,
    optimizer: Optimizer,
    learning_rate: f64 = 1.0,
});

table!(Federation {
    min_clients: Option<usize>,
    min_reports: Option<usize>,
    round_timeout: Timeout = Timeout(std::time::Duration::from_secs(600)),
    sampling: Sampling,
    over_select: f64 = 1.0,
    buffer: Option<usize>,
    require: Vec<Condition>,
    sites: Option<Texts>,
});

table!(SecureAggregation {
    enabled: bool,
    cohort: Option<SecureCohort>,
    allow_two_sites: Option<bool>,
    corruption: Option<f64>,
    dropout: Option<f64>,
    neighbours: Option<u32>,
    threshold: Option<u32>,
});

table!(Compression {
    bits: Option<u8>,
    keep: Option<f64>,
    rotate: Option<bool>,
    top_k: Option<f64>,
    error_feedback: Option<bool>,
    download_bits: Option<u8>,
});

table!(Privacy {
    unit: Unit,
    noise: Option<Noise>,
    epsilon: Option<f64>,
    noise_multiplier: Option<f64>,
    delta: f64 = 1e-5,
    clip: Clip = Clip::Norm(1.0),
    max_participations: Option<u32>,
    min_separation: Option<u32>,
correlated: Option<bool>,
sampling_rate: Option<f64>,
metrics: Option<MetricsRelease>,
share_metrics: bool,
});

table!(Simulation {
    data: Option<PathBuf>,
    partition: Option<Partition>,
    dropout: Option<f64>,
    attack: Option<Attack>,
    fleet: Option<Fleet>,
    cryptography: Option<bool>,
    sites: BTreeMap<String, PathBuf>,
});

table!(Attack { kind: AttackKind, fraction: f64 = 0.2, scale: f64 = 1.0 });

table!(Fleet {
    train_time: Timeout = Timeout(std::time::Duration::from_secs(30)),
    compute_sigma: f64 = 0.5,
    download_mbps: f64 = 20.0,
    upload_mbps: f64 = 5.0,
    bandwidth_sigma: f64 = 0.5,
    latency: Timeout = Timeout(std::time::Duration::from_millis(50)),
    latency_sigma: f64 = 0.5,
    availability: f64 = 1.0,
    dropout: f64,
});

table!(Partition {
    kind: PartitionKind,
    clients: Option<usize>,
    examples: Option<usize>,
    per_client: Option<usize>,
    alpha: Option<f64>,
    by: Texts,
});

impl Privacy {
    pub fn shares_noise(&self) -> bool {
        self.unit == Unit::Record && self.noise == Some(Noise::Distributed)
    }
}

impl Analysis {
    fn fill_defaults(&mut self) {
        match self.kind {
            Some(AnalysisKind::Glm) => {
                _ = (self.family.get_or_insert_default(), self.errors.get_or_insert_default())
            }
            Some(AnalysisKind::Cox) => _ = self.errors.get_or_insert_default(),
            Some(AnalysisKind::KaplanMeier) => _ = self.time_step.get_or_insert(1.0),
            Some(AnalysisKind::Describe) | None => {}
        }
    }
}

impl Model {
    fn fill_defaults_of_trees(&mut self) {
        _ = (self.depth.get_or_insert(6), self.bins.get_or_insert(256), self.min_gain.get_or_insert(0.0));
        for key in
            [&mut self.l2, &mut self.min_child_weight, &mut self.row_fraction, &mut self.column_fraction]
        {
            key.get_or_insert(1.0);
        }
    }
}

impl Data {
    /// Whether a built-in model reads rows that each have a label.
    pub fn has_labels(&self) -> bool {
        matches!(self.format, Some(Format::Table | Format::Idx))
    }
}

impl Settings {
    /// Whether the job is a plan of analyses, and trains no model.
    pub fn is_study(&self) -> bool {
        !self.analysis.is_empty()
    }

    pub fn has_trees(&self) -> bool {
        self.model.kind == ModelKind::Trees
    }

    /// The rounds of the run that this one extends.
    pub fn earlier_rounds(&self) -> u32 {
        self.extends.as_ref().map_or(0, |earlier| earlier.rounds)
    }

    /// These settings, with the `earlier` ones' values of all that may change when a run is extended.
    pub fn rewound_to(&self, earlier: &Settings) -> Settings {
        let Settings { config, sites, extends, checkpoints, training: then, evaluation, .. } =
            earlier.clone();
        let mut settings = Settings { config, sites, extends, checkpoints, ..self.clone() };
        let Training { rounds, learning_rate, learning_rate_decay, schedule, warmup, .. } = then;
        settings.training =
            Training { rounds, learning_rate, learning_rate_decay, schedule, warmup, ..settings.training };
        (settings.evaluation.stop_at, settings.evaluation.every) = (evaluation.stop_at, evaluation.every);
        settings
            .evaluation
            .early_stopping
            .iter_mut()
            .zip(evaluation.early_stopping)
            .for_each(|(now, then)| now.patience = then.patience);
        settings
    }

    /// Every path that the job names.
    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Simulation { data, sites, .. } = &mut self.simulation;
        self.model.initial.iter_mut().chain(data).chain(sites.values_mut())
    }

    /// Fills in the defaults that depend on other keys. Those that depend on the data stay open.
    pub fn fill_defaults(&mut self) {
        if let Some(partition) = &mut self.simulation.partition {
            match partition.kind {
                PartitionKind::Shards => _ = partition.per_client.get_or_insert(2),
                PartitionKind::Dirichlet | PartitionKind::Quantity => _ = partition.alpha.get_or_insert(0.5),
                _ => {}
            }
        }
        if self.is_study() {
            self.data.min_count.get_or_insert(DEFAULT_MIN_COUNT);
            return self.analysis.iter_mut().for_each(Analysis::fill_defaults);
        }
        let Settings {
            seed,
            data,
            model,
            training,
            evaluation,
            secure_aggregation,
            compression,
            simulation,
            aggregation,
            federation,
            privacy,
            ..
        } = self;
        if let Some(privacy) = privacy.as_mut().filter(|privacy| privacy.shares_noise()) {
            privacy.sampling_rate.get_or_insert(SAMPLING_RATE);
            secure_aggregation.cohort =
                secure_aggregation.cohort.or(secure_aggregation.enabled.then_some(SecureCohort::Fixed));
        } else {
            training.epochs = training.epochs.or(training.steps.is_none().then_some(1));
            let is_full = training.algorithm == Algorithm::Fedsgd || model.kind == ModelKind::Trees;
            training.batch_size.get_or_insert(if is_full { BatchSize::Full } else { BatchSize::Rows(32) });
        }
        if training.algorithm == Algorithm::Fedprox {
            training.proximal_mu.get_or_insert(0.01);
        }
        match aggregation.rule {
            Rule::TrimmedMean => _ = aggregation.trim.get_or_insert(0.2),
            Rule::Krum | Rule::MultiKrum => _ = aggregation.byzantine.get_or_insert(1),
            Rule::Mean | Rule::Median => {}
        }
        if let Some(Curve::Rates(rates)) = &training.schedule {
            training.learning_rate = training.learning_rate.or(rates.first().copied());
        }
        // A full batch is steady, and takes too few steps to learn at the gentler rate.
        let is_touchy =
            data.task == Some(Task::Regression) && matches!(training.batch_size, Some(BatchSize::Rows(_)));
        training.learning_rate.get_or_insert(if is_touchy {
            REGRESSION_LEARNING_RATE
        } else if model.kind == ModelKind::Lstm {
            LSTM_LEARNING_RATE
        } else if model.kind == ModelKind::Trees {
            TREES_LEARNING_RATE
        } else {
            LEARNING_RATE
        });
        let by_client = privacy.as_mut().filter(|privacy| privacy.unit == Unit::Client);
        let is_even = by_client.is_some()
            || aggregation.rule != Rule::Mean
            || training.algorithm == Algorithm::Scaffold;
        aggregation.weighting.get_or_insert(if is_even { Weighting::Uniform } else { Weighting::Examples });
        let noises_the_sum = by_client.is_some_and(|it| *it.noise.get_or_insert_default() != Noise::Local);
        let can_keep_state = federation.buffer.is_none() && !(noises_the_sum && federation.over_select > 1.0);
        // Who finishes first decides these runs, so their simulated devices need speeds.
        if federation.over_select > 1.0 || federation.buffer.is_some() {
            simulation.fleet.get_or_insert_default();
        }
        evaluation.per_site.get_or_insert(
            !secure_aggregation.enabled && privacy.as_ref().is_none_or(|it| it.metrics.is_none()),
        );
        if compression.bits.is_some() || compression.keep.is_some() || compression.top_k.is_some() {
            compression.rotate.get_or_insert(compression.top_k.is_none());
            compression.error_feedback.get_or_insert(compression.top_k.is_some() && can_keep_state);
        }
        match model.kind {
            ModelKind::External => return,
            ModelKind::Linear => {}
            ModelKind::Trees => model.fill_defaults_of_trees(),
            ModelKind::Mlp => _ = model.hidden.get_or_insert_with(|| vec![64]),
            ModelKind::Cnn => _ = model.hidden.get_or_insert_with(|| vec![512]),
            ModelKind::Lstm => _ = model.hidden.get_or_insert_with(|| vec![256, 256]),
        }
        let format = *data.format.get_or_insert_default();
        data.task.get_or_insert(match format {
            Format::Table => Task::Binary,
            Format::Idx => Task::Multiclass,
            Format::Text => Task::NextCharacter,
        });
        if format == Format::Table {
            data.min_count.get_or_insert(DEFAULT_MIN_COUNT);
        } else if format == Format::Idx && privacy.is_some() {
            data.classes.get_or_insert(10);
        }
        if data.split.is_none() {
            if format != Format::Text || data.subject.is_some() {
                data.split_seed.get_or_insert(*seed);
            }
            data.validation_fraction.get_or_insert(0.0);
            if format != Format::Idx {
                data.test_fraction.get_or_insert(DEFAULT_TEST_FRACTION);
            }
        }
    }

    /// The job without its empty lists and tables.
    pub fn to_table(&self) -> toml::Table {
        let mut tables = toml::Table::try_from(self).expect("settings came from TOML");
        Kind::of(self.is_study(), self.has_trees())
            .into_iter()
            .for_each(|kind| _ = kind.keep_own_keys(&mut tables));
        let is_empty = |value: &toml::Value| {
            value.as_array().is_some_and(Vec::is_empty) || value.as_table().is_some_and(toml::Table::is_empty)
        };
        for (_, table) in tables.iter_mut().filter(|(name, _)| *name != "config") {
            table.as_table_mut().into_iter().for_each(|table| table.retain(|_, value| !is_empty(value)));
        }
        tables.retain(|_, table| !is_empty(table));
        tables
    }
}

const DEFAULT_MIN_COUNT: u32 = 5;
pub const DEFAULT_TEST_FRACTION: f64 = 0.2;
pub const SAMPLING_RATE: f64 = 0.2;
pub const LEARNING_RATE: f64 = 0.05;
/// A squared error's gradient grows with the inputs, so batches need a gentler rate than classes do.
pub const REGRESSION_LEARNING_RATE: f64 = 0.005;
/// An LSTM's gradients are small, and it learns next to nothing at the usual rate.
const LSTM_LEARNING_RATE: f64 = 1.0;
const TREES_LEARNING_RATE: f64 = 0.1;
pub(crate) const TREES_ROUNDS: u32 = 100;
