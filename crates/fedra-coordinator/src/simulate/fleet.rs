//! Simulated devices on the virtual clock: how fast each is, when it is there, and what of its work is lost.
//!
//! A device is a function of its index, so a million cost no memory. The clock counts whole milliseconds, which
//! the run's log holds exactly, so a resumed run goes on at the same time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fedra_core::{Availability, Call, ClientId, Round, Seed, Stream, Ticket};
use fedra_job::settings::Fleet;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

const DAY: u64 = 24 * 3600 * 1000;
/// What a survey or an evaluation takes, against training.
const LIGHT_WORK: f64 = 0.1;

/// One instruction to one device.
pub struct Errand {
    pub call: Arc<Call>,
    pub client: ClientId,
    pub bytes_down: u64,
    pub bytes_up: u64,
    /// Its data against an average device's, or zero if the instruction takes none.
    pub work: f64,
    /// Whether it is doomed for a reason that is not the fleet's.
    pub is_lost: bool,
}

/// The errands that are under way, by the time at which each ends.
pub struct Timeline {
    devices: Devices,
    /// Each with the time at which it began.
    pending: BTreeMap<(u64, Ticket, ClientId), (Errand, u64)>,
    round_began: u64,
    wasted_ms: u64,
    wasted_bytes: u64,
}

#[derive(Clone)]
struct Devices {
    fleet: Fleet,
    seed: Seed,
    key: u64,
}

impl Devices {
    fn traits(&self, client: ClientId) -> Stream {
        Stream::seed_from_u64(self.key ^ u64::from(client))
    }

    /// How much longer a device stays available, which is zero if it is not. Its daily window begins at any hour.
    fn time_left(&self, client: ClientId, now: u64) -> u64 {
        if self.fleet.availability >= 1.0 {
            return u64::MAX;
        }
        let into_window = (now + self.traits(client).random_range(0..DAY)) % DAY;
        ((self.fleet.availability * DAY as f64) as u64).saturating_sub(into_window)
    }

    fn duration(&self, errand: &Errand) -> u64 {
        let (fleet, mut traits) = (&self.fleet, self.traits(errand.client));
        let _window: u64 = traits.random_range(0..DAY);
        let mut slowness = |sigma: f64| (sigma * traits.sample::<f64, _>(StandardNormal)).exp();
        let effort = errand.work * if errand.call.task.purpose.trains() { 1.0 } else { LIGHT_WORK };
        let computing = fleet.train_time.0.as_secs_f64() * effort * slowness(fleet.compute_sigma);
        let megabits = |bytes: u64| bytes as f64 * 8e-6;
        let transfer =
            megabits(errand.bytes_down) / fleet.download_mbps + megabits(errand.bytes_up) / fleet.upload_mbps;
        let waiting = 2.0 * fleet.latency.0.as_secs_f64() * slowness(fleet.latency_sigma);
        ((computing + transfer * slowness(fleet.bandwidth_sigma) + waiting) * 1e3).ceil().min(1e15) as u64
    }
}

impl Timeline {
    pub fn new(fleet: &Fleet, seed: Seed) -> Timeline {
        let devices = Devices { fleet: fleet.clone(), seed, key: seed.stream("devices", "", 0).random() };
        Timeline { devices, pending: BTreeMap::new(), round_began: 0, wasted_ms: 0, wasted_bytes: 0 }
    }

    pub fn availability(&self) -> Availability {
        let devices = self.devices.clone();
        Box::new(move |client, now| devices.time_left(client, millis(now)) > 0)
    }

    pub fn begin(&mut self, mut errand: Errand, now: Duration) {
        let (now, task) = (millis(now), &errand.call.task);
        let purpose = format!("fate {} {} {:?}", task.purpose, task.attempt, errand.call.step());
        let mut fate = self.devices.seed.stream(&purpose, &errand.client.to_string(), task.round);
        let (needed, left) = (self.devices.duration(&errand), self.devices.time_left(errand.client, now));
        errand.is_lost |= fate.random_bool(self.devices.fleet.dropout);
        let lasts = if errand.is_lost { fate.random_range(0..=needed) } else { needed };
        errand.is_lost |= lasts > left;
        self.pending
            .insert((now + lasts.min(left), errand.call.inbox.ticket(), errand.client), (errand, now));
    }

    /// The errands that end next, by the `deadline`, and when the last of them does. It stops after `wanted` have
    /// come back, or once `awaited` has none left, since the coordinator may then act.
    pub fn advance(
        &mut self,
        awaited: Option<Ticket>,
        mut wanted: usize,
        deadline: Option<Duration>,
    ) -> Option<(Vec<Errand>, Duration)> {
        let counts = |ticket| awaited.is_none_or(|awaited| awaited == ticket);
        let mut left = self.pending.keys().filter(|(_, ticket, _)| counts(*ticket)).count();
        let (deadline, mut ended, mut time) = (deadline.map_or(u64::MAX, millis), Vec::new(), 0);
        while let Some(next) =
            self.pending.first_entry().filter(|next| next.key().0 <= deadline && wanted.min(left) > 0)
        {
            let ((ends, ticket, _), (errand, began)) = next.remove_entry();
            left -= usize::from(counts(ticket));
            wanted -= usize::from(counts(ticket) && !errand.is_lost);
            if errand.is_lost {
                self.waste(&errand, ends - began);
            }
            time = ends;
            ended.push(errand);
        }
        (!ended.is_empty()).then_some((ended, Duration::from_millis(time)))
    }

    /// Calls off the errands whose sums have closed.
    pub fn cancel_late(&mut self, now: Duration) {
        let late: Vec<_> =
            self.pending.extract_if(.., |_, (errand, _)| errand.call.inbox.is_closed()).collect();
        late.into_iter()
            .for_each(|(_, (errand, began))| self.waste(&errand, millis(now).saturating_sub(began)));
    }

    pub fn begin_round(&mut self, now: Duration) {
        self.round_began = millis(now);
    }

    pub fn close_round(&mut self, round: &mut Round, now: Duration) {
        let began = std::mem::replace(&mut self.round_began, millis(now));
        round.simulated_seconds = Some((self.round_began - began) as f64 / 1e3);
        round.wasted_seconds = Some(std::mem::take(&mut self.wasted_ms) as f64 / 1e3);
        round.wasted_bytes = Some(std::mem::take(&mut self.wasted_bytes));
    }

    fn waste(&mut self, errand: &Errand, ms: u64) {
        self.wasted_ms += ms;
        self.wasted_bytes += errand.bytes_down;
    }
}

/// The time at which these rounds had ended.
pub fn time_after(rounds: &[Round]) -> Duration {
    Duration::from_millis(
        rounds.iter().flat_map(|round| round.simulated_seconds).map(|it| (it * 1e3).round() as u64).sum(),
    )
}

fn millis(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000) as u64
}
