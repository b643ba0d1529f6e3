//! Both state machines under a hostile network, in virtual time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fedra_core::algorithm::Optimizer;
use fedra_core::client::{Client, Learner, Means, Turn};
use fedra_core::coordinator::{Action, Checkpoint, Commit, Coordinator, Presence, Roster, Start};
use fedra_core::message::{Instruction, Rejection, Ticket};
use fedra_core::metrics;
use fedra_core::model::{Flat, Model};
use fedra_core::plan::Plan;
use fedra_core::seed::{Seed, Stream};
use fedra_core::update::Update;
use fedra_core::wire::Framed;
use rand::RngExt;

use crate::fixtures::*;

const SITES: usize = 4;
const ROUNDS: u32 = 4;

/// Site `k` has `k + 1` examples, and moves halfway to a point of its own in each round.
pub struct Halfway(pub usize);

fn target(site: usize, round: u32) -> f32 {
    (site as f32 * 1.7 + round as f32).sin()
}

impl Learner for Halfway {
    fn survey(&mut self, _: &str, _: &Turn) -> Result<Update, Rejection> {
        unreachable!("the recipe has no survey")
    }

    fn train(&mut self, model: &Model, turn: &Turn) -> Result<(Flat, Update), Rejection> {
        let narrow = vec![(target(self.0, turn.round) - model.values().narrow[0]) / 2.0];
        Ok((Flat { narrow, wide: vec![] }, Update::new(self.0 + 1)))
    }

    fn evaluate(&mut self, model: &Model, _: &Turn) -> Result<Update, Rejection> {
        Ok(metrics::attach(Update::new(1), [("seen", model.values().narrow[0].into())]))
    }
}

enum Event {
    Poll(usize),
    Instruction(usize, Vec<u8>, Arc<Model>),
    Reply(usize, Ticket, Vec<u8>),
    Tick,
}

/// How often things go wrong.
struct Weather {
    loss: f64,
    longest_delay: Duration,
    coordinator_crash: f64,
    site_crash: f64,
}

struct World<'a> {
    plan: &'a Arc<Plan>,
    weather: Weather,
    random: Stream,
    now: Duration,
    events: BTreeMap<(Duration, u64), Event>,
    coordinator: Coordinator,
    started: Duration,
    restarts: u32,
    clients: Vec<Client<'a>>,
    /// Each site's last reply, which it sends again if it is asked again. A crash loses it.
    replies: Vec<Option<(Ticket, Vec<u8>)>>,
    claims: Vec<Claims>,
    commits: Vec<Commit>,
}

fn name(site: usize) -> String {
    format!("site-{site}")
}

fn coordinator(plan: &Arc<Plan>, start: Start) -> Coordinator {
    let recipe = Box::new(Given { model: model(&[0.0]).into(), evaluates: true });
    Coordinator::new(
        plan.clone(),
        Roster::named((0..SITES).map(name), Presence::Missing),
        recipe,
        Start { membership: membership(), ..start },
    )
}

impl<'a> World<'a> {
    /// Runs until the job is finished, and returns the rounds that were committed.
    fn play(plan: &'a Arc<Plan>, weather: Weather, seed: u64) -> Vec<Commit> {
        let mut world = World {
            plan,
            weather,
            random: Seed(seed).stream("weather", "", 0),
            now: Duration::ZERO,
            events: BTreeMap::new(),
            coordinator: coordinator(plan, Start::default()),
            started: Duration::ZERO,
            restarts: 0,
            clients: (0..SITES).map(|site| client(plan, &name(site))).collect(),
            replies: vec![None; SITES],
            claims: (0..SITES).map(|_| Claims::default()).collect(),
            commits: Vec::new(),
        };
        (0..SITES).for_each(|site| world.after(Duration::ZERO, Event::Poll(site)));
        world.after(Duration::ZERO, Event::Tick);
        while world.step().is_none() {
            assert!(world.now < 1000 * TIMEOUT, "seed {seed} never finishes");
        }
        world.commits.into_iter().filter(|commit| commit.round.is_some()).collect()
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.events.insert((self.now + delay, self.random.random()), event);
    }

    /// Sends no copy, one or two, each with a delay of its own.
    fn send(&mut self, event: impl Fn() -> Event) {
        let copies =
            if self.random.random_bool(self.weather.loss) { 0 } else { self.random.random_range(1..=2) };
        for _ in 0..copies {
            let delay = self.weather.longest_delay.mul_f64(self.random.random::<f64>().powi(6));
            self.after(delay, event());
        }
    }

