//! The object that an app holds.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fedra::{Condition, Error, Fetch, Participation, Site};
use fedra_models::{Predictor, Supply, Wishes};
use fedra_site::SiteHome;
use fedra_store::{files, model_file, names};
use parking_lot::Mutex;

use crate::error::{FedraError, guarded};
use crate::events::{Forward, Listener};
use crate::trainer::{AppTrainer, Tensor, Trainer, to_app};

/// How soon the end of the time, or a cancellation, is passed on.
const TICK: Duration = Duration::from_millis(20);
/// How long a device that withdraws tries to say so.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(900);
/// In the home, the folders of the last finished run and of the last fetch.
const FINISHED: &str = "finished";
const LATEST: &str = "latest";

#[derive(uniffi::Enum)]
pub enum Examples {
    /// Each cell is written as in a CSV file.
    Table { columns: Vec<String>, rows: Vec<Vec<String>> },
    /// Image after image. Only to predict, `labels` may be empty.
    Images { channels: u32, height: u32, width: u32, pixels: Vec<u8>, labels: Vec<u8> },
}

impl Examples {
    fn read(self) -> Result<fedra::Examples, Error> {
        match self {
            Examples::Table { columns, rows } => Ok(fedra::Examples::table(columns, rows)),
            Examples::Images { channels, height, width, pixels, labels } => {
                fedra::Examples::images([channels, height, width].map(|side| side as usize), pixels, labels)
            }
        }
    }
}

#[derive(Clone, Copy, uniffi::Record)]
pub struct Conditions {
    pub idle: bool,
    pub charging: bool,
    pub unmetered: bool,
}

/// Why a call to train has ended.
#[derive(uniffi::Enum)]
pub enum Outcome {
    /// The run is over, and the device has its model. The metrics are on this device's held-out examples.
    Finished {
        rounds: u32,
        metrics: HashMap<String, f64>,
    },
    /// The next call goes on with the same run.
    OutOfTime,
    Cancelled,
    Paused,
    Withdrawn,
}

#[derive(uniffi::Record)]
pub struct Fetched {
    pub rounds: u32,
    pub finished: bool,
}

#[derive(uniffi::Record)]
pub struct Prediction {
    /// The class, or the rest of a line of text. A regression has none.
    pub label: Option<String>,
    /// The probability of the positive class or, among many, of this one; or the number that a regression predicts.
    pub value: f64,
}

/// A site whose key, choices and model are in the folder `home`.
#[derive(uniffi::Object)]
pub struct Device {
    home: PathBuf,
    log: tracing::Dispatch,
    conditions: Mutex<Option<Conditions>>,
    cancelled: Arc<AtomicBool>,
    /// Held while it trains.
    turn: Mutex<()>,
}

#[uniffi::export]
impl Device {
    #[uniffi::constructor]
    pub fn new(home: String, listener: Option<Arc<dyn Listener>>) -> Device {
        let (conditions, cancelled, turn) = Default::default();
        Device {
            home: home.into(),
            log: tracing::Dispatch::new(Forward(listener)),
            conditions,
            cancelled,
            turn,
        }
    }

    /// Joins the federation, unless it has already, and returns its name there.
    pub fn enrol(&self, invitation: String) -> Result<String, FedraError> {
        self.call(|| self.fetcher().invitation(invitation).enrol())
    }

    /// Call it whenever they change. Until the first call, none of them holds.
    pub fn set_conditions(&self, conditions: Conditions) {
        *self.conditions.lock() = Some(conditions);
    }

    /// Trains the job's built-in model on `examples`, for at most `limit`.
    pub fn train(&self, examples: Examples, limit: Duration) -> Result<Outcome, FedraError> {
        self.call(|| self.take_part(|| Ok(Site::with_examples(&self.home, examples.read()?)), limit))
    }

    /// Trains an external model with the app's own code, for at most `limit`.
    pub fn train_with(&self, trainer: Arc<dyn Trainer>, limit: Duration) -> Result<Outcome, FedraError> {
        self.call(|| self.take_part(|| Ok(Site::with_trainer(&self.home, AppTrainer(trainer))), limit))
    }

    /// From any thread, ends the work under way within a second, and all later work at once. A new `Device` goes on.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    /// Stops taking part until `resume`, also after a restart.
    pub fn pause(&self) -> Result<(), FedraError> {
        self.call(|| Participation::Paused.save(&self.home))
    }

    /// The same, and tells the coordinator not to wait, if that can be reached within a second.
    pub fn withdraw(&self) -> Result<(), FedraError> {
        self.call(|| {
            Participation::Withdrawn.save(&self.home)?;
            // A call under way may still be waiting for its conditions, and would then tell nobody.
            if self.check_enrolled().is_ok() {
                self.take_leave()
                    .unwrap_or_else(|error| tracing::warn!("the coordinator was not told: {error}"));
            }
            Ok(())
        })
    }

    pub fn resume(&self) -> Result<(), FedraError> {
        self.call(|| Participation::Active.save(&self.home))
    }

