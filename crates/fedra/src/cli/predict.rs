//! `fedra predict` and `fedra evaluate`.

use std::borrow::Cow;
use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;

use fedra_core::{Result, Scores, error};
use fedra_export::{Column, Predicted, Saved, study_in};
use fedra_models::{Predictor, Supply};
use fedra_report::scarce_class;
use fedra_stats::inert;
use rayon::prelude::*;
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
    /// Add the K features that moved each row most, for trees or a linear model
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u16).range(1..))]
    explain: Option<u16>,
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

pub fn predict(PredictOptions { common, keep, threshold, analysis, explain }: PredictOptions) -> Result<()> {
    let saved = Saved::open(&common.run, analysis.as_deref())?;
    let Predicted { columns, warnings } =
        saved.predict(Supply::Path(&common.data), &keep, threshold, explain.map_or(0, usize::from))?;
    warnings.iter().for_each(output::warn);
    let rows = match &columns[0].1 {
        Column::Texts(texts) => texts.len(),
        Column::Numbers(numbers) | Column::Singles(numbers) => numbers.len(),
    };
    if common.json {
        return output::print_json(&Vec::from_iter((0..rows).map(|row| as_json(&columns, row, keep.len()))));
    }
    let header =
        as_csv(0..1, |_, out| columns.iter().try_for_each(|(name, _)| out.write_field(&*inert(name))));
    let blocks = (0..rows).into_par_iter().step_by(BLOCK_ROWS).map(|first| {
        as_csv(first..rows.min(first + BLOCK_ROWS), |row, out| {
            columns.iter().try_for_each(|(_, it)| out.write_field(&*cell(it, row)))
        })
    });
    let (blocks, mut out) = (blocks.collect::<Vec<_>>(), io::stdout().lock());
    output::written(std::iter::once(header).chain(blocks).try_for_each(|block| out.write_all(&block)))
}

/// So many rows are written out by one thread at a time.
const BLOCK_ROWS: usize = 1 << 14;

fn as_csv(
    rows: Range<usize>,
    fields: impl Fn(usize, &mut csv::Writer<Vec<u8>>) -> csv::Result<()>,
) -> Vec<u8> {
    let mut out = csv::Writer::from_writer(Vec::new());
    for row in rows {
        fields(row, &mut out).and_then(|()| out.write_record(None::<&[u8]>)).expect("memory takes any bytes");
    }
    out.into_inner().expect("memory takes any bytes")
}

fn cell(column: &Column, row: usize) -> Cow<'_, str> {
    match column {
        Column::Texts(texts) => inert(&texts[row]),
        Column::Numbers(numbers) | Column::Singles(numbers) if numbers[row].is_nan() => "".into(),
        Column::Numbers(numbers) => numbers[row].to_string().into(),
        Column::Singles(numbers) => (numbers[row] as f32).to_string().into(),
    }
}

/// A row without a prediction has null for it. The first so many columns are `kept` as they are.
fn as_json(columns: &[(String, Column)], row: usize, kept: usize) -> serde_json::Value {
    let lacks_number =
        columns.iter().any(|(_, it)| matches!(it, Column::Singles(numbers) if numbers[row].is_nan()));
    let cells = columns.iter().enumerate().map(|(place, (name, column))| {
        let value = match column {
            Column::Texts(texts) => json!(Some(&texts[row]).filter(|_| place < kept || !lacks_number)),
            Column::Numbers(numbers) | Column::Singles(numbers) => json!(numbers[row]),
        };
        (name.clone(), value)
    });
    cells.collect()
}
