//! An app that embeds Fedra. It holds digits in memory, trains on them while it may, and predicts with the
//! federation's latest model.
//!
//! ```sh
//! cargo build --profile device --package fedra --example device --no-default-features --features models
//! FEDRA_INVITATION=fedra1-... device train HOME IMAGES LABELS
//! device predict HOME IMAGES
//! ```
//!
//! The files are MNIST's, unzipped. While it trains, type `unplug`, `plug`, `pause`, `resume` or `withdraw`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use fedra::{Condition, DeviceState, Examples, Fetch, Participation, Predictor, Site};

static IS_PLUGGED_IN: AtomicBool = AtomicBool::new(true);

/// A real app would ask its platform.
struct Phone;

impl DeviceState for Phone {
    fn holds(&self, condition: Condition) -> Option<bool> {
        match condition {
            Condition::Charging => Some(IS_PLUGGED_IN.load(Ordering::Relaxed)),
            Condition::Idle | Condition::Unmetered => Some(true),
            _ => None,
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(Into::into).collect();
    let invitation = std::env::var("FEDRA_INVITATION").ok();
    match &arguments[..] {
        [command, home, images, labels] if command == "train" => {
            let digits = Examples::images([1, 28, 28], after_header(images, 16)?, after_header(labels, 8)?)?;
            let mut site = Site::with_examples(home, digits).device_state(Phone).out(home.join("final"));
            if let Some(invitation) = invitation {
                site = site.invitation(invitation);
            }
            let home = home.clone();
            std::thread::spawn(move || obey_owner(&home));
            let run = site.join()?;
            println!("after {} rounds, on this device's held-out digits: {:?}", run.rounds, run.own_metrics);
        }
        [command, home, images] if command == "predict" => {
            let mut fetch = Fetch::new(home, home.join("latest"));
            if let Some(invitation) = invitation {
                fetch = fetch.invitation(invitation);
            }
            eprintln!("the model has had {} rounds", fetch.run()?.rounds);
            let digits = Examples::images([1, 28, 28], after_header(images, 16)?, Vec::new())?;
            for prediction in Predictor::open(home.join("latest"))?.predict(&digits)? {
                println!("{prediction:?}");
            }
        }
        _ => return Err("usage: device train HOME IMAGES LABELS, or device predict HOME IMAGES".into()),
    }
    Ok(())
}

/// Stands in for the app's settings screen, and for the charger.
fn obey_owner(home: &Path) {
    let choose = |choice: Participation| choice.save(home).unwrap_or_else(|error| eprintln!("{error}"));
    for line in std::io::stdin().lines().map_while(Result::ok) {
        match line.trim() {
            word @ ("plug" | "unplug") => IS_PLUGGED_IN.store(word == "plug", Ordering::Relaxed),
            "pause" => choose(Participation::Paused),
            "resume" => choose(Participation::Active),
            "withdraw" => choose(Participation::Withdrawn),
            _ => eprintln!("type unplug, plug, pause, resume or withdraw"),
        }
    }
}

fn after_header(path: &Path, header: usize) -> Result<Vec<u8>, String> {
    let mut bytes =
        std::fs::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    bytes.drain(..header.min(bytes.len()));
    Ok(bytes)
}
