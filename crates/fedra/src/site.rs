//! Taking part in a federation, and fetching its model.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fedra_core::Result;
use fedra_learn::Trainer;
use fedra_site::{DeviceState, Fetched, OwnTrainer, SiteRun};

#[cfg(feature = "models")]
use crate::builtin::{BuiltinData, admit};

/// One site or device of a federation, as `fedra join` runs it.
///
/// It logs through [`tracing`], and obeys the `policy.toml` and the [`Participation`](crate::Participation) in its home.
#[must_use]
pub struct Site<'a>(pub(crate) fedra_site::Site<'a>);

impl<'a> Site<'a> {
    /// A site that trains built-in models on the table or IDX folder at `data`.
    #[cfg(feature = "tables")]
    pub fn with_data(home: impl Into<PathBuf>, data: impl Into<PathBuf>) -> Site<'a> {
        Site(fedra_site::Site::new(home.into(), BuiltinData::at([(String::new(), data.into())])))
    }

    /// A site that trains built-in models on `examples`.
    #[cfg(feature = "models")]
    pub fn with_examples(home: impl Into<PathBuf>, examples: crate::Examples) -> Site<'a> {
        Site(fedra_site::Site::new(home.into(), BuiltinData::of(examples)))
    }

    /// A site that trains external models with `trainer`.
    pub fn with_trainer(home: impl Into<PathBuf>, trainer: impl Trainer + 'a) -> Site<'a> {
        Site(fedra_site::Site::new(home.into(), OwnTrainer(trainer)))
    }

    /// The invitation to enrol by. A home that is enrolled needs none.
    pub fn invitation(mut self, invitation: impl Into<String>) -> Self {
        self.0.invitation = Some(invitation.into());
        self
    }

    /// The folder for the final model; by default a new one under `runs/`.
    pub fn out(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.out = Some(folder.into());
        self
    }

    /// Setting this flag makes the site leave, with an [interruption](crate::Error::is_interruption).
    pub fn interrupt(mut self, flag: Arc<AtomicBool>) -> Self {
        self.0.interrupt = flag;
        self
    }

    /// How long to keep trying to reach the coordinator; by default a day.
    pub fn patience(mut self, patience: std::time::Duration) -> Self {
        self.0.patience = patience;
        self
    }

    /// Where to learn whether the device is idle, charging and unmetered, as far as the job or the policy
    /// requires that. By default the system is asked; macOS tells only of its power.
    pub fn device_state(mut self, state: impl DeviceState + 'a) -> Self {
        self.0.device = Box::new(state);
        self
    }

    /// Takes part in the job that is being served, and returns once the final model is here.
    pub fn join(self) -> Result<SiteRun> {
        self.0.join()
    }
}

/// Fetches the latest model of the job that is being served, as `fedra fetch` does.
///
/// It sends nothing of the device's data, and may run beside a [`Site`] with the same home.
#[must_use]
pub struct Fetch(pub(crate) fedra_site::Fetch);

impl Fetch {
    /// For the member whose home this is. The model goes into the folder `out`, in place of one fetched earlier.
    pub fn new(home: impl Into<PathBuf>, out: impl Into<PathBuf>) -> Fetch {
        #[cfg(not(feature = "models"))]
        let admit = |_: &_, _: &_| Ok(());
        Fetch(fedra_site::Fetch::new(home.into(), out.into(), admit))
    }

    /// The invitation to enrol by. A home that is enrolled needs none.
    pub fn invitation(mut self, invitation: impl Into<String>) -> Self {
        self.0.invitation = Some(invitation.into());
        self
    }

    /// Setting this flag ends the fetch, with an [interruption](crate::Error::is_interruption).
    pub fn interrupt(mut self, flag: Arc<AtomicBool>) -> Self {
        self.0.interrupt = flag;
        self
    }

    /// Only enrols by the invitation, unless the home is enrolled already. Returns the site's name.
    pub fn enrol(self) -> Result<String> {
        self.0.enrol()
    }

    /// Fetches the model, unless the folder has it already, and checks it against the run's signed record.
    pub fn run(self) -> Result<Fetched> {
        self.0.run()
    }
}
