//! Scores new rows with a study's generalised linear model.

use std::sync::Arc;

use fedra_core::{Error, Result, bail, error};
use fedra_data::{
    Formula, Frame, MISSING, Misfit, Origin, STRAY, Series, StudySpec, TableSpec, Variable, place_among,
};
use fedra_job::settings::Family;
use fedra_models::data_error;

use super::design::{Design, Part};
use crate::cases::{complete_rows, series, sum_of};
use crate::findings::{Body, Findings, Fitted};
use crate::matrix::add_scaled;
use crate::rows::{Rows, Scope};

pub struct Scored {
    /// For each row its expected outcome, which is NaN if it lacks a value.
    pub means: Vec<f64>,
    /// For each column that was to be kept, its text in each row.
    pub kept: Vec<Vec<String>>,
    pub warnings: Vec<String>,
}

/// A fitted model, ready for new rows.
pub struct Glm {
    pub formula: Formula,
    pub family: Family,
    /// A binomial outcome's two values.
    pub classes: Option<[String; 2]>,
    fit: Fitted,
    design: Design,
    scope: Scope,
    spec: StudySpec,
}

fn damaged(cause: String) -> Error {
    error!("the study's model is damaged: {cause}")
}

impl Glm {
    /// The one of this name.
    pub fn of(findings: &Findings, name: Option<&str>) -> Result<Glm> {
        let ((fit, family), scope) = (find(findings, name)?, findings.scope.clone());
        let formula = Formula::parse(&fit.formula).map_err(damaged)?;
        let design = Design::new(&formula, &fit.levels, &scope).map_err(damaged)?;
        let spec = findings
            .spec
            .for_prediction(formula.variables.iter().chain(&formula.offsets).filter_map(Variable::as_use));
        let classes =
            (family == Family::Binomial).then(|| fit.classes.clone().unwrap_or(["0".into(), "1".into()]));
        Ok(Glm { formula, family, classes, fit: fit.clone(), design, scope, spec })
    }

    pub fn spec(&self) -> &TableSpec {
        &self.spec.table
    }

    /// The keys of the columns that it reads.
    pub fn reads(&self) -> Vec<String> {
        let site = self.formula.variables.contains(&Variable::Site).then(|| "site".to_owned());
        self.spec.source_columns().into_iter().chain(site).collect()
    }

    /// The agreed levels, if the variable has categories.
    pub fn levels(&self, variable: &Variable) -> Option<&[String]> {
        self.scope.levels(variable)
    }

    /// For each variable, the places of the levels that it was fitted with.
    pub fn fitted_levels(&self) -> &[Vec<u32>] {
        &self.fit.levels
    }

    /// Each coefficient, with the parts of variables that it multiplies.
    pub fn terms(&self) -> impl Iterator<Item = (f64, &[(usize, Part)])> {
        self.fit
            .coefficients
            .iter()
            .zip(&self.design.columns)
            .map(|(it, column)| (it.weight, &column.parts[..]))
    }

