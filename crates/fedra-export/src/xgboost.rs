//! Trees in XGBoost's JSON format.

use fedra_core::{Result, error};
use fedra_data::{Encoding, Task};
use fedra_trees::{Forest, Rule, Tree};
use serde_json::{Value, json};

use crate::saved::{Kind, Saved};

/// The file's bytes, and what its user must do that Fedra would.
pub fn xgboost(saved: &Saved) -> Result<(Vec<u8>, Vec<String>)> {
    let predictor = if let Kind::Trained(predictor) = &saved.kind { Some(predictor) } else { None };
    let trees = predictor
        .filter(|it| it.built.has_trees())
        .and_then(|it| Some((&it.built, it.built.encoding()?, &it.model)));
    let (built, encoding, model) =
        trees.ok_or_else(|| error!("only trees have XGBoost's format").help("use --format onnx"))?;
    let (forest, outputs, (mean, deviation)) = (Forest::of(model)?, built.outputs(), built.target_scale());
    // The first trees carry the base, which not every XGBoost takes for each class.
    let trees = forest.trees(&built.description.bins)?.into_iter().enumerate().map(|(id, tree)| {
        let base = forest.base.get(id).map_or(0.0, |&base| mean + deviation * f64::from(base));
        tree_json(&tree, id, built.description.bins.len(), base, deviation)
    });
    let (trees, spec, features) = (Vec::from_iter(trees), encoding.spec(), encoding.features());
    let (name, level) = (spec.names(&saved.spellings), spec.level_names(&saved.spellings));
    let names = Vec::from_iter(features.iter().map(|it| name(it.key).replace(['[', ']', '<'], "_")));
    let levels = Vec::from_iter(
        features.iter().map(|it| Vec::from_iter(it.levels.into_iter().flatten().map(|key| level(key)))),
    );
    let (objective, base_score, classes) = match encoding.task() {
        Task::Binary => {
            (json!({ "name": "binary:logistic", "reg_loss_param": { "scale_pos_weight": "1" } }), "0.5", 0)
        }
        Task::Regression => {
            (json!({ "name": "reg:squarederror", "reg_loss_param": { "scale_pos_weight": "1" } }), "0", 0)
        }
        Task::Multiclass => (
            json!({ "name": "multi:softprob", "softmax_multiclass_param": { "num_class": outputs.to_string() } }),
            "0",
            outputs,
        ),
    };
    let listed = serde_json::Map::from_iter(
        names
            .iter()
            .zip(&levels)
            .filter(|(_, it)| !it.is_empty())
            .map(|(name, it)| (name.clone(), json!(it))),
    );
    let document = json!({
        "version": [3, 1, 0],
        "learner": {
            "attributes": { "levels": json!(listed).to_string(), "classes": json!(encoding.classes()).to_string() },
            "feature_names": names,
            "feature_types": Vec::from_iter(features.iter().map(|it| if it.levels.is_some() { "c" } else { "float" })),
            "objective": objective,
            "learner_model_param": {
                "base_score": base_score, "boost_from_average": "0", "num_class": classes.to_string(),
                "num_feature": names.len().to_string(), "num_target": "1",
            },
            "gradient_booster": { "name": "gbtree", "model": {
                "cats": categories(&levels),
                "gbtree_model_param": { "num_parallel_tree": "1", "num_trees": trees.len().to_string() },
                "iteration_indptr": Vec::from_iter((0..=trees.len()).step_by(outputs)),
                "tree_info": Vec::from_iter((0..trees.len()).map(|tree| tree % outputs)),
                "trees": trees,
            } },
        },
    });
    Ok((document.to_string().into_bytes(), duties(encoding, &name)))
}