    /// Gets the latest model of the run that is being served, without training.
    pub fn fetch(&self) -> Result<Fetched, FedraError> {
        self.call(|| {
            self.check_enrolled()?;
            let fetched = self.fetcher().run()?;
            self.adopt(&self.home.join(LATEST))
                .map(|()| Fetched { rounds: fetched.rounds, finished: fetched.finished })
        })
    }

    /// By the built-in model that was last fetched or finished.
    pub fn predict(&self, examples: Examples) -> Result<Vec<Prediction>, FedraError> {
        self.call(|| {
            let wishes = Wishes { interrupt: Some(&self.cancelled), ..Wishes::default() };
            let predictions =
                Predictor::open(self.model()?)?.predict_with(Supply::Memory(&examples.read()?), wishes)?;
            predictions.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            let each = predictions.rows.into_iter().map(|prediction| match prediction {
                fedra::Prediction::Class(label, value) => Ok(Prediction { label: Some(label), value }),
                fedra::Prediction::Value(value) => Ok(Prediction { label: None, value }),
                _ => Err(Error::new("the bindings lack this kind of prediction")),
            });
            each.collect()
        })
    }

    /// The tensors of the model that was last fetched or finished.
    pub fn weights(&self) -> Result<HashMap<String, Tensor>, FedraError> {
        self.call(|| Ok(to_app(&model_file::read(&self.model()?)?.weights)))
    }
}

impl Device {
    fn call<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, FedraError> {
        guarded(|| tracing::dispatcher::with_default(&self.log, work))
    }

    fn fetcher(&self) -> Fetch {
        Fetch::new(&self.home, self.home.join(LATEST)).interrupt(self.cancelled.clone())
    }

    fn check_enrolled(&self) -> Result<(), Error> {
        let error = || Error::new("this device is not enrolled").help("call `enrol` with an invitation");
        SiteHome::is_at(&self.home).then_some(()).ok_or_else(error)
    }

    fn take_leave(&self) -> Result<(), Error> {
        let mut fetch = fedra_site::Fetch::new(self.home.clone(), PathBuf::new(), |_, _| Ok(()));
        fetch.patience = Duration::ZERO;
        let give_up = fetch.interrupt.clone();
        std::thread::spawn(move || {
            std::thread::sleep(LEAVE_TIMEOUT);
            give_up.store(true, Ordering::Relaxed);
        });
        fetch.take_leave()
    }

    fn model(&self) -> Result<PathBuf, Error> {
        Some(self.home.join(names::MODEL))
            .filter(|path| path.exists())
            .ok_or_else(|| Error::new("this device has no model yet").help("fetch one"))
    }

    /// Makes the model in `folder` the one to predict with.
    fn adopt(&self, folder: &Path) -> Result<(), Error> {
        files::replace(&self.home.join(names::MODEL), |draft| {
            std::fs::copy(model_file::to_use(folder), draft).map(drop)
        })
    }

    /// Why it should not work now, if it should not.
    fn reason_to_stop(&self) -> Option<Outcome> {
        match Participation::read(&self.home) {
            _ if self.cancelled.load(Ordering::Relaxed) => Some(Outcome::Cancelled),
            Ok(Participation::Paused) => Some(Outcome::Paused),
            Ok(Participation::Withdrawn) => Some(Outcome::Withdrawn),
            _ => None,
        }
    }

    fn take_part<'a>(
        &'a self,
        site: impl FnOnce() -> Result<Site<'a>, Error>,
        limit: Duration,
    ) -> Result<Outcome, Error> {
        let _turn = self.turn.try_lock().ok_or_else(|| Error::new("this device is training already"))?;
        if let Some(outcome) = self.reason_to_stop() {
            return Ok(outcome);
        }
        let site = site()?;
        self.check_enrolled()?;
        let (stop, began, out) = (Arc::new(AtomicBool::new(false)), Instant::now(), self.home.join(FINISHED));
        let _ = std::fs::remove_dir_all(&out);
        let holds = |condition| {
            let Conditions { idle, charging, unmetered } = (*self.conditions.lock())?;
            let known =
                [(Condition::Idle, idle), (Condition::Charging, charging), (Condition::Unmetered, unmetered)];
            known.into_iter().find_map(|(known, holds)| (known == condition).then_some(holds))
        };
        let joined = std::thread::scope(|scope| {
            let ((_working, done), stop) = (mpsc::channel::<()>(), &stop);
            scope.spawn(move || {
                // A site that is withdrawn stops by itself, once it has told the coordinator.
                let goes_on = || {
                    began.elapsed() < limit
                        && matches!(self.reason_to_stop(), None | Some(Outcome::Withdrawn))
                };
                while done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) && goes_on() {}
                stop.store(true, Ordering::Relaxed);
            });
            site.device_state(holds).interrupt(stop.clone()).out(&out).join()
        });
        match joined {
            Ok(run) => self.adopt(&out).map(|()| Outcome::Finished {
                rounds: run.rounds,
                metrics: run.own_metrics.into_iter().collect(),
            }),
            Err(error) if error.is_interruption() => Ok(self.reason_to_stop().unwrap_or(Outcome::OutOfTime)),
            Err(error) => Err(error),
        }
    }
}
