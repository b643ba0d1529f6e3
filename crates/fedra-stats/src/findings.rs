//! What a study finds. It is the description in the run's model file, which every site receives.

use std::collections::BTreeMap;
use std::path::Path;

use fedra_core::{CrossValidation, Result, error};
use fedra_data::StudySpec;
use fedra_job::settings::Family;
use fedra_store::{model_file, names};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::distribution::{Wald, chi_squared_p_value};
use crate::rows::Scope;

const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Findings {
    /// The version of this format. The key also tells a study's file from a model's.
    study: u32,
    /// How the files were read.
    pub(crate) spec: StudySpec,
    pub(crate) scope: Scope,
    /// The rows of all sites, and those that each condition left.
    pub flow: Vec<u64>,
    pub analyses: Vec<Outcome>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub name: String,
    /// The finding, or why there is none.
    pub result: Result<Finding, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub rows: u64,
    /// The rows that were dropped because they lack a value.
    pub rows_incomplete: u64,
    pub events: Option<u64>,
    /// What a reader must know to take it rightly.
    pub notes: Vec<String>,
    pub body: Body,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    Description(Description),
    Regression(Box<Fitted>),
    Survival(Survival),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    /// All rows first, and then each group, with its rows unless those are hidden.
    pub groups: Vec<(String, Option<u64>)>,
    pub cells: Vec<Described>,
}

