//! The scores of a cross-validation, fold by fold.

use fedra_core::CrossValidation;
use fedra_core::metrics::Metrics;
use maud::{Markup, html};

use crate::page;
use crate::run_data::RunData;
use crate::words::{cell, count, figure};

const SHOWN: [(&str, &str); 6] = [
    ("auc", "AUC"),
    ("calibration_slope", "Calibration slope"),
    ("calibration_intercept", "Calibration intercept"),
    ("rmse", "RMSE"),
    ("r2", "R²"),
    ("accuracy", "Accuracy"),
];

/// A row for each fold, then their mean and their standard deviation.
pub fn fold_table(CrossValidation { folds, mean, sd }: &CrossValidation) -> Vec<Vec<String>> {
    let shown = Vec::from_iter(SHOWN.into_iter().filter(|(name, _)| mean.contains_key(*name)));
    let cells = |metrics: &Metrics| Vec::from_iter(shown.iter().map(|(name, _)| cell(metrics, name)));
    let header =
        ["Left out", "Rows"].into_iter().chain(shown.iter().map(|(_, title)| *title)).map(String::from);
    let each = folds.iter().map(|fold| {
        let mut cells = cells(&fold.metrics);
        if let Some((first, &[low, high])) = cells.first_mut().zip(fold.intervals.get("auc")) {
            *first += &format!(" ({} to {})", figure(low), figure(high));
        }
        [vec![fold.name.clone(), count(fold.examples)], cells].concat()
    });
    let overall =
        [("Mean", mean), ("SD", sd)].map(|(name, it)| [vec![name.into(), String::new()], cells(it)].concat());
    std::iter::once(header.collect()).chain(each).chain(overall).collect()
}

pub const CAPTION: &str = "Scores on each fold of a model that was fitted without it.";

pub fn section(run: &RunData) -> Markup {
    let folds =
        run.summary.iter().filter_map(|summary| summary.folds.as_ref()).filter(|it| !it.folds.is_empty());
    let body = html! { @for folds in folds {
        p { (CAPTION) " Each had as many rounds as the model that was kept, and all rows outside its fold." }
        (page::table(fold_table(folds)))
    } };
    page::section("folds", "Cross-validation", body)
}
