//! The time for which the coordinator has been awake. Sites cannot answer one that is frozen, so deadlines go by this.

use std::time::{Duration, Instant};

pub struct Stopwatch {
    elapsed: Duration,
    last_read: Instant,
}

impl Stopwatch {
    pub fn start() -> Stopwatch {
        Stopwatch { elapsed: Duration::ZERO, last_read: Instant::now() }
    }

    /// Counts the time since the last reading, up to the `longest` that lies between two while it is awake.
    pub fn read(&mut self, longest: Duration) -> Duration {
        let before = std::mem::replace(&mut self.last_read, Instant::now());
        self.elapsed += (self.last_read - before).min(longest);
        self.elapsed
    }
}
