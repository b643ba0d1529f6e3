//! What makes a job sound. A key that would have no effect is a mistake, like one out of range.

mod fleet;
mod learning;
mod privacy;
mod simulation;
mod text;
mod uploads;

use std::ops::{Bound, RangeBounds};

use serde::Serialize;

use super::settings::{Algorithm, Data, Format, ModelKind, Settings, Task};
use super::source::Source;
use super::values::BatchSize;
use crate::error::{Result, closest};

const MAX_ROUNDS: u32 = 10_000_000;
const MAX_LAYERS: usize = 64;
const MAX_WIDTH: usize = 1 << 16;
const MAX_NAME_CHARS: usize = 64;

/// Checks settings whose defaults are filled in.
pub fn check(settings: &Settings, source: &Source) -> Result<()> {
    let rules = Rules { settings, source };
    rules.data()?;
    rules.model()?;
    rules.training()?;
    rules.evaluation()?;
    rules.aggregation()?;
    rules.secure_aggregation()?;
    rules.compression()?;
    rules.privacy()?;
    rules.learning()?;
    rules.fleet()?;
    rules.simulation()
}

/// Whether a site may have this name. Names appear in logs, records and certificates.
pub fn is_site_name(name: &str) -> bool {
    (1..=MAX_NAME_CHARS).contains(&name.chars().count())
        && name.trim() == name
        && !name.contains(char::is_control)
}

/// The metrics that a built-in model reports for a task, the one to lead with first.
pub fn metrics_of(task: Task) -> &'static [&'static str] {
    match task {
        Task::Binary => &["auc", "accuracy", "average_precision", "brier", "loss", "prevalence"],
        Task::Multiclass | Task::NextCharacter => &["accuracy", "loss"],
        Task::Regression => &["rmse", "r2", "loss"],
    }
}

struct Rules<'a> {
    settings: &'a Settings,
    source: &'a Source,
}

