//! Where the replies to one ticket arrive. Drivers deliver from any thread, so bulk data never
//! passes through the coordinator.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};

use crate::message::{Answer, ClientId, Rejection, Reply, Ticket};
use crate::model::Flat;
use crate::pipeline::{Kept, Pipeline, Received};
use crate::sum::{Checked, RingSums, Shapes, Sum};
use crate::update::{Totals, Update, Values};
use crate::wire;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Its ticket is not, or no longer, open.
    #[error("the reply came too late")]
    Late,
    #[error("this client was not asked")]
    NotAsked,
    #[error("this client has answered already")]
    Repeated,
    /// The client declined, or its update failed the checks.
    #[error(transparent)]
    Rejected(#[from] Rejection),
}

/// Takes at most one answer from each client of a cohort, until it is closed.
pub struct Inbox {
    ticket: Ticket,
    /// In ascending order.
    cohort: Vec<ClientId>,
    answered: Vec<AtomicBool>,
    accepted: AtomicUsize,
    /// The places that are left for updates. One is taken before an update is folded.
    room: AtomicUsize,
    goal: usize,
    closed: AtomicBool,
    shapes: Shapes,
    pipeline: Arc<Pipeline>,
    /// The vectors of updates that are folded already, for the next to be read into.
    spare_buffers: Mutex<Vec<Vec<f32>>>,
    /// Deliveries hold this for reading from claim to fold, so closing never splits an update.
    open: RwLock<Option<Pile>>,
}

struct Pile {
    sum: Sum,
    steps: Mutex<Vec<i64>>,
    excused: Mutex<Vec<ClientId>>,
    reports: Mutex<Vec<Report>>,
    rejections: Mutex<Vec<(ClientId, Rejection)>>,
}

#[derive(Debug)]
pub struct Report {
    pub client: ClientId,
    pub examples: u64,
    pub kept: Kept,
}

/// What a closed inbox held. The lists are in the order of the roster.
#[derive(Debug, Default)]
pub struct Collected {
    pub totals: Totals,
    /// The sum of the masked lanes.
    pub(crate) rings: RingSums,
    /// A private sum, which is yet to get its noise.
    pub(crate) steps: Vec<i64>,
    /// The updates in it.
    pub reports: Vec<Report>,
    /// The answers that are not in it.
    pub rejections: Vec<(ClientId, Rejection)>,
    pub silent: Vec<ClientId>,
    /// Whether the sum was given up, which happens only to a question that [allows it](crate::Question::may_skip).
    pub is_skipped: bool,
}

impl Collected {
    fn sorted(mut self) -> Collected {
        self.reports.sort_by_key(|report| report.client);
        self.rejections.sort_by_key(|(client, _)| *client);
        self.silent.sort_unstable();
        self
    }

    /// The deltas that were kept apart, with their examples. One made from no examples has no say.
    pub fn take_deltas(&mut self) -> impl Iterator<Item = (Flat, u64)> {
        let reports = self.reports.iter_mut().filter(|report| report.examples > 0);
        reports.filter_map(|report| Some((report.kept.delta.take()?, report.examples)))
    }
}

impl Inbox {
    /// Opens an inbox for updates that go through `pipeline`.
    pub fn new(ticket: Ticket, mut cohort: Vec<ClientId>, pipeline: Arc<Pipeline>) -> Inbox {
        cohort.sort_unstable();
        let (steps, excused, reports, rejections) = Default::default();
        Inbox {
            ticket,
            answered: cohort.iter().map(|_| AtomicBool::new(false)).collect(),
            cohort,
            accepted: AtomicUsize::new(0),
            room: AtomicUsize::new(usize::MAX),
            goal: usize::MAX,
            closed: AtomicBool::new(false),
            shapes: pipeline.sent(),
            spare_buffers: Mutex::default(),
            open: RwLock::new(Some(Pile { sum: pipeline.new_sum(), steps, excused, reports, rejections })),
            pipeline,
        }
    }

    /// Takes no more than `goal` updates.
    pub fn with_goal(self, goal: usize) -> Inbox {
        Inbox { room: goal.into(), goal, ..self }
    }

    pub fn lacking(&self) -> usize {
        self.goal - self.accepted()
    }

    /// Stops waiting for `client`, who counts as silent.
    pub fn excuse(&self, client: ClientId) {
        if let (Some(pile), Ok(seat)) = (&*self.open.read(), self.cohort.binary_search(&client))
            && !self.answered[seat].swap(true, Ordering::AcqRel)
        {
            pile.excused.lock().push(client);
        }
    }

