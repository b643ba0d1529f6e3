//! What one peer may cost the coordinator.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fedra_privacy::PublicKey;
use parking_lot::Mutex;

/// How long a connection may last without showing a member's certificate.
pub const STRANGER_LIFETIME: Duration = Duration::from_secs(10);
/// How long a connection may wait for its next request's header.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a body may stall, in either direction.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Connections that wait to be accepted. The standard library allows for only 128.
pub const BACKLOG: i32 = 4096;
pub const MAX_BUFFER_BYTES: usize = 64 << 10;
/// The most bytes in an enrolment or a farewell.
pub const MAX_SMALL_BODY: usize = 4 << 10;
/// A reply larger than this waits in a file.
pub const SPOOL_ABOVE: usize = 256 << 10;
/// Replies that wait in memory at once. Any more wait in files, however small.
pub const REPLIES_IN_MEMORY: usize = 256;
/// Updates in memory at once. One above [`FOLD_ALONE_ABOVE`] takes all the places.
pub const FOLDS: usize = 2;
pub const FOLD_ALONE_ABOVE: u64 = 256 << 20;
/// The record's lines are sent in portions of about this size.
pub const RECORD_PORTION: usize = 1 << 20;

const MINUTE: Duration = Duration::from_secs(60);

pub struct Limits {
    /// Connections that have not shown a member's certificate, by address.
    pub strangers: Arc<Places<IpAddr>>,
    pub members: Arc<Places<PublicKey>>,
    pub enrolments: Rate<IpAddr>,
    pub failed_enrolments: Rate<IpAddr>,
    pub requests: Rate<PublicKey>,
    refusals: AtomicU64,
    logged_refusals: Rate<IpAddr>,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            // A fleet behind one load balancer comes back from a restart all at once.
            strangers: Places::new(512, 4096),
            members: Places::new(8, 50_000),
            enrolments: Rate::new(30_000, MINUTE),
            failed_enrolments: Rate::new(20, MINUTE),
            requests: Rate::new(5000, Duration::from_secs(1)),
            refusals: AtomicU64::new(0),
            logged_refusals: Rate::new(20, MINUTE),
        }
    }
}

impl Limits {
    /// Counts a refusal, and logs it unless this address is flooding the log.
    pub fn refuse(&self, address: IpAddr, site: Option<&str>, reason: &str) {
        self.refusals.fetch_add(1, Ordering::Relaxed);
        if self.logged_refusals.admit(network(address)) {
            tracing::warn!(%address, site, reason, "refused");
        }
    }

    pub fn refusals(&self) -> u64 {
        self.refusals.load(Ordering::Relaxed)
    }
}

/// The address that limits count by. One IPv6 host commands a whole /64.
pub fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & !u128::from(u64::MAX)).into(),
        v4 => v4,
    }
}

/// A limit on things held at once, for each key and in all.
pub struct Places<K> {
    each: usize,
    total: usize,
    held: Mutex<(usize, HashMap<K, usize>)>,
}

/// Frees its place when dropped.
pub struct Place<K: Hash + Eq>(Arc<Places<K>>, K);

impl<K: Hash + Eq + Copy> Places<K> {
    fn new(each: usize, total: usize) -> Arc<Places<K>> {
        Arc::new(Places { each, total, held: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, key: K) -> Option<Place<K>> {
        let (total, by_key) = &mut *self.held.lock();
        if *total >= self.total || by_key.get(&key).is_some_and(|&held| held >= self.each) {
            return None;
        }
        *total += 1;
        *by_key.entry(key).or_default() += 1;
        Some(Place(self.clone(), key))
    }

    pub fn held(&self) -> usize {
        self.held.lock().0
    }
}

impl<K: Hash + Eq> Drop for Place<K> {
    fn drop(&mut self) {
        let (total, by_key) = &mut *self.0.held.lock();
        *total -= 1;
        match by_key.get_mut(&self.1) {
            Some(held @ 2..) => *held -= 1,
            _ => _ = by_key.remove(&self.1),
        }
    }
}

/// A limit on events for each key in a window of time.
pub struct Rate<K> {
    most: u32,
    window: Duration,
    counts: Mutex<(Instant, HashMap<K, u32>)>,
}

impl<K: Hash + Eq> Rate<K> {
    fn new(most: u32, window: Duration) -> Rate<K> {
        Rate { most, window, counts: Mutex::new((Instant::now(), HashMap::new())) }
    }

    /// Counts an event, and says whether it is within the limit.
    pub fn admit(&self, key: K) -> bool {
        self.count(key, 1) <= self.most
    }

    pub fn is_spent(&self, key: K) -> bool {
        self.count(key, 0) >= self.most
    }

    fn count(&self, key: K, more: u32) -> u32 {
        let (began, counts) = &mut *self.counts.lock();
        if began.elapsed() >= self.window {
            (*began, *counts) = (Instant::now(), HashMap::new());
        }
        let count = counts.entry(key).or_default();
        *count = count.saturating_add(more);
        *count
    }
}