/// One column, or one of its levels, in one group. What is hidden, or does not apply, is absent.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Described {
    pub column: String,
    pub level: Option<String>,
    pub group: String,
    pub n: Option<u64>,
    pub missing: Option<u64>,
    pub percent: Option<f64>,
    pub mean: Option<f64>,
    pub sd: Option<f64>,
    pub quartiles: Option<[f64; 3]>,
    /// Among the column's groups.
    pub smd: Option<f64>,
    /// Whether its numbers are days since 1970.
    pub is_date: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Fitted {
    pub formula: String,
    /// A Cox model has none.
    pub family: Option<Family>,
    pub coefficients: Vec<Coefficient>,
    pub deviance: Option<f64>,
    pub aic: Option<f64>,
    pub concordance: Option<f64>,
    /// The test of proportional hazards for each term, and then for all.
    pub hazards: Vec<(String, Test)>,
    pub per_site: Vec<Pooled>,
    pub validation: Option<CrossValidation>,
    /// For each variable, the places of the levels that it was fitted with, the reference first.
    pub(crate) levels: Vec<Vec<u32>>,
    /// Each factor with the level that its others are compared with.
    pub references: Vec<(String, String)>,
    /// A binomial outcome's two values.
    pub classes: Option<[String; 2]>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Coefficient {
    pub term: String,
    /// Absent for a term that is aliased, or has no finite estimate.
    pub estimate: Option<Estimate>,
    /// What predictions use: zero for an aliased term, and the last step's value for one that runs off.
    pub(crate) weight: f64,
    /// Whether its size means anything alone. An intercept's and a spline's do not.
    pub is_effect: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Estimate {
    pub value: f64,
    pub std_error: f64,
    /// Absent where the fit is exact.
    pub test: Option<(f64, f64)>,
    /// The ends of its 95% interval.
    pub interval: [f64; 2],
}

impl Estimate {
    pub(crate) fn new(value: f64, variance: f64, wald: Wald) -> Estimate {
        let std_error = variance.max(0.0).sqrt();
        let (statistic, margin) = (value / std_error, wald.critical() * std_error);
        let test = statistic.is_finite().then(|| (statistic, wald.p_value(statistic)));
        Estimate { value, std_error, test, interval: [value - margin, value + margin] }
    }
}

/// A χ² test.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Test {
    pub statistic: f64,
    pub df: usize,
    pub p_value: f64,
}

impl Test {
    /// `None` where there is nothing to test.
    pub(crate) fn new((statistic, df): (f64, usize)) -> Option<Test> {
        (df > 0).then(|| Test { statistic, df, p_value: chi_squared_p_value(statistic, df) })
    }
}

/// One term at each site that can estimate it alone, and the random-effects summary of those.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pooled {
    pub term: String,
    pub sites: Vec<(String, Estimate)>,
    /// With two sites or more: the summary, τ², and I² as a percentage.
    pub summary: Option<(Estimate, f64, f64)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Survival {
    pub time_step: f64,
    /// Whether any time was rounded up to the grid.
    pub is_rounded: bool,
    pub curves: Vec<Curve>,
    pub log_rank: Option<Test>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Curve {
    pub group: String,
    pub rows: u64,
    pub events: u64,
    /// Each time with an event or a censored row.
    pub points: Vec<CurvePoint>,
    /// The median, and the ends of its interval, as far as the curve and its band reach a half.
    pub median: [Option<f64>; 3],
    /// The rows at risk at some evenly spaced times, for the foot of a figure.
    pub at_risk: Vec<(f64, u64)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CurvePoint {
    pub time: f64,
    pub at_risk: u64,
    pub events: u64,
    pub censored: u64,
    pub survival: f64,
    /// Greenwood's standard error and the ends of the interval, until the curve reaches zero.
    pub band: Option<[f64; 3]>,
}

impl Findings {
    pub(crate) fn new(spec: StudySpec, scope: Scope, flow: Vec<u64>, analyses: Vec<Outcome>) -> Findings {
        Findings { study: FORMAT, spec, scope, flow, analyses }
    }

    /// Those in a run's folder or model file. `None` if that is a model, and not a study.
    pub fn read(run: &Path) -> Result<Option<Findings>> {
        let path = if run.is_dir() { run.join(names::MODEL) } else { run.to_owned() };
        let description = model_file::read(&path)?.description.unwrap_or_default();
        Findings::parse(&description).map_err(|cause| error!("{} {cause}", path.display()))
    }

    /// The same from a model's description.
    pub fn parse(description: &str) -> Result<Option<Findings>> {
        #[derive(Deserialize)]
        struct Head {
            study: u32,
        }
        match serde_json::from_str(description) {
            Err(_) => Ok(None),
            Ok(Head { study: later @ 2.. }) => {
                Err(error!("holds a study of format {later}").help("upgrade Fedra"))
            }
            Ok(_) => {
                serde_json::from_str(description).map_err(|cause| error!("holds a damaged study: {cause}"))
            }
        }
    }

    pub fn sites(&self) -> &[String] {
        &self.scope.sites
    }

    /// Each analysis in a few figures, as `summary.json` has it.
    pub fn overview(&self) -> BTreeMap<String, Value> {
        let each = self.analyses.iter().map(|Outcome { name, result }| {
            (name.clone(), result.as_ref().map_or_else(|fault| json!({ "error": fault }), Finding::overview))
        });
        each.collect()
    }

    /// A sentence for each analysis that has no result.
    pub fn failures(&self) -> Vec<String> {
        let failed = self.analyses.iter().filter_map(|it| Some((&it.name, it.result.as_ref().err()?)));
        failed.map(|(name, fault)| format!("the analysis `{name}` has no result: {fault}")).collect()
    }
}

impl Finding {
    fn overview(&self) -> Value {
        let mut figures = match &self.body {
            Body::Description(_) => json!({}),
            Body::Regression(fit) => {
                let hazards = fit.hazards.last().map(|(_, test)| test);
                json!({
                    "deviance": fit.deviance, "aic": fit.aic, "concordance": fit.concordance,
                    "proportional_hazards": hazards, "folds": fit.validation,
                })
            }
            Body::Survival(Survival { time_step, curves, log_rank, .. }) => {
                let medians = BTreeMap::from_iter(curves.iter().map(|curve| (&curve.group, curve.median[0])));
                json!({ "time_step": time_step, "log_rank": log_rank, "medians": medians })
            }
        };
        let notes = Some(&self.notes).filter(|notes| !notes.is_empty());
        let common = json!({ "rows": self.rows, "rows_incomplete": self.rows_incomplete, "events": self.events, "notes": notes });
        let all = [common, figures.take()].into_iter().filter_map(|it| it.as_object().cloned()).flatten();
        Value::Object(all.filter(|(_, value)| !value.is_null()).collect())
    }
}
