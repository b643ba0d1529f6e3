//! Which model a run keeps, and when it stops.

use fedra_core::metrics::Metrics;
use fedra_core::{Assessment, Checkpoint, Ending, Error, ErrorKind, Progress, Scores};

use crate::training::EvaluationRules;

const RESTARTED: &str =
    "the sites that were scored changed, so early stopping chose only among the rounds since then";

/// Takes in the evaluation of the checkpoint's latest model, and may return a warning.
pub fn weigh(
    rules: &EvaluationRules,
    assessment: Assessment,
    state: &mut Checkpoint,
) -> Result<Option<&'static str>, Error> {
    let (progress, mut warning) = (&mut state.progress, None);
    let mut on_target = !rules.stop_at.is_empty();
    for (metric, &target) in &rules.stop_at {
        on_target &= !beats(rules, metric, target, watched(&assessment.scores, metric)?);
    }
    if let Some(early) = &rules.early_stopping {
        // A model that meets the target is kept whatever came before: it is the one asked for.
        match compare(rules, &early.metric, &assessment, progress)? {
            _ if on_target => {}
            Standing::Best => {}
            Standing::BestOfOtherSites => warning = Some(RESTARTED),
            Standing::Unknown => return Ok(None),
            Standing::Stale => {
                progress.stale_evaluations += 1;
                if progress.stale_evaluations >= early.patience {
                    progress.ended = Some(Ending::EarlyStopping);
                }
                return Ok(None);
            }
        }
        (progress.stale_evaluations, progress.interim) = (0, None);
        state.best = Some(state.model.clone());
    }
    progress.kept = Some(assessment);
    if on_target {
        progress.ended = Some(Ending::Target);
    }
    Ok(warning)
}

enum Standing {
    Best,
    /// It takes the place of a model whose score cannot be compared with its own.
    BestOfOtherSites,
    Stale,
    Unknown,
}

/// A score over more sites takes the kept one's place. One over other sites must beat the first since they changed.
///
/// A short absence can so cost the best model, for one at most a patience later. To wait for the sites to return
/// would cost all that was learnt without them.
fn compare(
    rules: &EvaluationRules,
    metric: &str,
    latest: &Assessment,
    progress: &mut Progress,
) -> Result<Standing, Error> {
    let (value, interim) = (watched(&latest.scores, metric)?, progress.interim.take());
    let Some(kept) = &progress.kept else { return Ok(Standing::Best) };
    let is_of_clients = of_clients(&latest.scores).contains_key(metric);
    let Some((now, then)) =
        latest.coverage.zip(kept.coverage).filter(|(now, then)| is_of_clients && now != then)
    else {
        let gains = beats(rules, metric, value, watched(&kept.scores, metric)?);
        return Ok(if gains { Standing::Best } else { Standing::Stale });
    };
    progress.interim = interim.or(Some(value));
    Ok(match interim {
        _ if now.sites > then.sites => Standing::BestOfOtherSites,
        None => Standing::Unknown,
        Some(first) if beats(rules, metric, value, first) => Standing::BestOfOtherSites,
        Some(_) => Standing::Stale,
    })
}

/// A warning for each watched metric that both the clients and the coordinator's own evaluation give.
pub fn namesakes(rules: &EvaluationRules, scores: &Scores) -> impl Iterator<Item = String> {
    let watched = rules.stop_at.keys().chain(rules.early_stopping.iter().map(|it| &it.metric));
    watched.filter(|&it| scores.central.contains_key(it) && of_clients(scores).contains_key(it)).map(|metric| {
        format!("the stopping rule watches the clients' `{metric}`; to watch that of `evaluate`, give it another name")
    })
}

/// Stopping looks at validation rows where there are any, so that the test rows stay a fair test.
fn of_clients(scores: &Scores) -> &Metrics {
    if scores.validation.is_empty() { &scores.metrics } else { &scores.validation }
}

fn watched(scores: &Scores, metric: &str) -> Result<f64, Error> {
    let metrics = of_clients(scores);
    metrics.get(metric).or(scores.central.get(metric)).copied().ok_or_else(|| {
        let known = Vec::from_iter(metrics.keys().chain(scores.central.keys()).cloned()).join(", ");
        Error::of(
            ErrorKind::RunFailed,
            format!("the stopping rule watches `{metric}`, but the evaluation gave [{known}]"),
        )
        .help(match known.is_empty() {
            true => "no site sent scores; their policies may withhold them, or they hold out too few rows",
            false => "watch another metric, or hold out rows of every class",
        })
    })
}

fn beats(rules: &EvaluationRules, metric: &str, value: f64, other: f64) -> bool {
    if rules.lower_is_better(metric) { value < other } else { value > other }
}

#[cfg(test)]
mod tests {
    use fedra_core::Coverage;

    use super::*;
    use crate::training::EarlyStopping;

    /// The kept round, the one that ends the run, and whether it warns, for these losses over these sites.
    fn outcome(evaluations: &[(&str, f64)]) -> (u32, Option<u32>, bool) {
        let early_stopping = Some(EarlyStopping { metric: "loss".into(), patience: 2 });
        let (stop_at, direction) = Default::default();
        let rules =
            EvaluationRules { every: 1, clients: 9, per_site: false, stop_at, early_stopping, direction };
        let (mut state, mut warns) = (Checkpoint::default(), false);
        let ended = evaluations.iter().zip(1..).find(|&(&(sites, loss), round)| {
            let scores = Scores { metrics: [("loss".into(), loss)].into(), ..Scores::default() };
            let coverage = Some(Coverage::of(sites.split(' ')));
            let assessment = Assessment { round, scores, coverage, ..Assessment::default() };
            warns |= weigh(&rules, assessment, &mut state).unwrap().is_some();
            state.progress.ended.is_some()
        });
        (state.progress.kept.unwrap().round, ended.map(|(_, round)| round), warns)
    }

    #[test]
    fn only_scores_over_the_same_sites_are_compared() {
        let (few, all) = ("a b", "c b a");
        let with_a_latecomer = [(few, 1.0), (all, 3.0), (all, 2.9), (all, 2.8)];
        assert_eq!(outcome(&with_a_latecomer), (4, None, true));
        let with_a_blip = [(all, 3.0), (few, 1.0), (all, 3.1), (all, 3.2)];
        assert_eq!(outcome(&with_a_blip), (1, Some(4), false));
        let levelling_off_without_a_site = [(all, 3.0), (few, 2.0), (few, 1.0), (few, 1.1), (few, 1.2)];
        assert_eq!(outcome(&levelling_off_without_a_site), (3, Some(5), true));
        let never_the_same_sites = [(all, 3.0), (few, 2.0), ("a c", 1.9), ("b c", 1.8), (few, 1.7)];
        assert_eq!(outcome(&never_the_same_sites), (5, None, true));
        let learning_on_without_a_site = [(all, 1.0), (few, 3.0), (few, 2.9), (few, 2.8)];
        assert_eq!(outcome(&learning_on_without_a_site), (4, None, true));
        let overfitting_without_a_site = [(all, 3.0), (few, 1.0), (few, 1.1), (few, 1.2)];
        assert_eq!(outcome(&overfitting_without_a_site), (1, Some(4), false));
    }
}
