//! The columns that a formula's terms stand for, coded as R codes them.

use std::collections::BTreeSet;
use std::ops::Range;

use fedra_data::{Formula, Series, Variable};

use crate::analysis::{Fault, MALFORMED};
use crate::rows::Scope;

const MAX_COLUMNS: usize = 500;

pub struct Design {
    pub columns: Vec<Column>,
    /// Whether the first column is all ones.
    pub has_intercept: bool,
}

#[derive(Clone, Default)]
pub struct Column {
    pub name: String,
    /// Its place among the formula's terms. The intercept has none.
    pub term: Option<usize>,
    /// It is the product of these, each of one of the formula's variables.
    pub parts: Vec<(usize, Part)>,
}

#[derive(Clone)]
pub enum Part {
    Number,
    Level(u32),
    /// The cubic that begins at the first of these knots, and is a straight line beyond the other two; and its scale.
    Cubic([f64; 3], f64),
}

impl Design {
    /// `levels` has, for each variable, the places of the levels in use, with the reference first.
    pub fn new(formula: &Formula, levels: &[Vec<u32>], scope: &Scope) -> Result<Design, Fault> {
        // A Cox model's baseline hazard takes the place of an intercept.
        let is_cox = formula.times.is_some();
        let has_intercept = formula.has_intercept && !is_cox;
        let mut columns =
            Vec::from_iter(has_intercept.then(|| Column { name: "(Intercept)".into(), ..Column::default() }));
        let mut needs_every_level = !formula.has_intercept && !is_cox;
        for (place, term) in formula.terms.iter().enumerate() {
            let mut own = vec![Column { term: Some(place), ..Column::default() }];
            for &at in term {
                let variable = &formula.variables[at];
                let parts = match (variable, scope.levels(variable)) {
                    (Variable::Spline(_, knots), _) => spline(variable, knots),
                    (Variable::Log(_), _) | (_, None) => vec![(variable.to_string(), Part::Number)],
                    (_, Some(names)) => {
                        let rest = term - &BTreeSet::from([at]);
                        let has_margin =
                            rest.is_empty() || formula.terms[..place].iter().any(|it| rest.is_subset(it));
                        let skips_reference = !std::mem::take(&mut needs_every_level) && has_margin;
                        let used = levels.get(at).ok_or(MALFORMED)?.iter().skip(skips_reference.into());
                        let part = |&level: &u32| {
                            Some((format!("{variable}[{}]", names.get(level as usize)?), Part::Level(level)))
                        };
                        used.map(part).collect::<Option<_>>().ok_or(MALFORMED)?
                    }
                };
                if columns.len() + own.len().saturating_mul(parts.len()) > MAX_COLUMNS {
                    return Err(format!(
                        "its terms make over {MAX_COLUMNS} columns; use fewer, or merge some levels"
                    ));
                }
                own = parts
                    .iter()
                    .flat_map(|(name, part)| own.iter().map(|it| it.times(at, name, part)))
                    .collect();
            }
            columns.append(&mut own);
        }
        Ok(Design { columns, has_intercept })
    }
}

/// Harrell's basis of a natural cubic spline. Its first column is the variable itself.
fn spline(variable: &Variable, knots: &[f64]) -> Vec<(String, Part)> {
    let &[ref inner @ .., before_last, last] = knots else {
        unreachable!("a spline has three knots or more")
    };
    let cubics = inner.iter().map(|&knot| Part::Cubic([knot, before_last, last], (last - knots[0]).powi(-2)));
    let parts = std::iter::once(Part::Number).chain(cubics).zip(1..);
    parts.map(|(part, number): (_, u32)| (format!("{variable}[{number}]"), part)).collect()
}

impl Column {
    fn times(&self, variable: usize, name: &str, part: &Part) -> Column {
        let name = if self.parts.is_empty() { name.to_owned() } else { format!("{}:{name}", self.name) };
        Column { name, term: self.term, parts: [&self.parts[..], &[(variable, part.clone())]].concat() }
    }

    /// Whether its coefficient means anything alone.
    pub fn is_effect(&self, formula: &Formula) -> bool {
        self.term.is_some()
            && !self.parts.iter().any(|(at, _)| matches!(formula.variables[*at], Variable::Spline(..)))
    }

    /// Writes its values in these `rows` to `values`, which is as long.
    #[inline(always)]
    pub fn fill(&self, variables: &[Series], rows: Range<usize>, values: &mut [f64]) {
        values.fill(1.0);
        for (variable, part) in &self.parts {
            let values = values.iter_mut();
            match (&variables[*variable], part) {
                (Series::Codes(codes), &Part::Level(level)) => values
                    .zip(&codes[rows.clone()])
                    .for_each(|(value, &code)| *value *= f64::from(code == level)),
                (Series::Numbers(numbers), Part::Number) => {
                    values.zip(&numbers[rows.clone()]).for_each(|(value, number)| *value *= number)
                }
                (Series::Numbers(numbers), &Part::Cubic([knot, before_last, last], scale)) => {
                    let cube = |number: f64, from: f64| (number - from).max(0.0).powi(3);
                    let gap = last - before_last;
                    for (value, &number) in values.zip(&numbers[rows.clone()]) {
                        let straightening = cube(number, last) * (before_last - knot)
                            - cube(number, before_last) * (last - knot);
                        *value *= scale * (cube(number, knot) + straightening / gap);
                    }
                }
                _ => unreachable!("the scope decides the kind of both"),
            }
        }
    }
}