    pub fn predict(&self, origin: &dyn Origin, keep: &[String]) -> Result<Scored> {
        let (Glm { formula, family, fit, design, scope, spec, .. }, path) = (self, origin.name());
        let site = formula.variables.contains(&Variable::Site).then(|| "site".to_owned());
        let (frame, mut kept) =
            Frame::read_new_rows(origin, spec, &Vec::from_iter(keep.iter().cloned().chain(site.clone())))
                .map_err(|error| match error.misfit() {
                    Some(Misfit::Absent(names)) if site.iter().eq(names) => data_error(error).help(format!(
                        "the model has a `site` term; add that column, with one of {}",
                        scope.sites.join(", ")
                    )),
                    _ => data_error(error),
                })?;
        let columns = spec.uses.iter().map(|it| Ok((it.clone(), frame.series(it, &scope.schema)?)));
        let (len, series_by_use) =
            (frame.table.rows(), columns.collect::<Result<_, _>>().map_err(data_error)?);
        let rows = Rows { len, series: series_by_use, ..Rows::default() };

        let (sites, place) = (site.and_then(|_| kept.pop()).unwrap_or_default(), place_among(&scope.sites));
        let site_code = |name: &String| {
            if name.trim().is_empty() { MISSING } else { place(name).map_or(STRAY, |it| it as u32) }
        };
        let variables = formula.variables.iter().map(|variable| match variable {
            Variable::Site => Ok(Series::Codes(Arc::new(sites.iter().map(site_code).collect()))),
            _ => series(variable, &rows, scope).map_err(damaged),
        });
        let variables = variables.collect::<Result<Vec<_>>>()?;
        let offsets = formula.offsets.iter().map(|offset| rows.numbers(offset, scope).map_err(damaged));
        let offsets = sum_of(offsets.collect::<Result<_>>()?).unwrap_or_else(|| vec![0.0; len].into());
        let all = variables.iter().cloned().chain([Series::Numbers(offsets.clone())]);
        for ((variable, series), levels) in formula
            .variables
            .iter()
            .chain(formula.offsets.last())
            .zip(all.clone())
            .zip(fit.levels.iter().chain([&Vec::new()]))
        {
            let (row, problem) = match series {
                Series::Codes(codes) => {
                    (codes.iter().position(|it| *it != MISSING && !levels.contains(it)), {
                        let known = levels
                            .iter()
                            .filter_map(|&level| scope.levels(variable)?.get(level as usize))
                            .take(12);
                        format!(
                            "a level that the model was not fitted with; it has {}",
                            Vec::from_iter(known.cloned()).join(", ")
                        )
                    })
                }
                Series::Numbers(numbers) => (
                    numbers.iter().position(|it| it.is_infinite()),
                    "a value that the model cannot take".into(),
                ),
            };
            if let Some(line) = row.map(|row| frame.table.line(row as u32)) {
                return Err(Error::invalid_data(format!(
                    "{}:{line}: `{variable}` has {problem}",
                    path.display()
                )));
            }
        }

        let (mut predictors, mut values) = (offsets.to_vec(), vec![0.0; len]);
        for (column, coefficient) in design.columns.iter().zip(&fit.coefficients) {
            column.fill(&variables, 0..len, &mut values);
            add_scaled(&mut predictors, coefficient.weight, &values);
        }
        let (mut means, complete) = (vec![f64::NAN; len], complete_rows(all, len));
        for row in complete.iter().map(|&row| row as usize) {
            means[row] = match family {
                Family::Gaussian => predictors[row],
                Family::Binomial => 1.0 / (1.0 + libm::exp(-predictors[row])),
                Family::Poisson => libm::exp(predictors[row]),
            };
        }
        let lacking = len - complete.len();
        let warning = (lacking > 0).then(|| {
            format!("{}: {lacking} of {len} rows lack a value, and get no prediction", path.display())
        });
        let unestimated = fit.coefficients.iter().any(|it| it.estimate.is_none());
        let doubt = unestimated.then(|| {
            "the model has a term without an estimate, so predictions that rest on it are not sound".into()
        });
        let warnings = frame.table.warnings().iter().cloned().chain(warning).chain(doubt).collect();
        Ok(Scored { means, kept, warnings })
    }
}

/// Without a name, the study's only one.
fn find<'a>(findings: &'a Findings, name: Option<&str>) -> Result<(&'a Fitted, Family)> {
    let models =
        Vec::from_iter(findings.analyses.iter().filter_map(
            |outcome| match &outcome.result.as_ref().ok()?.body {
                Body::Regression(fit) => Some((&*outcome.name, (&**fit, fit.family?))),
                _ => None,
            },
        ));
    let named =
        models.iter().find(|(own, _)| name.map_or(models.len() == 1, |name| own.eq_ignore_ascii_case(name)));
    if models.is_empty() {
        bail!("this study has no fitted `glm` to predict with");
    }
    named.map(|(_, model)| *model).ok_or_else(|| {
        let problem = name.map_or("this study has several models".into(), |name| {
            format!("only a `glm` predicts, and this study has no fitted one called `{name}`")
        });
        Error::new(problem).help(format!(
            "pass --analysis with one of {}",
            Vec::from_iter(models.iter().map(|it| it.0)).join(", ")
        ))
    })
}
