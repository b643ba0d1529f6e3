//! A linear model or an MLP of a table.

use fedra_core::{Model, Result};
use fedra_data::Encoding;

use super::columns::Columns;
use super::graph::{Attribute, Type, Value};

pub fn outputs(columns: &mut Columns, encoding: &Encoding, model: &Model) -> Result<Value> {
    let tensors = Vec::from_iter(
        model.layout().narrow().map(|(spec, range)| (&spec.shape[..], &model.values().narrow[range])),
    );
    let (&[(_, weights), (_, biases)], later) = tensors.split_first_chunk().expect("a network has a layer");
    // The first layer takes the weights of each row's level, and never spells out its inputs.
    let of_inputs = |first: usize, count: usize| {
        Vec::from_iter(
            (first..first + count)
                .flat_map(|input| weights.iter().skip(input).step_by(encoding.width()).copied()),
        )
    };
    let mut sum = columns.graph.floats(&[biases.len()], biases.to_vec());
    for feature in encoding.features() {
        let term = if let Some(levels) = feature.levels {
            let (places, graph) = (columns.places(feature.key, levels)?, &mut columns.graph);
            let table =
                graph.floats(&[levels.len() + 2, biases.len()], of_inputs(feature.first, levels.len() + 2));
            let rows = graph.op("Gather", [&*table, &places]);
            graph.op_with("Flatten", &rows, Attribute::int("axis", 1))
        } else {
            let (numbers, graph) = (columns.numbers(feature.key)?, &mut columns.graph);
            let [mean, deviation, bound] = feature.scale.unwrap_or([0.0, 1.0, 0.0]);
            let centred = graph.op_by("Sub", &numbers, mean);
            let (scaled, is_missing) =
                (graph.op_by("Div", &centred, deviation), graph.op("IsNaN", [&*numbers]));
            let (filled, low, high) =
                (graph.unless(&is_missing, 0.0, &scaled), graph.number(-bound), graph.number(bound));
            let held = graph.op("Clip", [&*filled, &low, &high]);
            let (input, own) =
                (graph.cast(&held, Type::Float), graph.floats(&[biases.len()], of_inputs(feature.first, 1)));
            graph.op("Mul", [&*input, &own])
        };
        sum = columns.graph.op("Add", [&*sum, &term]);
    }
    Ok(later.chunks(2).fold(sum, |sum, layer| {
        let graph = &mut columns.graph;
        let [weights, biases] = [0, 1].map(|at| graph.floats(layer[at].0, layer[at].1.to_vec()));
        let active = graph.op("Relu", [&*sum]);
        graph.op_in("", "Gemm", [&*active, &weights, &biases], vec![Attribute::int("transB", 1)])
    }))
}
