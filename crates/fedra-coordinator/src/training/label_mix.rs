//! `clients.jsonl`: what each simulated client trains on. A real coordinator cannot know this.

use std::collections::BTreeMap;
use std::path::Path;

use fedra_core::{Model, Result};
use fedra_nn::Objective;
use fedra_report::{LabelMix, MAX_CLIENTS};
use fedra_store::{files, names};

use super::sites::Sites;

pub fn write(sites: &Sites, model: &Model, folder: &Path) -> Result<()> {
    let (built, _) = sites.factory.built(model.blueprint())?;
    let name = |class: usize| {
        built.encoding().map_or(class.to_string(), |encoding| encoding.classes()[class].clone())
    };
    let has_labels = sites.factory.job.settings.data.has_labels() && built.objective != Objective::Regression;
    let mut text = String::new();
    for client in sites.roster.clients().take(MAX_CLIENTS) {
        let (share, mut labels) = (sites.share(client), BTreeMap::new());
        if has_labels {
            let subset = share.train(built)?;
            for row in subset.usable_rows(built.objective) {
                *labels.entry(subset.targets[row as usize] as usize).or_default() += 1;
            }
        }
        let labels = labels.into_iter().map(|(class, rows)| (name(class), rows)).collect();
        let line = LabelMix {
            client: sites.roster.name(client).into(),
            train_examples: share.holdout.train.len(),
            labels,
        };
        text += &(serde_json::to_string(&line).expect("plain data") + "\n");
    }
    files::write(&folder.join(names::CLIENTS), text)
}
