//! Newton's method, a step for each sum. The coordinator runs it on totals, and a site on its own sums for `per_site`.

use fedra_job::settings::Family;
use serde::{Deserialize, Serialize};

use super::basis::{Basis, rough_scale};
use super::design::Design;
use super::model::{Derivatives, OUTCOME_MOMENTS, Point};
use crate::analysis::Fault;
use crate::matrix::{Symmetric, add_scaled, dot};
use crate::sums::Sums;

const MAX_STEPS: u32 = 66;
/// The squared length of a step, in standard errors, at which a fit has converged.
const CONVERGED: f64 = 1e-16;
/// Below this, steps that no longer shrink fast are those of rounding, or of a coefficient that runs off.
const STALLED: f64 = 1e-9;
/// A coefficient runs off if its variance has grown this many times since the first step.
const RUNAWAY: f64 = 1e4;
/// The most that a step may change the linear predictor, in root mean square, unless that is larger already.
const LONGEST_STEP: f64 = 5.0;

/// What a fit is of.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    /// A Cox model has none.
    pub family: Option<Family>,
    pub design: &'a Design,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Newton {
    /// The next point to ask about, once the moments are in.
    pub point: Option<Point>,
    rows: f64,
    aic_constant: f64,
    steps: u32,
    entangled: Vec<usize>,
    /// Each coefficient's at the first step.
    first_variances: Vec<f64>,
    best: Option<Best>,
}

/// The last point whose deviance was no worse than the one before.
#[derive(Clone, Serialize, Deserialize)]
struct Best {
    coordinates: Vec<f64>,
    deviance: f64,
    information: Symmetric,
    step: Vec<f64>,
    /// The step's squared length in standard errors.
    decrement: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Solution {
    pub point: Point,
    pub information: Symmetric,
    /// In the units of the weights and the outcome.
    pub deviance: f64,
    pub aic_constant: f64,
    pub rows: f64,
    /// The design's columns whose coefficients are infinite.
    pub separated: Vec<usize>,
    /// Those that aliased ones are combinations of.
    pub entangled: Vec<usize>,
}

impl Newton {
    /// Takes in the totals at its point, or at first the moments.
    pub fn step(&mut self, problem: Problem, totals: &mut Sums) -> Result<Option<Solution>, Fault> {
        let Some(mut point) = self.point.take() else {
            return self.start(problem, totals).map(|point| self.point = Some(point)).map(|()| None);
        };
        let sums = Derivatives::take(totals, point.basis.len());
        self.steps += 1;
        let is_over = match &self.best {
            None => self.begin(problem, &mut point, sums.ok_or(TOO_LARGE)?)?,
            Some(best) => match sums
                .filter(|it| it.deviance <= best.deviance + 1e-10 * (best.deviance.abs() + self.rows))
            {
                Some(sums) => self.advance(problem, &mut point, sums)?,
                None => {
                    point
                        .coordinates
                        .iter_mut()
                        .zip(&best.coordinates)
                        .for_each(|(it, best)| *it = (*it + best) / 2.0);
                    false
                }
            },
        };
        if is_over {
            return self.conclude(problem, point).map(Some);
        } else if self.steps >= MAX_STEPS {
            return Err(self.no_convergence(problem, &point));
        }
        self.point = Some(point);
        Ok(None)
    }

    /// The point at which only the intercept is fitted.
    fn start(&mut self, Problem { family, design }: Problem, totals: &mut Sums) -> Result<Point, Fault> {
        let (moments, _) =
            totals.take_checked(OUTCOME_MOMENTS + 2 * design.columns.len(), 0).ok_or(TOO_LARGE)?;
        let (&[rows, weight, sum, squares, exposure, constant], columns) =
            moments.split_first_chunk().expect("they are there");
        let (mean, is_centred) = (sum / weight, design.has_intercept || family.is_none());
        let (shift, spread, unit) = match family {
            _ if rows < 1.0 => return Err("it has no rows".into()),
            Some(Family::Binomial | Family::Poisson) if sum <= 0.0 => return Err("it has no events".into()),
            Some(Family::Binomial) if sum >= weight => return Err("every row is an event".into()),
            Some(Family::Binomial) => {
                (libm::log(sum / (weight - sum)) - exposure / weight, 1.0, weight / rows)
            }
            Some(Family::Poisson) => (libm::log(sum / exposure), 1.0, sum / rows),
            Some(Family::Gaussian) | None => {
                let (centre, scale) = rough_scale(if is_centred { mean } else { 0.0 }, squares / weight);
                (centre, scale, weight / rows)
            }
        };
        let basis =
            Basis::new(design, columns.chunks(2).map(|sums| [sums[0] / rows, sums[1] / rows]), is_centred);
        (self.rows, self.aic_constant) = (rows, constant);
        Ok(Point {
            coordinates: vec![0.0; basis.len()],
            basis,
            shift: if is_centred { shift } else { 0.0 },
            spread,
            unit,
        })
    }