    /// Takes out the reports and rejections so far, and stays open. Only for updates that are kept apart.
    pub(crate) fn drain(&self) -> Collected {
        let Some(pile) = &*self.open.read() else { return Collected::default() };
        let mut got = Collected::default();
        got.reports.append(&mut pile.reports.lock());
        got.rejections.append(&mut pile.rejections.lock());
        got.silent.append(&mut pile.excused.lock());
        got.sorted()
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    pub fn shapes(&self) -> &Shapes {
        &self.shapes
    }

    /// The clients that were asked, in ascending order.
    pub fn cohort(&self) -> &[ClientId] {
        &self.cohort
    }

    pub fn asked(&self, client: ClientId) -> bool {
        self.cohort.binary_search(&client).is_ok()
    }

    /// Whether `client` was asked and has not answered.
    pub fn awaits(&self, client: ClientId) -> bool {
        self.cohort.binary_search(&client).is_ok_and(|seat| !self.answered[seat].load(Ordering::Acquire))
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    pub fn accepted(&self) -> usize {
        self.accepted.load(Ordering::Acquire)
    }

    /// Checks a reply and folds it into the sum.
    pub fn deliver(&self, client: ClientId, reply: Reply) -> Result<(), Refusal> {
        self.take(client, reply).map(drop)
    }

    /// Delivers a reply from its bytes, which must all have arrived. A malformed one is a rejection, if
    /// the `ticket` that it was sent for is this inbox's.
    pub fn deliver_bytes(
        &self,
        client: ClientId,
        ticket: Ticket,
        bytes: &mut impl Read,
    ) -> Result<(), Refusal> {
        let spare = self.spare_buffers.lock().pop().unwrap_or_default();
        let reply =
            Reply::read_reusing(bytes, wire::Allowance::of(&self.shapes), spare).unwrap_or_else(|error| {
                Reply { ticket, answer: Answer::Declined(Rejection::invalid(error.to_string())) }
            });
        for (lane, _) in self.take(client, reply)?.lanes {
            if let (Values::Floats(buffer), true) = (lane.values, self.takes_partial_sums()) {
                self.spare_buffers.lock().push(buffer);
            }
        }
        Ok(())
    }

    fn take(&self, client: ClientId, reply: Reply) -> Result<Checked, Refusal> {
        self.take_by(client, reply, |update, pile| self.fold(client, update, pile))
    }

    fn take_by(
        &self,
        client: ClientId,
        reply: Reply,
        fold: impl FnOnce(Update, &Pile) -> Result<Checked, Rejection>,
    ) -> Result<Checked, Refusal> {
        let open = self.open.read();
        let pile = open.as_ref().filter(|_| reply.ticket == self.ticket).ok_or(Refusal::Late)?;
        let seat = self.cohort.binary_search(&client).map_err(|_| Refusal::NotAsked)?;
        if self.answered[seat].swap(true, Ordering::AcqRel) {
            return Err(Refusal::Repeated);
        }
        let outcome = match reply.answer {
            Answer::Update(update) => {
                if self
                    .room
                    .fetch_update(Ordering::AcqRel, Ordering::Acquire, |room| room.checked_sub(1))
                    .is_err()
                {
                    pile.excused.lock().push(client);
                    return Err(Refusal::Late);
                }
                fold(update, pile).inspect_err(|_| _ = self.room.fetch_add(1, Ordering::AcqRel))
            }
            Answer::Declined(rejection) => Err(rejection),
        };
        Ok(outcome.inspect_err(|rejection| pile.rejections.lock().push((client, rejection.clone())))?)
    }

    fn fold(&self, client: ClientId, update: Update, pile: &Pile) -> Result<Checked, Rejection> {
        let Received { update, kept, steps } = self.pipeline.receive(self.shapes.check(update)?)?;
        if !steps.is_empty() {
            let mut sum = pile.steps.lock();
            sum.resize(steps.len(), 0);
            sum.iter_mut().zip(steps).for_each(|(sum, steps)| *sum += steps);
        }
        self.pipeline.weight(&update).into_iter().for_each(|weight| pile.sum.add(&update, weight));
        Ok(self.accept(pile, client, kept, update))
    }

    fn accept(&self, pile: &Pile, client: ClientId, kept: Kept, update: Checked) -> Checked {
        pile.reports.lock().push(Report { client, examples: update.examples, kept });
        self.accepted.fetch_add(1, Ordering::AcqRel);
        update
    }

    /// Whether updates are added just as they come, so that a [`Partial`](crate::partial::Partial) can add some.
    pub fn takes_partial_sums(&self) -> bool {
        self.pipeline.is_plain_sum()
    }

    /// Adds a partial sum. `None` if the bytes are not one of these lanes, and the inbox is then of no further use.
    pub fn merge(&self, partial: &[u8]) -> Option<()> {
        self.open.read().as_ref()?.sum.import_vectors(partial)
    }

    /// Delivers what a partial sum left of a reply.
    pub fn deliver_folded(&self, client: ClientId, reply: Reply) -> Result<(), Refusal> {
        let rest = |update, pile: &Pile| {
            let update = self.shapes.without_vectors().check(update)?;
            self.pipeline.weight(&update).into_iter().for_each(|weight| pile.sum.add_rest(&update, weight));
            Ok(self.accept(pile, client, Kept::default(), update))
        };
        self.take_by(client, reply, rest).map(drop)
    }

    /// Waits for deliveries under way, then refuses all others.
    pub fn close(&self) -> Collected {
        self.closed.store(true, Ordering::Release);
        let Some(pile) = self.open.write().take() else { return Collected::default() };
        self.spare_buffers.lock().clear();
        let (reports, rejections, steps) =
            (pile.reports.into_inner(), pile.rejections.into_inner(), pile.steps.into_inner());
        let mut silent = pile.excused.into_inner();
        silent.extend(self.cohort.iter().filter(|&&client| self.awaits(client)));
        let (totals, rings) = pile.sum.finish();
        Collected { totals, rings, steps, reports, rejections, silent, is_skipped: false }.sorted()
    }
}
