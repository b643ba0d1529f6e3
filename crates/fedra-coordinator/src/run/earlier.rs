//! A finished run that a new one extends with more rounds. It is only read.

use std::path::{Path, PathBuf};

use fedra_core::{Checkpoint, Error, Program, Result, Weights, error};
use fedra_job::settings::{Extends, Settings};
use fedra_job::{Job, Source};
use fedra_learn::Continuation;
use fedra_report::Summary;
use fedra_store::{files, names};

use super::folder::{BEGAN, CLIENT_STATES, OBSERVED, RunFolder, has_store, open_store};
use super::identity;
use super::store::Store;

pub struct Earlier {
    path: PathBuf,
    store: Store,
    last: Checkpoint,
    /// The new job's part of an identity, and the same with the keys that may change as they were.
    texts: [String; 2],
}

impl Earlier {
    /// The finished run in the folder `path` if there is one, and `job` as its extension.
    pub fn open(path: Option<PathBuf>, job: &Job) -> Result<(Option<Earlier>, Job)> {
        let Some(path) = path else {
            let error = job
                .error("extends", "is set, but no run to extend is given")
                .help("name its folder with --extend");
            return if job.settings.extends.is_some() { Err(error) } else { Ok((None, job.clone())) };
        };
        let unfinished = || {
            error!("{} is not a coordinator's finished run", path.display())
                .help("only such a run can be extended; resume an unfinished one")
        };
        let summary: Summary = files::read_json(&path.join(names::SUMMARY))
            .ok()
            .flatten()
            .filter(|_| has_store(&path))
            .ok_or_else(unfinished)?;
        let store = open_store(&path)?;
        let (last, then) = (
            store.checkpoint()?.ok_or_else(unfinished)?,
            Source::read(&path.join(names::JOB), Vec::new())?.parse::<Settings>()?,
        );
        let privacy = summary.privacy.as_ref();
        // Its guarantee has other exceptions, and people whom it trained on would now be held out.
        if privacy.is_some() && store.get::<i64>(BEGAN)?.is_none() {
            return Err(error!("{} is a private run of an earlier Fedra", path.display())
                .help("run the longer job from the start"));
        }
        let job = job.extending(Extends {
            run: store.get("run")?.unwrap_or_default(),
            rounds: last.progress.round,
            record: store.record()?.last().map(|line| fedra_privacy::Digest::of([line.as_bytes()])),
            epsilon: privacy.and_then(|it| it.epsilon),
            delta: privacy.map(|it| it.delta),
        })?;
        let text = |job: &Job| if job.plan.is_simulated { job.identity() } else { job.for_sites() };
        let texts = [text(&job)?, text(&job.with_settings(job.settings.rewound_to(&then))?)?];
        Ok((Some(Earlier { path, store, last, texts }), job))
    }

    /// Its last weights, which stand for the initial ones.
    pub fn weights(&self) -> Weights {
        self.last.model.to_weights()
    }

    /// Fails unless the new run, of this `identity`, differs from it only as an extension may.
    pub fn check(&self, identity: &str) -> Result<()> {
        let [then, now] = [
            self.store.get("job")?.unwrap_or_default(),
            identity.replacen(&self.texts[0], &self.texts[1], 1),
        ]
        .map(|text| identity::without_first_model(&text));
        if then == now {
            return Ok(());
        }
        Err(error!("{} is a run of another job: {}", self.path.display(), identity::difference(&then, &now))
            .help("an extension may change only the rounds, the learning rate, `config`, the checkpoints and when to stop"))
    }

    /// Gives a new run that has no checkpoint yet the rounds, the record and the clients' states so far.
    pub fn bequeath(&self, folder: &mut RunFolder) -> Result<()> {
        self.store.rounds()?.into_iter().try_for_each(|round| folder.log(round))?;
        self.store
            .get::<Vec<String>>("warnings")?
            .iter()
            .flatten()
            .for_each(|warning| folder.note_warning(warning));
        if let Ok(record) = std::fs::read(self.path.join(names::RECORD)) {
            let before = std::fs::read(self.path.join(names::EARLIER_RECORD)).unwrap_or_default();
            files::write(&folder.path.join(names::EARLIER_RECORD), [before, record].concat())?;
        }
        if let Some(observed) = self.store.get::<serde_json::Value>(OBSERVED)? {
            folder.store().put(OBSERVED, &observed)?;
        }
        let adopted: std::collections::BTreeMap<u32, u32> =
            self.store.get(CLIENT_STATES)?.unwrap_or_default();
        if !adopted.is_empty() {
            copy_states(
                &self.path.join(names::STATE).join(CLIENT_STATES),
                &folder.state_path().join(CLIENT_STATES),
            )?;
        }
        folder.store().put(CLIENT_STATES, &adopted)
    }

    /// The `program` from where this run ended. Only a private job repeats its setup, which opens its own account.
    pub fn go_on(self, mut program: Program, job: &Job) -> Program {
        program.setup.retain(|_| job.plan.privacy.is_some());
        program.setup.push(Box::new(Continuation(self.last)));
        program
    }
}

fn copy_states(from: &Path, to: &Path) -> Result<()> {
    let states = files::children(from).map_err(|error| {
        error.help(
            "an earlier Fedra deleted its clients' states at the end; run the longer job from the start",
        )
    })?;
    std::fs::create_dir_all(to).map_err(Error::cannot("create", to))?;
    states.iter().try_for_each(|state| {
        files::replace(&to.join(state.file_name().unwrap_or_default()), |draft| {
            std::fs::copy(state, draft).map(drop)
        })
    })
}
