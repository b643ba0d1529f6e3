//! Hostile clients, for trying out the aggregation rules.

use fedra_core::client::{Learner, Turn};
use fedra_core::coordinator::Call;
use fedra_core::message::{ClientId, Rejection};
use fedra_core::model::{Flat, Model};
use fedra_core::update::Update;
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use super::population::Population;
use crate::job::Job;
use crate::job::settings::AttackKind;

/// The same clients attack throughout a run.
pub struct Attack {
    kind: AttackKind,
    scale: f64,
    /// In ascending order.
    attackers: Vec<ClientId>,
    /// What colluding attackers all send in this round.
    agreed: Vec<f32>,
}

/// An attacker's learner. It evaluates honestly, so that the metrics show the harm.
pub struct Attacker<'a> {
    attack: &'a Attack,
    honest: &'a mut dyn Learner,
}

impl Attack {
    pub fn of(job: &Job, clients: usize) -> Option<Attack> {
        let attack = job.settings.simulation.attack.as_ref()?;
        let (count, mut stream) =
            ((attack.fraction * clients as f64).round() as usize, job.plan.seed.stream("attackers", "", 0));
        let mut attackers: Vec<_> =
            rand::seq::index::sample(&mut stream, clients, count).iter().map(|it| it as ClientId).collect();
        attackers.sort_unstable();
        Some(Attack { kind: attack.kind, scale: attack.scale, attackers, agreed: Vec::new() })
    }

    pub fn flips_labels(&self, client: ClientId) -> bool {
        self.kind == AttackKind::LabelFlip && self.includes(client)
    }

    pub fn includes(&self, client: ClientId) -> bool {
        self.attackers.binary_search(&client).is_ok()
    }

    pub fn corrupt<'a>(&'a self, honest: &'a mut dyn Learner) -> Attacker<'a> {
        Attacker { attack: self, honest }
    }

    /// "A Little Is Enough" (Baruch et al. 2019): from their own honest deltas, the cohort's attackers agree on one
    /// that is `scale` deviations below the mean in every value, where a rule takes it for an honest one.
    pub fn collude(
        &mut self,
        call: &Call,
        population: &dyn Population,
        turn: (&Job, &std::sync::atomic::AtomicBool),
    ) {
        let Some(model) = call.model.as_ref().filter(|_| self.kind == AttackKind::LittleIsEnough) else {
            return;
        };
        let (len, (job, cancelled)) = (model.layout().narrow_len(), turn);
        let (mut count, mut moments) = (0.0, vec![[0f64; 2]; len]);
        let cohort: Vec<_> =
            call.inbox.cohort().iter().copied().filter(|&client| self.includes(client)).collect();
        for clients in cohort.chunks(16) {
            let honest = clients.par_iter().filter_map(|&client| {
                let (name, state) = (population.roster().name(client), &Default::default());
                population
                    .learner(client)
                    .train(model, &Turn::new(&job.plan, &name, &call.task, state, cancelled))
                    .ok()
            });
            for (delta, _) in honest.collect::<Vec<_>>() {
                count += 1.0;
                for ([sum, squares], value) in moments.iter_mut().zip(delta.narrow.into_iter().map(f64::from))
                {
                    (*sum, *squares) = (*sum + value, *squares + value * value);
                }
            }
        }
        let shifted = |[sum, squares]: [f64; 2]| {
            let variance = (squares - sum * sum / count).max(0.0) / f64::max(count - 1.0, 1.0);
            (sum / count - self.scale * variance.sqrt()) as f32
        };
        self.agreed = moments.into_iter().map(shifted).collect();
    }
}

impl Learner for Attacker<'_> {
    fn survey(&mut self, brief: &str, turn: &Turn) -> Result<Update, Rejection> {
        self.honest.survey(brief, turn)
    }

    fn train(&mut self, model: &Model, turn: &Turn) -> Result<(Flat, Update), Rejection> {
        let (mut delta, update) = self.honest.train(model, turn)?;
        let Attack { kind, scale, agreed, .. } = self.attack;
        match kind {
            AttackKind::SignFlip => delta.scale(-scale),
            AttackKind::LabelFlip => delta.scale(*scale),
            AttackKind::LittleIsEnough => delta.narrow.clone_from(agreed),
            AttackKind::Noise => {
                let mut stream = turn.stream("attack");
                let mut noise = || scale * stream.sample::<f64, _>(StandardNormal);
                delta.narrow.fill_with(|| noise() as f32);
                delta.wide.fill_with(noise);
            }
        }
        Ok((delta, update))
    }

    fn evaluate(&mut self, model: &Model, turn: &Turn) -> Result<Update, Rejection> {
        self.honest.evaluate(model, turn)
    }

    fn is_replay(&self) -> bool {
        self.honest.is_replay()
    }
}
