//! A study's generalised linear model. A row that lacks a value, or has a level that was not fitted, gets NaN.

use fedra_core::Result;
use fedra_data::{Variable, column_key};
use fedra_job::settings::Family;
use fedra_stats::{Glm, Part};

use super::columns::Columns;
use super::graph::{Graph, Value};

pub fn graph(glm: &Glm, spellings: &[String]) -> Result<Graph> {
    let named = glm
        .formula
        .variables
        .iter()
        .chain(&glm.formula.offsets)
        .filter_map(Variable::column)
        .map(String::from);
    let spellings = Vec::from_iter(named.chain(spellings.iter().cloned()));
    let mut columns = Columns::new(glm.spec(), &spellings);
    let mut sum = columns.graph.number(0.0);
    let mut variables = Vec::new();
    for (variable, fitted) in glm.formula.variables.iter().zip(glm.fitted_levels()) {
        let Some(levels) = glm.levels(variable).filter(|_| !fitted.is_empty()) else {
            let numbers = numbers(&mut columns, glm, variable)?;
            sum = columns.graph.null_with(&sum, [&*numbers]);
            variables.push((numbers, 0));
            continue;
        };
        let places = columns.places(&key(variable), levels)?;
        let known = look_up(&mut columns.graph, &places, levels.len(), |level| {
            if fitted.contains(&level) { 0.0 } else { f64::NAN }
        });
        sum = columns.graph.op("Add", [&*sum, &known]);
        variables.push((places, levels.len()));
    }
    for offset in &glm.formula.offsets {
        let offset = numbers(&mut columns, glm, offset)?;
        sum = columns.graph.op("Add", [&*sum, &offset]);
    }
    let mut graph = columns.graph;
    for (weight, parts) in glm.terms() {
        let term = parts.iter().fold(graph.number(weight), |product, (variable, part)| {
            let (value, levels) = &variables[*variable];
            let factor = match part {
                Part::Number => value.clone(),
                Part::Level(own) => look_up(&mut graph, value, *levels, |level| f64::from(level == *own)),
                Part::Cubic(knots, scale) => cubic(&mut graph, value, *knots, *scale),
            };
            graph.op("Mul", [&*product, &factor])
        });
        sum = graph.op("Add", [&*sum, &term]);
    }
    match &glm.classes {
        Some(classes) => graph.finish_binary(&sum, classes),
        None => {
            let mean = if glm.family == Family::Poisson { graph.op("Exp", [&*sum]) } else { sum };
            graph.finish_number("prediction", &mean)
        }
    }
    Ok(graph)
}

fn key(variable: &Variable) -> String {
    column_key(variable.column().unwrap_or("site"))
}

/// Yes is 1 and no is 0.
fn numbers(columns: &mut Columns, glm: &Glm, variable: &Variable) -> Result<Value> {
    let numbers = match glm.levels(variable).and_then(|levels| Some((levels, fedra_data::truths(levels)?))) {
        Some((levels, sides)) => {
            let places = columns.places(&key(variable), levels)?;
            look_up(&mut columns.graph, &places, levels.len(), |level| sides[level as usize].into())
        }
        None => columns.numbers(&key(variable))?,
    };
    let Variable::Log(_) = variable else { return Ok(numbers) };
    let logs = columns.graph.op("Log", [&*numbers]);
    Ok(columns.graph.null_with(&logs, [&*logs]))
}

/// Gives each of so many `levels` a number, and any other place NaN.
fn look_up(graph: &mut Graph, places: &str, levels: usize, number: impl Fn(u32) -> f64) -> Value {
    let table = graph.doubles(&[levels + 2], (0..levels as u32).map(number).chain([f64::NAN; 2]).collect());
    graph.op("Gather", [&*table, places])
}

fn cubic(graph: &mut Graph, value: &str, [knot, before_last, last]: [f64; 3], scale: f64) -> Value {
    let gap = last - before_last;
    let cubes = [(knot, 1.0), (before_last, (knot - last) / gap), (last, (before_last - knot) / gap)].map(
        |(from, weight)| {
            let beyond = graph.op_by("Sub", value, from);
            let beyond = graph.op_by("Max", &beyond, 0.0);
            let cube = graph.op_by("Pow", &beyond, 3.0);
            graph.op_by("Mul", &cube, scale * weight)
        },
    );
    graph.op("Sum", cubes.iter().map(String::as_str))
}
