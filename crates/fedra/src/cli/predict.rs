//! `fedra predict` and `fedra evaluate`.

use fedra_core::Scores;
use std::borrow::Cow;
use std::io;
use std::path::PathBuf;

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
}

pub fn evaluate(EvaluateOptions { run, data, json }: EvaluateOptions) -> Result<()> {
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

pub fn predict(PredictOptions { common, keep, threshold }: PredictOptions) -> Result<()> {
    if threshold.is_some_and(|threshold| !(0.0..=1.0).contains(&threshold)) {
        bail!("--threshold must be a probability, from 0 to 1");
    }
    if let Some(name) = keep.iter().find(|name| ["prediction", "probability"].contains(&name.as_str())) {
        return Err(error!("--keep {name} would clash with the output's own column").help("rename it"));
    }
    let predictor = Predictor::open(&common.run)?;
    let predictions = predictor.predict_with(Supply::Path(&common.data), &keep, threshold)?;
    predictions.warnings.iter().for_each(output::warn);
    if common.json {
        return output::print_json(&as_json(&predictions, &keep));
    }
    output::written(write_csv(&predictions, &keep, predictor.has_classes()).map_err(|error| {
        match error.into_kind() {
            csv::ErrorKind::Io(cause) => cause,
            other => io::Error::other(format!("{other:?}")),
        }
    }))
}

fn write_csv(predictions: &Predictions, keep: &[String], has_classes: bool) -> csv::Result<()> {
    let mut out = csv::Writer::from_writer(io::stdout().lock());
    let own = if has_classes { &["prediction", "probability"][..] } else { &["prediction"] };
    out.write_record(
        keep.iter().map(String::as_str).chain(own.iter().copied()).map(|name| inert(name).into_owned()),
    )?;
    for (row, prediction) in predictions.rows.iter().enumerate() {
        predictions.kept.iter().try_for_each(|column| out.write_field(&*inert(&column[row])))?;
        match prediction {
            Prediction::Class(class, probability) => {
                out.write_record([&*inert(class), &(*probability as f32).to_string()])
            }
            Prediction::Value(value) => out.write_record([value.to_string()]),
            _ => unreachable!("the command knows every kind of prediction"),
        }?;
    }
    Ok(out.flush()?)
}

fn as_json(predictions: &Predictions, keep: &[String]) -> Vec<serde_json::Value> {
    let rows = predictions.rows.iter().enumerate().map(|(row, prediction)| {
        let mut object = match prediction {
            Prediction::Class(class, probability) => {
                json!({ "prediction": class, "probability": probability })
            }
            Prediction::Value(value) => json!({ "prediction": value }),
            _ => unreachable!("the command knows every kind of prediction"),
        };
        keep.iter().zip(&predictions.kept).for_each(|(name, column)| object[name] = json!(column[row]));
        object
    });
    rows.collect()
}

/// Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text.
pub fn inert(cell: &str) -> Cow<'_, str> {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) && cell.parse::<f64>().is_err();
    if is_formula { format!("'{cell}").into() } else { cell.into() }
}