impl Rules<'_> {
    fn data(&self) -> Result<()> {
        let data = &self.settings.data;
        if self.settings.model.kind == ModelKind::External {
            return self.unused(
                *data != Data::default(),
                "data",
                "an external model, whose trainer reads its own",
            );
        }
        let (test, validation) = (data.test_fraction.unwrap_or(0.0), data.validation_fraction.unwrap_or(0.0));
        self.within("data.test_fraction", test, 0.0..1.0, "at least 0 and below 1")?;
        self.within(
            "data.validation_fraction",
            validation,
            0.0..1.0 - test,
            "at least 0, leaving rows to train on",
        )?;
        self.text()?;
        if data.format == Some(Format::Idx) {
            self.refuse(
                data.task != Some(Task::Multiclass),
                "data.task",
                "must be multiclass for IDX images",
                "remove it",
            )?;
            let for_images =
                ["format", "task", "test_fraction", "validation_fraction", "split_seed", "classes"];
            return self.only_keys("data", data, &for_images, "IDX images");
        }
        let help = "name the column to predict, or let `fedra init FILE --label COLUMN` write the job";
        self.refuse(data.label.is_none() && data.text.is_none(), "data.label", "is missing", help)?;
        if data.split.is_some() {
            self.unused(data.test_fraction.is_some(), "data.test_fraction", "a `split` column")?;
            self.unused(data.validation_fraction.is_some(), "data.validation_fraction", "a `split` column")?;
            self.unused(data.split_seed.is_some(), "data.split_seed", "a `split` column")?;
        }
        Ok(())
    }

    fn model(&self) -> Result<()> {
        let Settings { model, data, .. } = self.settings;
        let kind = format!("`kind = \"{}\"`", model.kind);
        let has_config = !self.settings.config.is_empty();
        self.unused(has_config && model.kind != ModelKind::External, "config", &kind)?;
        let has_layers = matches!(model.kind, ModelKind::Mlp | ModelKind::Cnn | ModelKind::Lstm);
        self.unused(model.hidden.is_some() && !has_layers, "model.hidden", &kind)?;
        self.unused(
            !model.buffers.0.is_empty() && model.kind != ModelKind::External,
            "model.buffers",
            &kind,
        )?;
        if let Some(hidden) = &model.hidden {
            self.within("model.hidden", hidden.len(), 1..=MAX_LAYERS, "a list of 1 to 64 widths")?;
            for &width in hidden {
                self.within("model.hidden", width, 1..=MAX_WIDTH, "widths from 1 to 65536")?;
            }
        }
        let misfit = model.kind == ModelKind::Cnn && data.format != Some(Format::Idx);
        self.refuse(misfit, "model.kind", "is cnn, which needs images", "use linear or mlp for a table")
    }

    fn training(&self) -> Result<()> {
        let Settings { training, model, data, .. } = self.settings;
        self.within("training.rounds", training.rounds, 0..=MAX_ROUNDS, "at most ten million")?;
        let idle = training.rounds == 0 && model.initial.is_none() && model.kind != ModelKind::External;
        self.refuse(
            idle,
            "training.rounds",
            "is 0, so there is no model",
            "set `model.initial` to evaluate one",
        )?;
        let both = training.clients_per_round.is_some() && training.fraction.is_some();
        self.refuse(both, "training.fraction", "and `clients_per_round` are both set", KEEP_ONE)?;
        let both = training.epochs.is_some() && training.steps.is_some();
        self.refuse(both, "training.steps", "and `epochs` are both set", KEEP_ONE)?;
        self.at_least_one("training.clients_per_round", training.clients_per_round)?;
        self.at_least_one("training.epochs", training.epochs)?;
        self.at_least_one("training.steps", training.steps)?;
        self.within(
            "training.fraction",
            training.fraction.unwrap_or(1.0),
            UP_TO_ONE,
            "above 0 and at most 1",
        )?;
        self.within(
            "training.learning_rate",
            training.learning_rate.unwrap_or_default(),
            POSITIVE,
            "above 0 and below 1e30",
        )?;
        self.within(
            "training.learning_rate_decay",
            training.learning_rate_decay,
            UP_TO_ONE,
            "above 0 and at most 1",
        )?;
        self.within("training.momentum", training.momentum, 0.0..1.0, "at least 0 and below 1")?;
        self.within("training.weight_decay", training.weight_decay, 0.0..1e30, "at least 0")?;
        let weighted = training.class_weight.is_some();
        self.unused(weighted && data.task == Some(Task::Regression), "training.class_weight", "regression")?;
        self.unused(
            weighted && model.kind == ModelKind::External,
            "training.class_weight",
            "an external model",
        )?;
        if training.algorithm == Algorithm::Fedsgd {
            let fedsgd = "fedsgd, which takes one step on the full batch";
            self.unused(training.batch_size != Some(BatchSize::Full), "training.batch_size", fedsgd)?;
            self.unused(training.epochs.is_some_and(|epochs| epochs > 1), "training.epochs", fedsgd)?;
            self.unused(training.steps.is_some_and(|steps| steps > 1), "training.steps", fedsgd)?;
            self.unused(training.momentum != 0.0, "training.momentum", fedsgd)?;
        }
        Ok(())
    }

    fn evaluation(&self) -> Result<()> {
        let Settings { evaluation, data, .. } = self.settings;
        self.at_least_one("evaluation.every", Some(evaluation.every))?;
        self.within("evaluation.clients", evaluation.clients, 1..=1000, "from 1 to 1000")?;
        let mut watched = Vec::new();
        for (metric, &target) in &evaluation.stop_at {
            let key = format!("evaluation.stop_at.{metric}");
            match metric.as_str() {
                "accuracy" | "auc" | "average_precision" if data.task.is_some() => {
                    self.within(&key, target, 0.0..=1.0, "from 0 to 1")?;
                }
                _ => self.within(&key, target, f64::MIN..=f64::MAX, "a number")?,
            }
            watched.push((key, metric));
        }
        if let Some(early) = &evaluation.early_stopping {
            self.at_least_one("evaluation.early_stopping.patience", Some(early.patience))?;
            watched.push(("evaluation.early_stopping.metric".into(), &early.metric));
        }
        let Some(task) = data.task else { return Ok(()) };
        let known = metrics_of(task);
        let nothing_held_out = data.test_fraction == Some(0.0) && data.validation_fraction == Some(0.0);
        watched.iter().try_for_each(|(key, metric)| {
            let help = closest(metric, known.iter().copied())
                .map_or(format!("the choices are {}", known.join(", ")), |meant| {
                    format!("did you mean `{meant}`?")
                });
            self.refuse(
                !known.contains(&metric.as_str()),
                key,
                &format!("is no metric of a {task} task"),
                &help,
            )?;
            self.refuse(nothing_held_out, key, "needs held-out rows", "set `data.validation_fraction`")
        })
    }

    fn aggregation(&self) -> Result<()> {
        let Settings { aggregation, federation, training, .. } = self.settings;
        self.within(
            "aggregation.learning_rate",
            aggregation.learning_rate,
            POSITIVE,
            "above 0 and below 1e30",
        )?;
        self.at_least_one("aggregation.max_examples", aggregation.max_examples)?;
        let uniform = aggregation.weighting == Some(fedra_core::plan::Weighting::Uniform);
        self.unused(
            uniform && aggregation.max_examples.is_some(),
            "aggregation.max_examples",
            "uniform weighting",
        )?;
        self.at_least_one("federation.min_clients", federation.min_clients)?;
        self.at_least_one("federation.min_reports", federation.min_reports)?;
        let too_many =
            federation.min_reports.zip(training.clients_per_round).is_some_and(|(need, ask)| need > ask);
        self.refuse(too_many, "federation.min_reports", "is more than `clients_per_round`", "lower it")
    }

    /// Refuses every key of the table `name` that is set and is not `allowed`.
    fn only_keys<T: Serialize + Default>(
        &self,
        name: &str,
        table: &T,
        allowed: &[&str],
        under: &str,
    ) -> Result<()> {
        let [given, blank] = [table, &T::default()]
            .map(|table| toml::Table::try_from(table).expect("settings came from TOML"));
        given.iter().try_for_each(|(key, value)| {
            self.unused(
                blank.get(key) != Some(value) && !allowed.contains(&key.as_str()),
                &format!("{name}.{key}"),
                under,
            )
        })
    }

    fn refuse(&self, broken: bool, key: &str, problem: &str, help: &str) -> Result<()> {
        if broken { Err(self.source.error(key, problem).help(help)) } else { Ok(()) }
    }

    fn unused(&self, given: bool, key: &str, under: &str) -> Result<()> {
        let help = format!("remove it from the job, or pass `--set {key}=`");
        self.refuse(given, key, &format!("has no effect with {under}"), &help)
    }

    fn within<T: PartialOrd>(
        &self,
        key: &str,
        value: T,
        range: impl RangeBounds<T>,
        allowed: &str,
    ) -> Result<()> {
        self.refuse(!range.contains(&value), key, "is out of range", &format!("it must be {allowed}"))
    }

    fn at_least_one<T: PartialOrd + From<u8>>(&self, key: &str, value: Option<T>) -> Result<()> {
        value.map_or(Ok(()), |value| self.within(key, value, T::from(1).., "at least 1"))
    }
}

const KEEP_ONE: &str = "keep one of them; `--set table.key=` removes a key";
const UP_TO_ONE: (Bound<f64>, Bound<f64>) = (Bound::Excluded(0.0), Bound::Included(1.0));
const POSITIVE: (Bound<f64>, Bound<f64>) = (Bound::Excluded(0.0), Bound::Excluded(1e30));