    fn step(&mut self) -> Option<Checkpoint> {
        let ((now, _), event) = self.events.pop_first().unwrap();
        self.now = now;
        match event {
            Event::Tick => self.after(Duration::from_secs(1), Event::Tick),
            Event::Poll(site) if self.random.random_bool(self.weather.site_crash) => {
                (self.clients[site], self.replies[site]) = (client(self.plan, &name(site)), None);
                self.coordinator.set_presence(site as u32, Presence::Missing);
                let downtime = self.weather.longest_delay.mul_f64(self.random.random());
                self.after(downtime, Event::Poll(site));
            }
            Event::Poll(site) => {
                self.coordinator.set_presence(site as u32, Presence::Present);
                if let Some(instruction) =
                    self.coordinator.call().and_then(|call| call.instruction(site as u32))
                {
                    let model = self.coordinator.call().unwrap().model.clone().unwrap();
                    self.send(|| Event::Instruction(site, instruction.to_bytes(), model.clone()));
                }
                self.after(Duration::from_secs(2), Event::Poll(site));
            }
            Event::Instruction(site, bytes, model) => {
                let instruction = Instruction::from_bytes(&bytes).unwrap();
                if self.replies[site].as_ref().is_none_or(|(ticket, _)| *ticket < instruction.ticket) {
                    let (learner, memory, cancelled) =
                        (&mut Halfway(site), &mut self.claims[site], &AtomicBool::new(false));
                    let means = Means { model: Some(&model), learner: Some(learner), memory, cancelled };
                    self.replies[site] = Some((
                        instruction.ticket,
                        self.clients[site].respond(&instruction, means).to_bytes(),
                    ));
                }
                let (ticket, reply) = self.replies[site].clone().unwrap();
                self.send(|| Event::Reply(site, ticket, reply.clone()));
            }
            Event::Reply(site, ticket, bytes) => {
                if let Some(call) = self.coordinator.call() {
                    let _ = call.inbox.deliver_bytes(site as u32, ticket, &mut &bytes[..]);
                }
            }
        }
        while let Some(action) = self.coordinator.poll(self.now - self.started) {
            // A crash may fall between a decision and its commit.
            if self.random.random_bool(self.weather.coordinator_crash) {
                self.restart();
                break;
            }
            match action {
                Action::Charge { .. } => unreachable!("these plans are not private"),
                Action::Commit(commit) => self.commits.push(*commit),
                Action::Finish(last) => return Some(*last),
                Action::Fail(_) => self.restart(),
                Action::Ask | Action::Warn(_) => {}
            }
        }
        None
    }

    fn restart(&mut self) {
        (self.restarts, self.started) = (self.restarts + 1, self.now);
        let checkpoint = self.commits.last().map(|commit| commit.checkpoint.clone());
        self.coordinator =
            coordinator(self.plan, Start { checkpoint, restarts: self.restarts, ..Start::default() });
    }
}

fn value(commit: &Commit) -> f32 {
    commit.checkpoint.model.values().narrow[0]
}

#[test]
fn blips_and_crashes_shorter_than_a_deadline_never_change_the_model() {
    let mut plan = plan(ROUNDS);
    (plan.aggregation.optimizer, plan.patience.round_timeout) = (Optimizer::Adam, 100 * TIMEOUT);
    let plan = Arc::new(plan);
    let calm = Weather { loss: 0.0, longest_delay: Duration::ZERO, coordinator_crash: 0.0, site_crash: 0.0 };
    let unbroken: Vec<_> = World::play(&plan, calm, 0).iter().map(value).collect();
    for seed in 0..1500 {
        let weather = Weather { loss: 0.3, longest_delay: TIMEOUT, coordinator_crash: 0.1, site_crash: 0.03 };
        assert_eq!(
            World::play(&plan, weather, seed).iter().map(value).collect::<Vec<_>>(),
            unbroken,
            "seed {seed}"
        );
    }
}

#[test]
fn in_any_weather_each_round_is_the_mean_of_its_participants_counted_once() {
    let (short_rounds, skipped_rounds) = check_rounds(plan(ROUNDS), 1500, 6, 0.05);
    assert!(short_rounds > 500 && skipped_rounds == 0, "{short_rounds}");
}

#[test]
fn so_is_each_secure_round_unless_it_is_skipped_to_prevent_a_second_sum() {
    let (short_rounds, skipped_rounds) = check_rounds(secured(plan(ROUNDS)), 50, 10, 0.005);
    assert!(
        short_rounds > 10 && skipped_rounds > 2,
        "the weather tests too little: {short_rounds}, {skipped_rounds}"
    );
}

/// Returns how many rounds lacked a site, and how many had none.
fn check_rounds(mut plan: Plan, seeds: u64, timeout_seconds: u64, crash: f64) -> (usize, usize) {
    plan.patience.round_timeout = Duration::from_secs(timeout_seconds);
    let (plan, mut short_rounds, mut skipped_rounds) = (Arc::new(plan), 0, 0);
    for seed in 0..seeds {
        let weather = Weather {
            loss: 0.2,
            longest_delay: TIMEOUT / 2,
            coordinator_crash: crash,
            site_crash: 0.6 * crash,
        };
        let (commits, mut before) = (World::play(&plan, weather, seed), 0.0);
        assert_eq!(commits.len(), ROUNDS as usize, "seed {seed}");
        for (commit, round) in commits.iter().zip(1..) {
            let sites = || commit.participants.iter().map(|&site| site as usize);
            let moved: f32 =
                sites().map(|site| (site + 1) as f32 * (target(site, round) - before) / 2.0).sum();
            let expected = before + moved / sites().map(|site| site + 1).sum::<usize>().max(1) as f32;
            let record = commit.round.as_ref().unwrap();
            assert!(record.round == round && matches!(sites().count(), 0 | 3..), "seed {seed}");
            assert!((value(commit) - expected).abs() < 1e-6, "seed {seed}");
            let seen = record.metrics.as_ref().map(|metrics| metrics["seen"]);
            assert!(
                seen == Some(value(commit).into()) || (seen.is_none() && plan.secure.is_some()),
                "seed {seed}"
            );
            short_rounds += usize::from(sites().count() == 3);
            skipped_rounds += usize::from(sites().count() == 0);
            before = value(commit);
        }
    }
    (short_rounds, skipped_rounds)
}
