//! A study's findings as tables, and those as the files under `results/`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use fedra_core::{Error, Fold, Result, error};
use fedra_job::settings::Family;
use fedra_store::{files, names};
use serde_json::{Value, json};

use crate::findings::{Body, Coefficient, Described, Estimate, Findings, Fitted, Pooled, Survival, Test};

const ESTIMATE: [&str; 6] = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"];
const RATIO: [&str; 3] = ["ratio", "ratio_low", "ratio_high"];
const FOLD_METRICS: [&str; 4] = ["prevalence", "calibration_slope", "calibration_intercept", "auc"];

/// The names of its columns, and then its rows. A cell without a value is null.
#[derive(serde::Serialize)]
pub struct ResultTable(Vec<&'static str>, Vec<Vec<Value>>);

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$(json!($cell)),*] };
}

impl Findings {
    /// By the name of its file, without `.csv`.
    pub fn tables(&self) -> BTreeMap<String, ResultTable> {
        let each = self.analyses.iter().filter_map(|it| Some((&it.name, it.result.as_ref().ok()?)));
        let tables = each.flat_map(|(name, finding)| {
            let own = match &finding.body {
                Body::Description(description) => vec![("", described(&description.cells))],
                Body::Regression(fit) => fitted(fit),
                Body::Survival(survival) => curves(survival),
            };
            let kept = own.into_iter().filter(|(suffix, table)| suffix.is_empty() || !table.1.is_empty());
            kept.map(move |(suffix, table)| (format!("{name}{suffix}"), table))
        });
        tables.collect()
    }

    /// Writes `results/` in a run's `folder`. The analyses' names must be those of a checked job.
    pub fn write_tables(&self, folder: &Path) -> Result<()> {
        let folder = folder.join(names::RESULTS);
        std::fs::create_dir_all(&folder).map_err(Error::cannot("create", &folder))?;
        let write =
            |(name, table): (String, ResultTable)| files::write(&folder.join(name + ".csv"), table.to_csv());
        self.tables().into_iter().try_for_each(write)
    }

    /// Fails if a table in `folder` is not the one that follows from these findings.
    pub fn check_tables(&self, folder: &Path) -> Result<()> {
        let paths = files::children(&folder.join(names::RESULTS)).unwrap_or_default();
        let tables = self.tables();
        paths.iter().try_for_each(|path| {
            let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".csv"));
            match name.and_then(|name| tables.get(name)) {
                Some(table)
                    if std::fs::read(path).map_err(Error::cannot("read", path))? != table.to_csv() =>
                {
                    Err(error!("{} was edited: it is not what the record's results give", path.display()))
                }
                _ => Ok(()),
            }
        })
    }
}

impl ResultTable {
    fn to_csv(&self) -> Vec<u8> {
        let text = |cell: &Value| match cell {
            Value::Null => String::new(),
            Value::String(text) => inert(text).into_owned(),
            number => number.to_string().trim_end_matches(".0").to_owned(),
        };
        let mut out = csv::Writer::from_writer(Vec::new());
        let header = self.0.iter().map(|&name| name.to_owned()).collect();
        for row in
            std::iter::once(header).chain(self.1.iter().map(|row| Vec::from_iter(row.iter().map(text))))
        {
            out.write_record(row).expect("every row has a cell for each column");
        }
        out.into_inner().expect("memory takes any bytes")
    }
}

/// Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text.
pub fn inert(cell: &str) -> Cow<'_, str> {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) && cell.parse::<f64>().is_err();
    if is_formula { format!("'{cell}").into() } else { cell.into() }
}

fn spread<const N: usize>(values: Option<[f64; N]>) -> [Option<f64>; N] {
    values.map_or([None; N], |values| values.map(Some))
}

fn described(cells: &[Described]) -> ResultTable {
    let rows = cells.iter().map(|it| {
        let [q1, median, q3] = spread(it.quartiles);
        row![
            it.column, it.level, it.group, it.n, it.missing, it.percent, it.mean, it.sd, q1, median, q3,
            it.smd
        ]
    });
    let columns =
        ["column", "level", "group", "n", "missing", "percent", "mean", "sd", "q1", "median", "q3", "smd"];
    ResultTable(columns.into(), rows.collect())
}

fn fitted(fit: &Fitted) -> Vec<(&'static str, ResultTable)> {
    let has_ratio = fit.family != Some(Family::Gaussian);
    let columns = |before: &[&'static str], after: &[&'static str]| {
        [before, &ESTIMATE, if has_ratio { &RATIO } else { &[] }, after].concat()
    };
    let cells = |estimate: Option<&Estimate>| {
        let ([value, error], [low, high]) =
            (spread(estimate.map(|it| [it.value, it.std_error])), spread(estimate.map(|it| it.interval)));
        let (statistic, p_value) = estimate.and_then(|it| it.test).unzip();
        let ratios = [value, low, high].into_iter().filter(|_| has_ratio).map(|it| json!(it.map(libm::exp)));
        Vec::from_iter(row![value, error, statistic, p_value, low, high].into_iter().chain(ratios))
    };
    let main = fit
        .coefficients
        .iter()
        .map(|Coefficient { term, estimate, .. }| [row![term], cells(estimate.as_ref())].concat());
    let sites = fit.per_site.iter().flat_map(|Pooled { term, sites, summary }| {
        let own =
            sites.iter().map(move |(site, it)| [row![term, site], cells(Some(it)), row![(), ()]].concat());
        own.chain(
            summary.map(|(it, tau, share)| [row![term, ()], cells(Some(&it)), row![tau, share]].concat()),
        )
    });
    let hazards =
        fit.hazards.iter().map(|(term, Test { statistic, df, p_value })| row![term, statistic, df, p_value]);
    let folds =
        fit.validation.iter().flat_map(|it| &it.folds).map(|Fold { name, examples, metrics, intervals }| {
            let ([low, high], figures) =
                (spread(intervals.get("auc").copied()), FOLD_METRICS.map(|it| json!(metrics.get(it))));
            [row![name, examples], figures.into(), row![low, high]].concat()
        });
    vec![
        ("", ResultTable(columns(&["term"], &[]), main.collect())),
        (".sites", ResultTable(columns(&["term", "site"], &["tau_squared", "i_squared"]), sites.collect())),
        (".hazards", ResultTable(vec!["term", "statistic", "df", "p_value"], hazards.collect())),
        (
            ".folds",
            ResultTable(
                [&["fold", "rows"][..], &FOLD_METRICS, &["auc_low", "auc_high"]].concat(),
                folds.collect(),
            ),
        ),
    ]
}

fn curves(Survival { curves, .. }: &Survival) -> Vec<(&'static str, ResultTable)> {
    let points = curves.iter().flat_map(|curve| {
        curve.points.iter().map(|it| {
            let [error, low, high] = spread(it.band);
            row![curve.group, it.time, it.at_risk, it.events, it.censored, it.survival, error, low, high]
        })
    });
    let columns =
        ["group", "time", "at_risk", "events", "censored", "survival", "std_error", "conf_low", "conf_high"];
    let medians =
        curves.iter().map(|it| row![it.group, it.rows, it.events, it.median[0], it.median[1], it.median[2]]);
    vec![
        ("", ResultTable(columns.into(), points.collect())),
        (
            ".medians",
            ResultTable(
                vec!["group", "rows", "events", "median", "conf_low", "conf_high"],
                medians.collect(),
            ),
        ),
    ]
}
