//! `clients.jsonl`: what each simulated client trains on. A real coordinator cannot know this.

use std::collections::BTreeMap;
use std::path::Path;

use fedra_core::model::Model;
use fedra_nn::Objective;

use super::population::{Population, Sites};
use crate::error::Result;
use crate::files;
use crate::names;

pub const MAX_CLIENTS: usize = 10_000;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct LabelMix {
    pub client: String,
    pub train_examples: usize,
    /// Its training rows of each class.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, usize>,
}

pub fn write(sites: &Sites, model: &Model, folder: &Path) -> Result<()> {
    let (built, _) = sites.workshop.built(model.blueprint())?;
    let name = |class: usize| {
        built.encoding().map_or(class.to_string(), |encoding| encoding.classes()[class].clone())
    };
    let has_labels =
        sites.workshop.job.settings.data.has_labels() && built.objective != Objective::Regression;
    let mut text = String::new();
    for client in sites.roster().clients().take(MAX_CLIENTS) {
        let (share, mut labels) = (sites.share(client), BTreeMap::new());
        if has_labels {
            let subset = share.train(built)?;
            for row in subset.usable_rows(built) {
                *labels.entry(subset.targets[row as usize] as usize).or_default() += 1;
            }
        }
        let labels = labels.into_iter().map(|(class, rows)| (name(class), rows)).collect();
        let line = LabelMix {
            client: sites.roster().name(client).into(),
            train_examples: share.holdout.train.len(),
            labels,
        };
        text += &(serde_json::to_string(&line).expect("plain data") + "\n");
    }
    files::write(&folder.join(names::CLIENTS), text)
}
