//! Sends Fedra's log to Python's `logging`, which a notebook shows too.

use std::io::Write;

use pyo3::prelude::*;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

/// A writer at one of `logging`'s levels.
#[derive(Clone, Copy)]
struct Logging(u8);

/// Not done on import, since the command has a log of its own.
pub fn start() {
    let log = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    let _ = log.with_writer(Logging(20)).log_internal_errors(false).try_init();
}

impl MakeWriter<'_> for Logging {
    type Writer = Logging;

    fn make_writer(&self) -> Logging {
        *self
    }

    fn make_writer_for(&self, event: &Metadata) -> Logging {
        match *event.level() {
            Level::ERROR => Logging(40),
            Level::WARN => Logging(30),
            _ => *self,
        }
    }
}

impl Write for Logging {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let logged = Python::attach(|py| {
            let logger = py.import("logging")?.call_method1("getLogger", ("fedra",))?;
            logger.call_method1("log", (self.0, "%s", String::from_utf8_lossy(line).trim())).map(drop)
        });
        logged.map(|()| line.len()).map_err(std::io::Error::other)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
