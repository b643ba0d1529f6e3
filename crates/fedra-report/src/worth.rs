//! Whether federating helped each site, on that site's own rows.

use std::collections::BTreeSet;

use fedra_core::metrics::lower_is_better;
use fedra_job::Job;

use crate::summary::Summary;
use crate::words::{self, count, counted};

/// One metric on a site's own held-out rows.
pub struct OwnResult<'a> {
    pub name: &'a str,
    pub examples: Option<u64>,
    pub federated: Option<f64>,
    pub alone: Option<f64>,
}

impl OwnResult<'_> {
    /// Whether the federated model is the better one, unless the two read the same or one has no score.
    pub fn has_gained(&self, metric: &str) -> Option<bool> {
        let (federated, alone) = self
            .federated
            .zip(self.alone)
            .filter(|&(one, other)| words::value(metric, one) != words::value(metric, other))?;
        Some((federated < alone) == lower_is_better(metric))
    }
}

/// For Fedra's own crates.
#[doc(hidden)]
impl Summary {
    pub fn own_results(&self, metric: &str) -> Vec<OwnResult<'_>> {
        let alone = self.baselines.as_ref().map(|baselines| &baselines.alone);
        let names =
            BTreeSet::from_iter(self.sites.keys().chain(alone.into_iter().flat_map(|all| all.keys())));
        let results = names.into_iter().map(|name| {
            let (site, baseline) = (self.sites.get(name), alone.and_then(|all| all.get(name)));
            let federated = baseline
                .and_then(|it| it.federated_metrics.get(metric))
                .or(site.and_then(|it| it.metrics.get(metric)));
            let alone = baseline.and_then(|it| it.own_metrics.get(metric)).copied();
            OwnResult {
                name,
                examples: site.map(|it| it.test_examples),
                federated: federated.copied(),
                alone,
            }
        });
        results.filter(|it| it.examples.or(it.federated.or(it.alone).map(|_| 0)).is_some()).collect()
    }

    /// How the federated model compares with what each `party` could do alone, like for like.
    pub fn worth(&self, job: &Job, party: &str) -> Option<String> {
        let (baselines, (metric, federated)) = (self.baselines.as_ref()?, job.headline(&self.metrics)?);
        let sites = Vec::from_iter(
            self.own_results(metric).into_iter().filter(|it| it.federated.and(it.alone).is_some()),
        );
        let with = |outcome| sites.iter().filter(|site| site.has_gained(metric) == outcome).count();
        let name = words::metric(metric);
        let mut others = format!(" and a worse one at {}", count(with(Some(false))));
        if with(None) > 0 {
            others = format!(
                ", a worse one at {} and the same at {}",
                count(with(Some(false))),
                count(with(None))
            );
        }
        let lacking = baselines.alone.len().saturating_sub(sites.len());
        let lacking = if lacking > 0 {
            format!(" At {} more, the two cannot be compared.", count(lacking))
        } else {
            String::new()
        };
        let together = baselines.each_alone.get(metric).map_or(String::new(), |&alone| {
            format!(
                " If each trained alone, the {name} over all held-out examples would be {}, against {}.",
                words::value(metric, alone),
                words::value(metric, federated)
            )
        });
        (!sites.is_empty()).then(|| format!(
"On a {party}’s own held-out examples, federating gives a better {name} than training alone at {} of {}{others}.{lacking}{together}",
count(with(Some(true))), counted(sites.len(), party)))
    }
}
