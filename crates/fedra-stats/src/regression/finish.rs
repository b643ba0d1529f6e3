//! A regression's last trip, for what only the final estimates can tell, and its finding.

use fedra_core::CrossValidation;
use fedra_job::settings::Family;
use serde::{Deserialize, Serialize};

use super::model::{Likelihood, Model, Point};
use super::newton::{Problem, Solution, named, separation};
use super::{Regression, Sample, State, concordance, hazards, per_site};
use crate::analysis::Fault;
use crate::distribution::Wald;
use crate::findings::{Body, Coefficient, Estimate, Finding, Fitted, Pooled, Test};
use crate::matrix::Symmetric;
use crate::rows::Scope;
use crate::sums::{Sums, check_size};

#[derive(Default, Serialize, Deserialize)]
pub struct Extras {
    meat: Option<Symmetric>,
    concordance: Option<f64>,
    hazards: Vec<(String, Test)>,
    per_site: Vec<Pooled>,
}

impl Regression {
    pub(super) fn has_extras(&self) -> bool {
        self.robust.is_some() || self.is_per_site || self.family.is_none()
    }

    pub(super) fn push_extras(
        &self,
        model: &Model,
        point: &Point,
        sample: &Sample,
        scope: &Scope,
        sums: &mut Sums,
    ) -> Result<(), Fault> {
        if let Some(clusters) = self.robust {
            sums.push_checked(&[], &model.meat(point, clusters).values);
        }
        if let Likelihood::Cox(sets) = model.likelihood {
            let pass = sets.pass(model, point);
            sums.push_checked(&concordance::pairs(&pass), &pass.trends());
        }
        if self.is_per_site {
            check_size([2, scope.sites.len(), model.design.columns.len()], "do without `per_site`")?;
            let has_enough =
                model.cases.people.count_among(0..model.cases.len(), self.min_count) >= self.min_count;
            let problem = Problem { family: self.family, design: model.design };
            per_site::push(
                problem,
                has_enough.then_some(model),
                self.robust,
                sample.site as usize,
                scope,
                sums,
            );
        }
        Ok(())
    }

    pub(super) fn take_extras(
        &self,
        problem: Problem,
        solution: &Solution,
        totals: &mut Sums,
        scope: &Scope,
    ) -> Result<Extras, Fault> {
        let (size, mut extras) = (solution.point.basis.len(), Extras::default());
        if self.robust.is_some() {
            let too_large =
                "its robust errors are too large to be summed; look for an extreme outcome or weight";
            let (_, values) = totals.take_checked(0, Symmetric::len_for(size)).ok_or(too_large)?;
            extras.meat = Some(Symmetric { size, values });
        }
        if let Some((pairs, trends)) =
            self.family.is_none().then(|| totals.take_checked(2, hazards::trends_len(size))).flatten()
        {
            extras.concordance = (pairs[1] > 0.0).then(|| pairs[0] / pairs[1]);
            // The test takes the estimates to be a maximum, which infinite ones are not.
            if solution.separated.is_empty() {
                extras.hazards = hazards::tests(&self.formula, problem.design, solution, trends);
            }
        }
        if self.is_per_site {
            extras.per_site = per_site::take(problem, scope, totals);
        }
        Ok(extras)
    }

    pub(super) fn finding(
        &self,
        problem: Problem,
        state: &State,
        solution: &Solution,
        extras: &Extras,
        scope: &Scope,
    ) -> Result<Finding, Fault> {
        let is_gaussian = self.family == Some(Family::Gaussian);
        if is_gaussian && solution.residual_df() < 1.0 {
            return Err(
                "it has as many terms as rows, which leaves nothing to estimate their errors from".into()
            );
        }
        let wald = if is_gaussian && self.robust.is_none() {
            Wald::Student(solution.residual_df())
        } else {
            Wald::Normal
        };
        let (all, columns) = (solution.coefficients(problem, extras.meat.as_ref()), &problem.design.columns);
        let coefficients = columns.iter().zip(&all).enumerate().map(|(at, (column, fitted))| Coefficient {
            term: column.name.clone(),
            estimate: fitted
                .filter(|_| !solution.separated.contains(&at))
                .map(|it| Estimate::new(it.0, it.1, wald)),
            weight: fitted.map_or(0.0, |(value, _)| value),
            is_effect: column.is_effect(&self.formula),
        });
        let mut validation = CrossValidation::default();
        state
            .folds
            .iter()
            .filter_map(|fold| Some((fold, fold.scores()?)))
            .for_each(|(fold, it)| validation.push(fold.name.clone(), it));
        let classes = scope.levels(&self.formula.outcome).zip(self.wanted(scope)?.event_level);
        let references = self.formula.variables.iter().zip(&state.levels).filter_map(|(variable, used)| {
            let level = scope.levels(variable)?.get(*used.first()? as usize)?;
            let is_a_term = columns.iter().any(|it| it.name == format!("{variable}[{level}]"));
            (!is_a_term).then(|| (variable.to_string(), level.clone()))
        });
        let fitted = Fitted {
            references: references.collect(),
            formula: self.text.clone(),
            family: self.family,
            coefficients: coefficients.collect(),
            deviance: self.family.map(|_| solution.deviance),
            aic: Some(solution.aic(self.family)).filter(|aic| aic.is_finite()),
            concordance: extras.concordance,
            hazards: extras.hazards.clone(),
            per_site: extras.per_site.iter().filter(|it| !it.sites.is_empty()).cloned().collect(),
            validation: self.folds.map(|_| validation),
            levels: state.levels.clone(),
            classes: classes.map(|(levels, event)| [levels[1 - event].clone(), levels[event].clone()]),
        };
        let aliased = Vec::from_iter((0..columns.len()).filter(|&at| all[at].is_none()));
        let lacks_estimate =
            |site: &&String| extras.per_site.iter().any(|it| it.sites.iter().all(|(own, _)| own != *site));
        let lacking = Vec::from_iter(scope.sites.iter().filter(lacks_estimate).map(String::as_str));
        let notes = [
            (!aliased.is_empty()).then(|| {
                let terms = named(problem, aliased);
                format!("The design is singular. Dropped as aliased, being constant or a combination of earlier terms: {terms}.")
            }),
            (!solution.separated.is_empty())
                .then(|| format!("In this fit {}. The other terms rest on the other rows.", separation(problem, &solution.separated))),
            (!lacking.is_empty()).then(|| {
                format!(
                    "A site has no estimate of its own where it has fewer than {} people, or where its rows alone give none. That is so for some term at: {}.", self.min_count, lacking.join(", ")
                )
            }),
            state.counted.note(&self.formula),
            self.subject.as_ref().filter(|_| self.robust.is_none()).map(|subject| {
                format!("The errors take the rows as independent. If one `{subject}` has several outcomes, set `errors = \"robust\"`.")
            }),
            (self.weights.is_some() && self.robust.is_none()).then(|| {
                "The errors take the weights as frequencies or precisions. For sampling or propensity weights, set `errors = \"robust\"`.".into()
            }),
        ];
        Ok(Finding {
            rows: state.counted.rows as u64,
            rows_incomplete: state.counted.incomplete as u64,
            events: matches!(self.family, None | Some(Family::Binomial))
                .then_some(state.counted.events as u64),
            notes: notes.into_iter().flatten().chain(state.notes.iter().cloned()).collect(),
            body: Body::Regression(Box::new(fitted)),
        })
    }
}
