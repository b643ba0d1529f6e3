//! Figures as a reader would say them.

use fedra_core::metrics::Metrics;
pub use fedra_core::{count, counted};

/// The size of the largest unit that leaves `bytes` above 1, and its name.
pub fn byte_unit(bytes: f64) -> (f64, &'static str) {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    units.into_iter().find(|(size, _)| bytes >= *size).unwrap_or((1.0, "bytes"))
}

pub fn time_unit(seconds: f64) -> (f64, &'static str) {
    let units = [(86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or(if seconds < 1.0 {
        (1e-3, "ms")
    } else {
        (1.0, "seconds")
    })
}

pub fn duration(seconds: f64) -> String {
    if seconds < 1e-3 { "under 1 ms".into() } else { amount(seconds, time_unit) }
}

pub fn amount(value: f64, unit: fn(f64) -> (f64, &'static str)) -> String {
    let (size, name) = unit(value);
    format!("{:.*} {name}", usize::from(value < 100.0 * size), value / size)
}

/// A metric's name in a sentence.
pub fn metric(name: &str) -> String {
    match name {
        "auc" | "ks" | "rmse" => name.to_uppercase(),
        "gini" => "Gini".into(),
        "r2" => "R²".into(),
        "brier" => "Brier score".into(),
        other => other.replace('_', " "),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

pub fn value(metric: &str, value: f64) -> String {
    if metric == "accuracy" && value.abs() <= 1.0 { format!("{:.1}%", 100.0 * value) } else { figure(value) }
}

/// A number to three or four digits, and without an exponent wherever that can be read.
pub fn figure(value: f64) -> String {
    match value.abs() {
        ..1e-9 => "0.000".into(),
        size @ ..0.01 => format!("{value:.*}", (1.0 - size.log10().floor()) as usize),
        ..10.0 => format!("{value:.3}"),
        ..100.0 => format!("{value:.2}"),
        ..1e3 => format!("{value:.1}"),
        ..1e15 => format!("{value:.0}"),
        _ => format!("{value:.2e}"),
    }
}

/// The items as a sentence has them, with `last` before the last one.
pub fn listed(items: &[String], last: &str) -> String {
    match items {
        [others @ .., end] if !others.is_empty() => format!("{} {last} {end}", others.join(", ")),
        _ => items.concat(),
    }
}

/// A table's cell for a metric that may be absent.
pub fn cell(metrics: &Metrics, name: &str) -> String {
    metrics.get(name).map_or("–".into(), |&number| value(name, number))
}