/// With these, XGBoost goes by a data frame's categories and not by their codes. It mangles any but ASCII.
fn categories(levels: &[Vec<String>]) -> Value {
    let all = || levels.iter().flatten();
    if all().next().is_none() || !all().all(|level| level.is_ascii()) {
        return json!({ "enc": [], "feature_segments": [], "sorted_idx": [] });
    }
    let ends = |lens: Vec<usize>| {
        Vec::from_iter([0].into_iter().chain(lens).scan(0, |end, len| {
            *end += len;
            Some(*end)
        }))
    };
    let encoded = levels.iter().map(|own| {
        let offsets = if own.is_empty() { Vec::new() } else { ends(own.iter().map(String::len).collect()) };
        json!({ "offsets": offsets, "values": own.concat().into_bytes() })
    });
    let sorted = levels.iter().flat_map(|own| {
        let mut places = Vec::from_iter(0..own.len());
        places.sort_by_key(|&place| &own[place]);
        places
    });
    json!({
        "enc": Vec::from_iter(encoded),
        "feature_segments": ends(levels.iter().map(Vec::len).collect()),
        "sorted_idx": Vec::from_iter(sorted),
    })
}

fn tree_json(tree: &Tree, id: usize, features: usize, base: f64, deviation: f64) -> Value {
    let places = || 0..tree.nodes.len();
    let split = |node: usize| tree.fork(node).map(|(split, _)| split);
    let child = |side: usize| {
        Vec::from_iter(places().map(|node| tree.fork(node).map_or(-1, |(_, it)| it[side] as i64)))
    };
    let value = |node: usize| (base + deviation * f64::from(tree.nodes[node].value)) as f32;
    let condition = |node: usize| match split(node).map(|it| &it.rule) {
        Some(Rule::From(threshold, _)) => *threshold,
        Some(Rule::Among(_)) => 0.0,
        None => value(node),
    };
    let (mut categories, mut nodes, mut segments, mut sizes) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for split in &tree.splits {
        let (Rule::Among(words), start) = (&split.rule, categories.len()) else { continue };
        categories.extend((0..16 * words.len()).filter(|&level| split.rule.has_level(level)));
        nodes.push(split.node);
        segments.push(start);
        sizes.push(categories.len() - start);
    }
    let has_rule = |test: fn(&Rule) -> bool| {
        Vec::from_iter(places().map(|node| u8::from(split(node).is_some_and(|it| test(&it.rule)))))
    };
    json!({
        "id": id,
        "tree_param": {
            "num_deleted": "0", "num_feature": features.to_string(), "num_nodes": tree.nodes.len().to_string(), "size_leaf_vector": "1",
        },
        "left_children": child(0),
        "right_children": child(1),
        "parents": Vec::from_iter(places().map(|node| node.checked_sub(1).map_or(i32::MAX as u32, |it| tree.splits[it / 2].node))),
        "split_indices": Vec::from_iter(places().map(|node| split(node).map_or(0, |it| it.feature))),
        "split_conditions": Vec::from_iter(places().map(condition)),
        "split_type": has_rule(|rule| matches!(rule, Rule::Among(_))),
        "default_left": has_rule(|rule| !matches!(rule, Rule::From(_, true))),
        "base_weights": Vec::from_iter(places().map(value)),
        "loss_changes": Vec::from_iter(tree.nodes.iter().map(|node| f64::from(node.gain) * deviation * deviation)),
        "sum_hessian": Vec::from_iter(tree.nodes.iter().map(|node| node.cover)),
        "categories": categories,
        "categories_nodes": nodes,
        "categories_segments": segments,
        "categories_sizes": sizes,
    })
}

/// The format has no place for an encoding.
fn duties(encoding: &Encoding, name: &dyn Fn(&str) -> String) -> Vec<String> {
    let each = encoding.features().into_iter().flat_map(|feature| {
        let (name, missing) = (name(feature.key), encoding.spec().missing_in(feature.key));
        [
            encoding
                .spec()
                .derivation(feature.key)
                .map(|_| format!("`{name}` is derived, so work it out for XGBoost as the job does")),
            (!missing.is_empty())
                .then(|| format!("give XGBoost NaN where `{name}` is {}", missing.join(" or "))),
        ]
    });
    each.flatten().collect()
}
