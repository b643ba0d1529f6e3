//! Trees as one `TreeEnsembleRegressor`.

use fedra_core::{Model, Result, bail};
use fedra_data::Encoding;
use fedra_models::Built;
use fedra_trees::{Forest, Rule, Tree};

use super::columns::Columns;
use super::graph::{Attribute, ML, Type, Value};

#[derive(Clone, Copy, Default)]
struct Branch {
    tree: usize,
    id: usize,
    mode: &'static str,
    feature: usize,
    /// A threshold, a level or a leaf's value.
    value: f32,
    if_true: usize,
    if_false: usize,
    is_missing_true: bool,
}

const LEAF: &str = "LEAF";

pub fn outputs(columns: &mut Columns, built: &Built, encoding: &Encoding, model: &Model) -> Result<Value> {
    let features = encoding.features().into_iter().map(|feature| {
        let column = feature.levels.map(|levels| columns.places(feature.key, levels));
        let column = column.unwrap_or_else(|| columns.numbers(feature.key))?;
        Ok(columns.graph.cast(&column, Type::Float))
    });
    let (features, forest) = (features.collect::<Result<Vec<_>>>()?, Forest::of(model)?);
    let matrix = columns.graph.op_in(
        "",
        "Concat",
        features.iter().map(String::as_str),
        vec![Attribute::int("axis", 1)],
    );
    let trees = forest.trees(&built.description.bins)?;
    let all = Vec::from_iter(trees.iter().enumerate().flat_map(|(place, tree)| branches(tree, place)));
    if all.is_empty() {
        bail!("the model has no tree yet");
    }
    let (each, leaves) = (|| all.iter(), || all.iter().filter(|it| it.mode == LEAF));
    let attributes = vec![
        Attribute::int("n_targets", built.outputs() as i64),
        Attribute::floats("base_values", forest.base.iter().copied()),
        Attribute::ints("nodes_treeids", each().map(|it| it.tree)),
        Attribute::ints("nodes_nodeids", each().map(|it| it.id)),
        Attribute::texts("nodes_modes", each().map(|it| it.mode)),
        Attribute::ints("nodes_featureids", each().map(|it| it.feature)),
        Attribute::floats("nodes_values", each().map(|it| it.value)),
        Attribute::ints("nodes_truenodeids", each().map(|it| it.if_true)),
        Attribute::ints("nodes_falsenodeids", each().map(|it| it.if_false)),
        Attribute::ints("nodes_missing_value_tracks_true", each().map(|it| it.is_missing_true.into())),
        Attribute::ints("target_treeids", leaves().map(|it| it.tree)),
        Attribute::ints("target_nodeids", leaves().map(|it| it.id)),
        Attribute::ints("target_ids", leaves().map(|it| it.tree % built.outputs())),
        Attribute::floats("target_weights", leaves().map(|it| it.value)),
    ];
    Ok(columns.graph.op_in(ML, "TreeEnsembleRegressor", [&*matrix], attributes))
}

/// A set of levels is a chain of tests for equality, whose further links are numbered after the tree's own nodes.
fn branches(tree: &Tree, place: usize) -> Vec<Branch> {
    let (mut own, mut links) = (Vec::new(), Vec::new());
    for (id, node) in tree.nodes.iter().enumerate() {
        let leaf = Branch { tree: place, id, mode: LEAF, value: node.value, ..Branch::default() };
        let Some((split, [left, right])) = tree.fork(id) else {
            own.push(leaf);
            continue;
        };
        let fork = Branch { feature: split.feature as usize, if_true: right, if_false: left, ..leaf };
        match &split.rule {
            &Rule::From(value, is_missing_true) => {
                own.push(Branch { mode: "BRANCH_GTE", value, is_missing_true, ..fork })
            }
            Rule::Among(words) => {
                let mut levels = (0..16 * words.len()).filter(|&level| split.rule.has_level(level));
                let last =
                    Branch { mode: "BRANCH_EQ", value: levels.next().map_or(-1.0, |it| it as f32), ..fork };
                own.push(levels.fold(last, |next, level| {
                    links.push(Branch { id: tree.nodes.len() + links.len(), ..next });
                    Branch { value: level as f32, if_false: tree.nodes.len() + links.len() - 1, ..next }
                }));
            }
        }
    }
    [own, links].concat()
}
