//! Holds a device back while it is not eligible or its owner says no, and calls off its work when that begins.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use fedra_core::{Condition, Error};

use crate::link::pause;
use crate::participation::Participation;
use crate::stop::Stop;

const LOOK_WHILE_WORKING: Duration = Duration::from_millis(100);
/// Rarer, since a device that waits is likely on its battery.
const LOOK_WHILE_WAITING: Duration = Duration::from_secs(1);

/// The state of a device, as the app that embeds Fedra knows it. A closure will do.
pub trait DeviceState: Send + Sync {
    /// Whether `condition` holds now, or `None` if that is unknown, which counts as no.
    ///
    /// It is asked about ten times a second, from more than one thread, and must answer at once.
    fn holds(&self, condition: Condition) -> Option<bool>;
}

impl<F: Fn(Condition) -> Option<bool> + Send + Sync> DeviceState for F {
    fn holds(&self, condition: Condition) -> Option<bool> {
        self(condition)
    }
}

/// Why a device may not work now.
#[derive(Clone, Copy, PartialEq)]
enum Bar {
    Paused,
    Unmet(Condition),
    Unknown(Condition),
}

pub struct Gate<'a> {
    home: &'a Path,
    device: &'a dyn DeviceState,
    required: Vec<Condition>,
    interrupt: &'a AtomicBool,
    /// Set once the work in hand must stop, for whatever reason.
    pub closed: AtomicBool,
}

impl<'a> Gate<'a> {
    pub fn new(
        home: &'a Path,
        device: &'a dyn DeviceState,
        mut required: Vec<Condition>,
        interrupt: &'a AtomicBool,
    ) -> Gate<'a> {
        // Power is the cheapest to read, and spares a device on its battery the other two.
        required.sort_by_key(|&condition| (condition != Condition::Charging, condition));
        required.dedup();
        Gate { home, device, required, interrupt, closed: AtomicBool::new(false) }
    }

    /// Runs `work` while the device may, and anew each time that the gate has closed on it.
    pub fn admit<T>(&self, mut work: impl FnMut() -> Result<T, Stop>) -> Result<T, Stop> {
        loop {
            self.wait()?;
            self.closed.store(false, Ordering::Relaxed);
            let outcome = std::thread::scope(|scope| {
                let (_working, done) = mpsc::channel::<()>();
                scope.spawn(move || {
                    // Also if the app's `DeviceState` panics, so that the work ends and the panic gets out.
                    let _closed = SetOnDrop(&self.closed);
                    while done.recv_timeout(LOOK_WHILE_WORKING) == Err(RecvTimeoutError::Timeout)
                        && self.is_open()
                    {}
                });
                work()
            });
            if !matches!(&outcome, Err(Stop::Error(error)) if error.is_interruption()) {
                return outcome;
            }
        }
    }

    /// Looks now, and closes the gate if the device may no longer work.
    pub fn is_open(&self) -> bool {
        let is_barred = !matches!(self.bar(), Ok(None));
        !self.closed.fetch_or(is_barred, Ordering::Relaxed) && !is_barred
    }

    /// Returns once nothing bars the device. Each reason is logged once, however often they take turns.
    fn wait(&self) -> Result<(), Stop> {
        let mut told = Vec::new();
        while let Some(bar) = self.bar()? {
            if !told.contains(&bar) {
                bar.log();
                told.push(bar);
            }
            let _ = pause(LOOK_WHILE_WAITING, self.interrupt);
        }
        if !told.is_empty() {
            tracing::info!("taking part again");
        }
        Ok(())
    }

    fn bar(&self) -> Result<Option<Bar>, Stop> {
        if self.interrupt.load(Ordering::Relaxed) {
            return Err(Error::interrupted("stopped").help("the same command takes part again").into());
        }
        match Participation::read(self.home)? {
            Participation::Withdrawn => Err(Stop::Withdrawn),
            Participation::Paused => Ok(Some(Bar::Paused)),
            Participation::Active => {
                Ok(self.required.iter().find_map(|&condition| match self.device.holds(condition) {
                    Some(true) => None,
                    Some(false) => Some(Bar::Unmet(condition)),
                    None => Some(Bar::Unknown(condition)),
                }))
            }
        }
    }
}

impl Bar {
    fn log(self) {
        let word = |condition| match condition {
            Condition::Unmetered => "on an unmetered network".into(),
            other => format!("{other:?}").to_lowercase(),
        };
        match self {
            Bar::Paused => tracing::info!("paused by the owner"),
            Bar::Unmet(condition) => tracing::info!("waiting until this device is {}", word(condition)),
            Bar::Unknown(condition) => {
                tracing::warn!("not eligible: it is unknown whether this device is {}", word(condition))
            }
        }
    }
}

pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
