//! A site in a job that trains. Its log shows its own metrics and errors, whatever the guard lets out.

use std::path::Path;

use fedra_core::metrics::rounded;
use fedra_core::{
    Account, Blueprint, Cause, Forms, Learner, Objection, Purpose, Rejection, Result, Scores, Totals, Turn,
    Update, Values, error, metrics,
};
use fedra_job::Job;
use fedra_learn::{External, Participant, Trainee, Trainer, external_forms};
use fedra_store::{model_file, names};

use crate::offer::Offered;
use crate::work::{Contribution, SiteLearner, Work};
use crate::{Holding, Terms};

/// A site that trains external models with a user's own trainer.
pub struct OwnTrainer<T>(pub T);

impl<T: Trainer> Contribution for OwnTrainer<T> {
    fn accept<'a>(
        &'a mut self,
        &Terms { offered: Offered { job, .. }, policy, .. }: &Terms<'a>,
    ) -> Result<Work<'a>, Objection> {
        check_kind(job, true)?;
        policy.check_columns(&job.settings.data, None, str::to_owned).map_err(Objection::Policy)?;
        let mut holding = Holding { training_share: 1.0, ..Holding::default() };
        if job.plan.record_privacy().is_some() {
            holding.people = self.0.people().map_err(|cause| {
                Objection::Data(error!("this site's trainer cannot take the job: {cause}"))
            })?;
            policy.check_rows(holding.people)?;
        }
        let (forms, trainee) =
            (external_forms(&job.training, &job.plan), External { job, trainer: &mut self.0 });
        Ok(Work { holding, ..training_work(job, forms, Box::new(trainee)) })
    }
}

/// Declines a job with a built-in model at a site whose trainer `is_external`, and the reverse.
pub fn check_kind(job: &Job, is_external: bool) -> Result<(), Objection> {
    let objection = || match job.is_study() {
        true => Objection::Policy("it has a trainer of its own, and no table for a study".into()),
        false => {
            Objection::Policy(format!("it has no trainer for a model of kind {}", job.settings.model.kind))
        }
    };
    (job.is_external() == is_external).then_some(()).ok_or_else(objection)
}

pub fn training_work<'a>(job: &'a Job, forms: Forms, trainee: Box<dyn Trainee + 'a>) -> Work<'a> {
    let participant = Participant { training: &job.training, trainee };
    Work { forms, learner: Box::new(SiteTraining { job, participant }), holding: Holding::default() }
}

struct SiteTraining<'a> {
    job: &'a Job,
    participant: Participant<'a>,
}

impl Learner for SiteTraining<'_> {
    fn answer(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let answer = self.participant.answer(turn);
        match &answer {
            // The times of these lines would be those of a secret sample's rounds.
            Ok(_) if turn.plan.hides_participants() => {}
            Ok(update) => self.log(turn, update),
            Err(rejection) if rejection.cause == Cause::Failed => tracing::error!("{rejection}"),
            Err(_) => {}
        }
        answer
    }

    fn account(&mut self, turn: &Turn) -> Result<Option<Account>, Rejection> {
        self.participant.account(turn)
    }
}

impl SiteLearner for SiteTraining<'_> {
    fn admit(&self, blueprint: &Blueprint) -> Result<()> {
        self.participant.trainee.admit(blueprint)
    }

    fn check(&self) -> Result<()> {
        self.participant.trainee.check()
    }

    fn conclude(&mut self, folder: &Path, turn: &Turn) -> Result<Scores> {
        let file = model_file::read(&folder.join(names::MODEL))?;
        let mut model =
            self.participant.trainee.model_of(&file.description.unwrap_or_default(), &file.weights)?;
        drop(file.weights);
        if self.job.training.personal.is_on() {
            let own = self.participant.own_model(&Turn { model: &model, ..*turn });
            model =
                own.map_err(|why| error!("the final model is saved, but could not be made personal: {why}"))?;
            model_file::write(
                &folder.join(names::PERSONAL_MODEL),
                &model,
                model_file::Marks { lacks_personal: false, ..file.marks },
            )?;
        }
        let evaluation = self.participant.trainee.own_scores(&Turn { model: &model, ..*turn });
        if let Err(why) = &evaluation
            && turn.proceed().is_ok()
        {
            tracing::warn!("the final model was not scored here: {why}");
        }
        Ok(evaluation.unwrap_or_default())
    }
}

impl SiteTraining<'_> {
    fn log(&self, turn: &Turn, update: &Update) {
        let figures =
            update.lanes.iter().filter(|lane| matches!(lane.values, Values::Counts(_) | Values::Reals(_)));
        let (round, examples) = (turn.task.round, update.examples);
        let totals = Totals::of(Update { examples, lanes: figures.cloned().collect() });
        match turn.task.purpose {
            Purpose::Train if turn.plan.record_privacy().is_some() => tracing::info!("trained with noise"),
            Purpose::Train => {
                let loss = metrics::read(&totals).get("loss").map(|&loss| rounded(loss));
                tracing::info!(round, examples, loss, "trained");
            }
            Purpose::Evaluate => {
                let scores = self.participant.trainee.scores(turn.model, &totals);
                if let Some((metric, value)) = self.job.headline(&scores.metrics) {
                    tracing::info!(round, examples, metric, value = rounded(value), "scored here");
                }
            }
            _ => {}
        }
    }
}