    /// The first information also shows which columns are aliased, and whether the basis will do.
    fn begin(&mut self, problem: Problem, point: &mut Point, sums: Derivatives) -> Result<bool, Fault> {
        if sums.mass <= 0.0 {
            return Err("it has no events".into());
        }
        // R's own tolerances: against a column's size in `glm`, and against its spread in `coxph`.
        let tolerance =
            |centre: f64| if problem.family.is_some() { 1e-11 * libm::hypot(centre, 1.0) } else { 1e-6 };
        let Some(revision) = point.basis.revise(&sums.information, sums.mass, tolerance) else {
            self.first_variances = variances(problem, point, &sums.information);
            return self.advance(problem, point, sums);
        };
        self.entangled.extend(revision.entangled);
        point.coordinates = vec![0.0; point.basis.len()];
        match point.basis.len() {
            0 => Err(format!(
                "its design is singular: nothing is left of {}",
                named(problem, 0..problem.design.columns.len())
            )),
            _ => Ok(false),
        }
    }

    /// Moves on from an accepted point. Returns whether the fit is over.
    fn advance(&mut self, problem: Problem, point: &mut Point, sums: Derivatives) -> Result<bool, Fault> {
        let (factor, before) =
            (sums.information.factor(1e-14), self.best.as_ref().map_or(f64::MAX, |it| it.decrement));
        if (0..point.basis.len()).any(|axis| factor.skips(axis)) {
            // The rows that a coefficient rests on have lost all weight.
            return if before < 1e-6 { Ok(true) } else { Err(self.no_convergence(problem, point)) };
        }
        let step = factor.solve(&sums.score);
        let decrement = dot(&step, &sums.score);
        let (coordinates, length) = (point.coordinates.clone(), |vector: &[f64]| dot(vector, vector).sqrt());
        let share = match problem.family {
            Some(Family::Gaussian) => 1.0,
            _ => (LONGEST_STEP.max(length(&coordinates)) / length(&step)).min(1.0),
        };
        add_scaled(&mut point.coordinates, share, &step);
        self.best = Some(Best {
            coordinates,
            deviance: sums.deviance,
            information: sums.information,
            step,
            decrement,
        });
        Ok(decrement < CONVERGED || (decrement < STALLED && decrement > 0.05 * before))
    }

    fn conclude(&self, problem: Problem, mut point: Point) -> Result<Solution, Fault> {
        let Best { coordinates, deviance, information, step, decrement } =
            self.best.clone().expect("a step was taken");
        point.coordinates = super::model::add_vectors(coordinates, step);
        let separated = self.runaways(problem, &point, &information);
        let is_estimated =
            |column: &usize| problem.design.columns[*column].term.is_some() && !separated.contains(column);
        if !separated.is_empty() && !point.basis.axes.iter().any(|axis| is_estimated(&axis.column)) {
            return Err(separation(problem, &separated));
        }
        let scale =
            point.unit * if problem.family == Some(Family::Gaussian) { point.spread.powi(2) } else { 1.0 };
        let (aic_constant, rows, entangled) = (self.aic_constant, self.rows, self.entangled.clone());
        let deviance =
            scale * if problem.family.is_some() { (deviance - decrement).max(0.0) } else { deviance };
        Ok(Solution { point, information, deviance, aic_constant, rows, separated, entangled })
    }

