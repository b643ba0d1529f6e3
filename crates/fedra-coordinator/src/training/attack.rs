//! Hostile clients, for trying out the aggregation rules.

use std::sync::Arc;

use fedra_core::{Call, ClientId, Flat, Model, Rejection, Update};
use fedra_job::Job;
use fedra_job::settings::AttackKind;
use fedra_learn::{Lesson, Trainee};
use parking_lot::RwLock;
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;

/// The same clients attack throughout a run.
pub struct Attack {
    kind: AttackKind,
    scale: f64,
    /// In ascending order.
    attackers: Vec<ClientId>,
    /// What colluding attackers all send in this round.
    agreed: RwLock<Vec<f32>>,
}

/// An attacker in a turn that trains. It evaluates honestly, so that the metrics show the harm.
pub struct Attacker<'a> {
    pub attack: Arc<Attack>,
    pub honest: Box<dyn Trainee + 'a>,
}

impl Attack {
    pub fn of(job: &Job, clients: usize) -> Option<Attack> {
        let attack = job.settings.simulation.attack.as_ref()?;
        let (count, mut stream) =
            ((attack.fraction * clients as f64).round() as usize, job.plan.seed.stream("attackers", "", 0));
        let mut attackers: Vec<_> =
            rand::seq::index::sample(&mut stream, clients, count).iter().map(|it| it as ClientId).collect();
        attackers.sort_unstable();
        Some(Attack { kind: attack.kind, scale: attack.scale, attackers, agreed: RwLock::default() })
    }

    pub fn flips_labels(&self) -> bool {
        self.kind == AttackKind::LabelFlip
    }

    pub fn includes(&self, client: ClientId) -> bool {
        self.attackers.binary_search(&client).is_ok()
    }

    /// "A Little Is Enough" (Baruch et al. 2019): from their own honest deltas, the cohort's attackers agree on one
    /// that is `scale` deviations below the mean in every value, where a rule takes it for an honest one.
    pub fn collude(&self, call: &Call, honest_delta: impl Fn(ClientId, &Model) -> Option<Flat> + Sync) {
        let Some(model) = call.model.as_ref().filter(|_| self.kind == AttackKind::LittleIsEnough) else {
            return;
        };
        let len = model.layout().narrow_len();
        let (mut count, mut moments) = (0.0, vec![[0f64; 2]; len]);
        let cohort: Vec<_> =
            call.inbox.cohort().iter().copied().filter(|&client| self.includes(client)).collect();
        for clients in cohort.chunks(16) {
            let honest = clients.par_iter().filter_map(|&client| honest_delta(client, model));
            for delta in honest.collect::<Vec<_>>() {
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
        *self.agreed.write() = moments.into_iter().map(shifted).collect();
    }
}

impl Trainee for Attacker<'_> {
    fn train(&mut self, lesson: &Lesson) -> Result<(Flat, Update), Rejection> {
        let (mut delta, update) = self.honest.train(lesson)?;
        let Attack { kind, scale, agreed, .. } = &*self.attack;
        match kind {
            AttackKind::SignFlip => delta.scale(-scale),
            AttackKind::LabelFlip => delta.scale(*scale),
            AttackKind::LittleIsEnough => delta.narrow.clone_from(&agreed.read()),
            AttackKind::Noise => {
                let mut stream = lesson.turn.stream("attack");
                let mut noise = || scale * stream.sample::<f64, _>(StandardNormal);
                delta.narrow.fill_with(|| noise() as f32);
                delta.wide.fill_with(noise);
            }
        }
        Ok((delta, update))
    }
}
