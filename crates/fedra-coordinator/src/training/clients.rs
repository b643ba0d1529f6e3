//! The simulated clients of a job that trains, attackers included.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fedra_core::{Call, ClientId, Error, Forms, Learner, Purpose, Result, Roster, Turn};
use fedra_job::Job;
use fedra_learn::{FedAvg, Lesson, Participant, Trainee, Training, external_forms};

use super::attack::{Attack, Attacker};
use crate::simulate::{Executor, Played, Population, WorkerPool};

/// `make` gets a client, and whether it is to train on wrong labels.
pub fn trainees<'a>(
    job: &'a Job,
    roster: Roster,
    forms: Forms,
    make: impl Fn(ClientId, bool) -> Box<dyn Trainee + 'a> + Copy + Sync + 'a,
) -> Population<'a> {
    let (Job { plan, training, .. }, attack) = (job, Attack::of(job, roster.members()).map(Arc::new));
    let (colluding, names) = (attack.clone(), roster.clone());
    let prepare = move |call: &Call, cancelled: &AtomicBool| {
        let Some(attack) = colluding.as_ref().filter(|_| call.task.purpose.trains()) else { return };
        attack.collude(call, |client, model| {
            let (name, task, state) = (&names.name(client), &call.task, &Default::default());
            let lesson = Lesson::new(training, Turn::new(plan, name, task, model, state, cancelled));
            // They train here without their state, so also without an algorithm that corrects by it.
            let variant = if lesson.variant.keeps_client_state() { &FedAvg } else { lesson.variant };
            make(client, false).train(&Lesson { variant, ..lesson }).ok().map(|(delta, _)| delta)
        });
    };
    let learner =
        move |client, purpose| participant(training, &attack, client, purpose, |flips| make(client, flips));
    Population { prepare: Box::new(prepare), ..Population::new(roster, forms, learner) }
}

/// Clients whose trainers run on an executor's workers. Those have done the personal part of `training`, so it has
/// none.
pub fn remote_trainees<'a>(
    job: &Job,
    training: &'a Training,
    clients: usize,
    executor: Box<dyn Executor>,
) -> Result<Population<'a>> {
    let workers = executor
        .start(&serde_json::json!([job.run, job.for_sites()?]).to_string())
        .map_err(Error::new)?
        .max(1);
    let attack = Attack::of(job, clients).map(Arc::new);
    let is_noised = job.plan.record_privacy().is_some();
    let replay = move |played: Played, purpose| match is_noised {
        true => Box::new(super::worker::Noised(played)) as Box<dyn Learner>,
        false => participant(training, &attack, played.client, purpose, |_| Box::new(played)),
    };
    let (forms, learner) =
        (external_forms(training, &job.plan), |_, _| unreachable!("the pool trains these clients"));
    let pool = Some(WorkerPool { executor, workers, replay: Box::new(replay) });
    Ok(Population { pool, ..Population::new(Roster::numbered(clients), forms, learner) })
}

fn participant<'a>(
    training: &'a Training,
    attack: &Option<Arc<Attack>>,
    client: ClientId,
    purpose: Purpose,
    make: impl FnOnce(bool) -> Box<dyn Trainee + 'a>,
) -> Box<dyn Learner + 'a> {
    let trainee = match attack.as_ref().filter(|attack| purpose.trains() && attack.includes(client)) {
        Some(attack) => Box::new(Attacker { attack: attack.clone(), honest: make(attack.flips_labels()) }),
        None => make(false),
    };
    Box::new(Participant { training, trainee })
}