    fn runaways(&self, problem: Problem, point: &Point, information: &Symmetric) -> Vec<usize> {
        let growth = variances(problem, point, information)
            .into_iter()
            .zip(&self.first_variances)
            .zip(&point.basis.axes);
        growth.filter(|((now, first), _)| *now > RUNAWAY * **first).map(|(_, axis)| axis.column).collect()
    }

    fn no_convergence(&self, problem: Problem, point: &Point) -> Fault {
        let Some(best) = &self.best else {
            return "its design is too nearly singular to fit; use fewer terms".into();
        };
        let rows = point.basis.to_coefficients(problem.design.has_intercept);
        let moves = rows
            .iter()
            .zip(&self.first_variances)
            .map(|(row, variance)| dot(row, &best.step).powi(2) / variance);
        let furthest = moves.zip(&point.basis.axes).max_by(|one, other| one.0.total_cmp(&other.0));
        format!(
            "it did not converge in {} steps, with {} still moving, which is often a sign of separation; merge rare \
             levels, or use fewer terms",
            self.steps,
            named(problem, furthest.map(|(_, axis)| axis.column))
        )
    }
}

const TOO_LARGE: &str = "some values are too large to be summed; give the terms and the offset smaller units";

/// Each coefficient's variance, up to a factor that they share.
fn variances(problem: Problem, point: &Point, information: &Symmetric) -> Vec<f64> {
    let (factor, rows) = (information.factor(0.0), point.basis.to_coefficients(problem.design.has_intercept));
    rows.iter().map(|row| factor.forward(row)).map(|whitened| dot(&whitened, &whitened)).collect()
}

/// The first few of these columns, in backticks.
pub fn named(problem: Problem, columns: impl IntoIterator<Item = usize>) -> String {
    let names =
        Vec::from_iter(columns.into_iter().map(|at| format!("`{}`", problem.design.columns[at].name)));
    let more = if names.len() > 10 { format!(" and {} more", names.len() - 10) } else { String::new() };
    names[..names.len().min(10)].join(", ") + &more
}

pub fn separation(problem: Problem, columns: &[usize]) -> String {
    format!(
        "there is separation, so no finite estimate exists for {}: in some rows the outcome follows from the terms alone",
        named(problem, columns.iter().copied())
    )
}

impl Solution {
    pub fn residual_df(&self) -> f64 {
        self.rows - self.point.basis.len() as f64
    }

    /// For each of the design's columns that is not aliased, its coefficient and variance. With the totals of
    /// [`Model::meat`](super::model::Model::meat), that is the robust one.
    pub fn coefficients(&self, problem: Problem, meat: Option<&Symmetric>) -> Vec<Option<(f64, f64)>> {
        let (Point { basis, coordinates, shift, spread, unit }, design) = (&self.point, problem.design);
        let is_gaussian = problem.family == Some(Family::Gaussian);
        let (factor, spread) = (self.information.factor(0.0), if is_gaussian { *spread } else { 1.0 });
        let dispersion = if is_gaussian { self.deviance / self.residual_df() } else { 1.0 };
        let mut all = vec![None; design.columns.len()];
        for (axis, row) in basis.axes.iter().zip(basis.to_coefficients(design.has_intercept)) {
            let whitened = factor.forward(&row);
            let variance = match meat {
                None => dispersion * dot(&whitened, &whitened) / unit,
                Some(meat) => {
                    let influence = factor.backward(whitened);
                    spread * spread * dot(&influence, &meat.times(&influence))
                }
            };
            let shift = if design.columns[axis.column].term.is_none() { *shift } else { 0.0 };
            all[axis.column] = Some((shift + spread * dot(&row, coordinates), variance));
        }
        all
    }

    pub fn aic(&self, family: Option<Family>) -> f64 {
        let penalty = 2.0 * self.point.basis.len() as f64 + self.aic_constant;
        match family {
            Some(Family::Gaussian) => {
                self.rows * (libm::log(std::f64::consts::TAU * self.deviance / self.rows) + 1.0)
                    + 2.0
                    + penalty
            }
            _ => self.deviance + penalty,
        }
    }
}
