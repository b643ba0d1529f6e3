//! Runs the target that `FUZZ_TARGET` names. `fuzz/run` builds and starts it.

#![no_main]

use std::sync::LazyLock;

use fedra_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    TARGETS.iter().find(|target| target.name == name).expect("it names one of the targets")
});

libfuzzer_sys::fuzz_target!(
    init: for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(format!("corpus/seed-{number}"), seed).expect("there is a folder `corpus`");
    },
    |bytes: &[u8]| {
        (TARGET.parse)(bytes);
    }
);
