//! The scores of simulated clients' personal models, taken before any mask hides them.

use std::collections::BTreeMap;

use fedra_core::metrics::Metrics;
use fedra_core::{Account, ClientId, Learner, Purpose, Rejection, Result, Totals, Turn, Update};
use fedra_models::{Scorer, TEST};
use parking_lot::Mutex;

use super::baselines::is_compared;
use super::sites::Sites;
use crate::run::{OBSERVED, RunFolder};
use crate::simulate::Population;

/// By client and round.
pub struct Observed(Mutex<BTreeMap<ClientId, BTreeMap<u32, Metrics>>>);

struct Observer<'a> {
    learner: Box<dyn Learner + 'a>,
    client: ClientId,
    sites: &'a Sites,
    observed: &'a Observed,
}

impl Observed {
    pub fn read(folder: &RunFolder) -> Result<Observed> {
        Ok(Observed(Mutex::new(folder.store().get(OBSERVED)?.unwrap_or_default())))
    }

    pub fn save(&self, folder: &RunFolder) -> Result<()> {
        let all = self.0.lock();
        if all.is_empty() { Ok(()) } else { folder.store().put(OBSERVED, &*all) }
    }

    pub fn watch<'a>(&'a self, sites: &'a Sites) -> Population<'a> {
        let population = sites.population();
        let make = population.learner;
        let learner = move |client, purpose| match make(client, purpose) {
            learner if purpose == Purpose::Evaluate && is_compared(sites, client) => {
                Box::new(Observer { learner, client, sites, observed: self }) as Box<dyn Learner>
            }
            learner => learner,
        };
        Population { learner: Box::new(learner), ..population }
    }

    pub fn metrics(&self, client: ClientId, round: u32) -> Option<Metrics> {
        self.0.lock().get(&client)?.get(&round).cloned()
    }
}

impl Learner for Observer<'_> {
    fn answer(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let (update, factory) = (self.learner.answer(turn)?, &self.sites.factory);
        if let Ok((built, _)) = factory.built(turn.model.blueprint()) {
            let scores = Scorer::new(built).read(&Totals::of(update.clone()), TEST).finite();
            let mut all = self.observed.0.lock();
            let rounds = all.entry(self.client).or_default();
            // Only early stopping keeps another model than the last.
            rounds.retain(|_, _| factory.job.training.evaluation.early_stopping.is_some());
            rounds.insert(turn.task.round, scores.metrics);
        }
        Ok(update)
    }

    fn account(&mut self, turn: &Turn) -> Result<Option<Account>, Rejection> {
        self.learner.account(turn)
    }
}
