//! `fedra predict` and `fedra evaluate`.

use fedra_core::Scores;
use fedra_stats::{Findings, Scored, inert};
use fedra_store::model_file;
use std::io;
use std::path::{Path, PathBuf};

use fedra_core::{Result, bail, error};
use fedra_models::{Prediction, Predictions, Predictor, Supply};
use fedra_report::scarce_class;
use serde_json::json;

use super::output;

#[derive(clap::Args)]
pub struct EvaluateOptions {
    /// A run's folder, or its model.safetensors
    run: PathBuf,
    /// A table, text or IDX images
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct PredictOptions {
    #[command(flatten)]
    common: EvaluateOptions,
    /// Copy this column of the file into the output, such as an identifier
    #[arg(long, value_name = "COLUMN")]
    keep: Vec<String>,
    /// Predict the positive class from this probability up [default: 0.5]
    #[arg(long, value_name = "P")]
    threshold: Option<f64>,
    /// In a study, the glm to predict with
    #[arg(long, value_name = "NAME")]
    analysis: Option<String>,
}

pub fn evaluate(EvaluateOptions { run, data, json }: EvaluateOptions) -> Result<()> {
    if study_in(&run)?.is_some() {
        return Err(error!("{} is a study", run.display())
            .help("`evaluation.folds` validates its models, and `fedra predict` scores new rows"));
    }
    let (Scores { metrics, examples, intervals, calibration, .. }, warnings) =
        Predictor::open(&run)?.evaluate(&data)?;
    warnings.iter().chain(&scarce_class(&metrics, examples)).for_each(output::warn);
    if json {
        return output::print_json(
            &json!({ "examples": examples, "metrics": metrics, "intervals": intervals, "calibration": calibration }),
        );
    }
    let rows: Vec<_> =
        metrics.keys().map(|name| vec![name.clone(), output::metric(&metrics, name)]).collect();
    output::print(format!(
        "On {examples} examples:\n{}{}",
        output::table(&rows),
        output::certainty(&intervals, calibration)
    ))
}

pub fn predict(PredictOptions { common, keep, threshold, analysis }: PredictOptions) -> Result<()> {
    if threshold.is_some_and(|threshold| !(0.0..=1.0).contains(&threshold)) {
        bail!("--threshold must be a probability, from 0 to 1");
    }
    if let Some(name) = keep.iter().find(|name| ["prediction", "probability"].contains(&name.as_str())) {
        return Err(error!("--keep {name} would clash with the output's own column").help("rename it"));
    }
    let table = match study_in(&common.run)? {
        Some(findings) => Table::of_study(
            fedra_stats::predict(&findings, analysis.as_deref(), &common.data, &keep)?,
            threshold,
        )?,
        None if analysis.is_some() => {
            bail!("--analysis is for a study, and {} holds a trained model", common.run.display())
        }
        None => {
            let predictor = Predictor::open(&common.run)?;
            let Predictions { rows, kept, warnings, .. } =
                predictor.predict_with(Supply::Path(&common.data), &keep, threshold)?;
            Table {
                rows: rows.into_iter().map(Some).collect(),
                has_classes: predictor.has_classes(),
                kept,
                warnings,
            }
        }
    };
    table.warnings.iter().for_each(output::warn);
    if common.json {
        return output::print_json(&as_json(&table, &keep));
    }
    output::written(write_csv(&table, &keep).map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(cause) => cause,
        other => io::Error::other(format!("{other:?}")),
    }))
}

/// The findings, if `run` is a study's. Whatever else is wrong with it is for the model's reader to say.
fn study_in(run: &Path) -> Result<Option<Findings>> {
    let path = if run.is_dir() { model_file::to_use(run) } else { run.to_owned() };
    model_file::read(&path).ok().and_then(|file| file.description).map_or(Ok(None), |it| Findings::parse(&it))
}

struct Table {
    /// A study's model has none for a row that lacks a value.
    rows: Vec<Option<Prediction>>,
    has_classes: bool,
    kept: Vec<Vec<String>>,
    warnings: Vec<String>,
}

impl Table {
    fn of_study(Scored { means, classes, kept, warnings }: Scored, threshold: Option<f64>) -> Result<Table> {
        if threshold.is_some() && classes.is_none() {
            bail!("--threshold applies only to a binomial model");
        }
        let prediction = |mean: f64| match &classes {
            Some(classes) => {
                Prediction::Class(classes[usize::from(mean >= threshold.unwrap_or(0.5))].clone(), mean)
            }
            None => Prediction::Value(mean),
        };
        let rows = means.into_iter().map(|mean| mean.map(prediction)).collect();
        Ok(Table { rows, has_classes: classes.is_some(), kept, warnings })
    }
}

fn write_csv(predictions: &Table, keep: &[String]) -> csv::Result<()> {
    let mut out = csv::Writer::from_writer(io::stdout().lock());
    let own = if predictions.has_classes { &["prediction", "probability"][..] } else { &["prediction"] };
    out.write_record(
        keep.iter().map(String::as_str).chain(own.iter().copied()).map(|name| inert(name).into_owned()),
    )?;
    for (row, prediction) in predictions.rows.iter().enumerate() {
        predictions.kept.iter().try_for_each(|column| out.write_field(&*inert(&column[row])))?;
        match prediction {
            Some(Prediction::Class(class, probability)) => {
                out.write_record([&*inert(class), &(*probability as f32).to_string()])
            }
            None => out.write_record(own.iter().map(|_| "")),
            Some(Prediction::Value(value)) => out.write_record([value.to_string()]),
            _ => unreachable!("the command knows every kind of prediction"),
        }?;
    }
    Ok(out.flush()?)
}

fn as_json(predictions: &Table, keep: &[String]) -> Vec<serde_json::Value> {
    let rows = predictions.rows.iter().enumerate().map(|(row, prediction)| {
        let mut object = match prediction {
            Some(Prediction::Class(class, probability)) => {
                json!({ "prediction": class, "probability": probability })
            }
            None => json!({ "prediction": null }),
            Some(Prediction::Value(value)) => json!({ "prediction": value }),
            _ => unreachable!("the command knows every kind of prediction"),
        };
        keep.iter().zip(&predictions.kept).for_each(|(name, column)| object[name] = json!(column[row]));
        object
    });
    rows.collect()
}
