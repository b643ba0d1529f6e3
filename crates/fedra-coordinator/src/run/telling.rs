//! What a run hands its user after each round: a checkpoint to keep, and a call to the user's own code.

use fedra_core::{Checkpoint, Error, Model, Result, Round};
use fedra_job::Job;
use fedra_store::{files, model_file, names};

use super::RunFolder;

/// The fact with the round whose call failed.
const UNTOLD: &str = "untold";

/// Gets each round, with the model after it.
pub type OnRound<'a> = Box<dyn FnMut(&Round, &Model) -> Response + Send + 'a>;

#[derive(Clone, Copy, PartialEq)]
pub enum Response {
    GoOn,
    Stop,
    /// The run is interrupted, and makes the same call when it resumes.
    Failed,
}

impl RunFolder {
    /// Returns whether the run goes on.
    pub fn tell(&self, job: &Job, round: &Round, model: &Model, on_round: &mut OnRound) -> Result<bool> {
        self.keep_checkpoint(job, round.round, model)?;
        let response = on_round(round, model);
        if response == Response::Failed {
            self.store().put(UNTOLD, &round.round)?;
            return Err(Error::interrupted("interrupted"));
        }
        Ok(response == Response::GoOn)
    }

    /// Makes up for what an earlier start left undone after its `last` commit. Returns whether the run goes on.
    pub fn retell(&self, job: &Job, last: Option<&Checkpoint>, on_round: &mut OnRound) -> Result<bool> {
        let Some(Checkpoint { model, progress, .. }) = last else { return Ok(true) };
        if self.store().get(UNTOLD)? != Some(progress.round) || progress.round == 0 {
            return self.keep_checkpoint(job, progress.round, model).map(|()| true);
        }
        let goes_on = self.tell(job, &self.rounds()?.pop().unwrap_or_default(), model, on_round)?;
        self.store().put(UNTOLD, &0).map(|()| goes_on)
    }

    fn keep_checkpoint(&self, job: &Job, round: u32, model: &Model) -> Result<()> {
        let is_due = |every| (1..=job.plan.rounds).contains(&round) && round.is_multiple_of(every);
        let Some(rule) = job.settings.checkpoints.as_ref().filter(|rule| is_due(rule.every)) else {
            return Ok(());
        };
        let folder = self.path.join(names::CHECKPOINTS);
        std::fs::create_dir_all(&folder).map_err(Error::cannot("create", &folder))?;
        let path = |round: u32| folder.join(format!("round-{round}.safetensors"));
        let lacks_personal = !job.training.personal.tensors.is_empty();
        model_file::write(
            &path(round),
            model,
            model_file::Marks { lacks_personal, untrained: fedra_models::untrained_inputs(job, model) },
        )?;
        let Some(keep) = rule.keep else { return Ok(()) };
        let rounds = files::children(&folder)?.into_iter().filter_map(|file| {
            file.file_name()?
                .to_str()?
                .strip_prefix("round-")?
                .strip_suffix(".safetensors")?
                .parse::<u32>()
                .ok()
        });
        let mut rounds = Vec::from_iter(rounds.filter(|&earlier| earlier <= round));
        rounds.sort_unstable();
        rounds.into_iter().rev().skip(keep as usize).for_each(|old| _ = std::fs::remove_file(path(old)));
        Ok(())
    }
}
