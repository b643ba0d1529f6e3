//! Both state machines under a hostile network, in virtual time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fedra_core::wire::Framed;
use fedra_core::{
    Action, Choices, Client, ClientContext, Cohort, Commit, Coordinator, Flat, Instruction, Mechanism, Model,
    Patience, Presence, Privacy, Rejection, Roster, Seed, Start, Stream, Ticket, Turn, Update, Weighing,
    Weighting, metrics,
};
use fedra_learn::{Lesson, Optimizer, Trainee};
use rand::RngExt;

use crate::fixtures::*;

const SITES: usize = 4;
const ROUNDS: u32 = 4;

/// Site `k` has `k + 1` examples, and moves halfway to a point of its own in each round.
pub struct Halfway(pub usize);

fn target(site: usize, round: u32) -> f32 {
    (site as f32 * 1.7 + round as f32).sin()
}

impl Trainee for Halfway {
    fn train(&mut self, Lesson { turn, .. }: &Lesson) -> Result<(Flat, Update), Rejection> {
        let narrow = vec![(target(self.0, turn.task.round) - turn.model.values().narrow[0]) / 2.0];
        Ok((Flat { narrow, wide: vec![] }, Update::new(self.0 + 1)))
    }

    fn evaluate(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        Ok(metrics::attach(Update::new(1), [("seen", turn.model.values().narrow[0].into())]))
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
    setup: &'a Setup,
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
    /// The coordinator's durable charges.
    ledger: Vec<u32>,
    /// Under a buffer, the site and round of each update that this coordinator has taken and not yet used.
    waiting: Vec<(usize, u32)>,
    /// For each step, the updates that it used.
    buffers: Vec<Vec<(usize, u32)>>,
}

fn name(site: usize) -> String {
    format!("site-{site}")
}

fn coordinator(setup: &Setup, start: Start) -> Coordinator {
    setup.coordinator(Roster::named((0..SITES).map(name), Presence::Missing), model(&[0.0]), true, start)
}

impl<'a> World<'a> {
    /// Runs until the job is over.
    fn play(setup: &'a Setup, weather: Weather, seed: u64) -> World<'a> {
        let mut world = World {
            setup,
            weather,
            random: Seed(seed).stream("weather", "", 0),
            now: Duration::ZERO,
            events: BTreeMap::new(),
            coordinator: coordinator(setup, Start::default()),
            started: Duration::ZERO,
            restarts: 0,
            clients: (0..SITES).map(|site| setup.client(&name(site))).collect(),
            replies: vec![None; SITES],
            claims: (0..SITES).map(|_| Claims::default()).collect(),
            commits: Vec::new(),
            ledger: Vec::new(),
            waiting: Vec::new(),
            buffers: Vec::new(),
        };
        (0..SITES).for_each(|site| world.after(Duration::ZERO, Event::Poll(site)));
        world.after(Duration::ZERO, Event::Tick);
        while !world.step() {
            assert!(world.now < 1000 * TIMEOUT, "seed {seed} never finishes");
        }
        world
    }

    fn rounds(self) -> Vec<Commit> {
        self.commits.into_iter().filter(|commit| commit.round.is_some()).collect()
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

    /// Returns whether the run is over.
    fn step(&mut self) -> bool {
        let ((now, _), event) = self.events.pop_first().unwrap();
        self.now = now;
        match event {
            Event::Tick => self.after(Duration::from_secs(1), Event::Tick),
            Event::Poll(site) if self.random.random_bool(self.weather.site_crash) => {
                (self.clients[site], self.replies[site]) = (self.setup.client(&name(site)), None);
                self.coordinator.set_presence(site as u32, Presence::Missing);
                let downtime = self.weather.longest_delay.mul_f64(self.random.random());
                self.after(downtime, Event::Poll(site));
            }
            Event::Poll(site) => {
                self.coordinator.set_presence(site as u32, Presence::Present);
                let call = self.coordinator.calls().find(|call| call.inbox.asked(site as u32)).cloned();
                if let Some((instruction, call)) =
                    call.and_then(|it| it.instruction(site as u32).zip(Some(it)))
                {
                    let (model, release) = (call.model.clone().unwrap(), call.task.release);
                    let uses_data =
                        matches!(instruction.prompt, None | Some(fedra_privacy::masking::Prompt::Upload(_)));
                    assert!(release == 0 || !uses_data || self.ledger.contains(&release));
                    self.send(|| Event::Instruction(site, instruction.to_bytes(), model.clone()));
                }
                self.after(Duration::from_secs(2), Event::Poll(site));
            }
            Event::Instruction(site, bytes, model) => {
                let instruction = Instruction::from_bytes(&bytes).unwrap();
                if self.replies[site].as_ref().is_none_or(|(ticket, _)| *ticket < instruction.ticket) {
                    let (learner, memory, cancelled) = (
                        &mut self.setup.learner(Halfway(site)),
                        &mut self.claims[site],
                        &AtomicBool::new(false),
                    );
                    let context =
                        ClientContext { model: Some(&model), learner: Some(learner), memory, cancelled };
                    self.replies[site] = Some((
                        instruction.ticket,
                        self.clients[site].respond(&instruction, context).to_bytes(),
                    ));
                }
                let (ticket, reply) = self.replies[site].clone().unwrap();
                self.send(|| Event::Reply(site, ticket, reply.clone()));
            }
            Event::Reply(site, ticket, bytes) => {
                for call in self.coordinator.calls() {
                    let is_taken = call.inbox.deliver_bytes(site as u32, ticket, &mut &bytes[..]).is_ok();
                    self.waiting
                        .extend((is_taken && call.task.purpose.trains()).then_some((site, call.task.round)));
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
                Action::Charge { release, .. } => self.ledger.push(release),
                Action::Commit(commit) => {
                    if let Some(size) = self.setup.plan.fleet.buffer.filter(|_| commit.round.is_some()) {
                        assert_eq!(commit.participants.len(), size);
                        let oldest = |&site: &u32| {
                            let at = self.waiting.iter().position(|(other, _)| *other == site as usize);
                            self.waiting.remove(at.expect("an update is used twice, or was never sent"))
                        };
                        self.buffers.push(commit.participants.iter().map(oldest).collect());
                    }
                    self.commits.push(*commit);
                }
                Action::Finish(_) => return true,
                Action::Fail(failure) if failure.to_string().contains("budget went to failed") => {
                    return true;
                }
                Action::Fail(_) => self.restart(),
                Action::Ask | Action::Warn(_) => {}
            }
        }
        false
    }

    fn restart(&mut self) {
        (self.restarts, self.started) = (self.restarts + 1, self.now);
        self.waiting.clear();
        let charged = self.ledger.last().copied().unwrap_or(0);
        let checkpoint = self.commits.last().map(|commit| commit.checkpoint.clone());
        self.coordinator = coordinator(
            self.setup,
            Start { checkpoint, restarts: self.restarts, charged, ..Start::default() },
        );
    }
}

fn value(commit: &Commit) -> f32 {
    commit.checkpoint.model.values().narrow[0]
}

#[test]
fn blips_and_crashes_shorter_than_a_deadline_never_change_the_model() {
    let mut choices = choices(ROUNDS);
    choices.patience.round_timeout = 100 * TIMEOUT;
    let setup = setup_with(choices, Optimizer::Adam);
    let calm = Weather { loss: 0.0, longest_delay: Duration::ZERO, coordinator_crash: 0.0, site_crash: 0.0 };
    let unbroken: Vec<_> = World::play(&setup, calm, 0).rounds().iter().map(value).collect();
    for seed in 0..1500 {
        let weather = Weather { loss: 0.3, longest_delay: TIMEOUT, coordinator_crash: 0.1, site_crash: 0.03 };
        assert_eq!(
            World::play(&setup, weather, seed).rounds().iter().map(value).collect::<Vec<_>>(),
            unbroken,
            "seed {seed}"
        );
    }
}

#[test]
fn in_any_weather_each_round_is_the_mean_of_its_participants_counted_once() {
    let (short_rounds, skipped_rounds) = check_rounds(choices(ROUNDS), 1500, 6, 0.05);
    assert!(short_rounds > 500 && skipped_rounds == 0, "{short_rounds}");
}

#[test]
fn so_is_each_secure_round_unless_it_is_skipped_to_prevent_a_second_sum() {
    let (short_rounds, skipped_rounds) = check_rounds(secured(choices(ROUNDS)), 50, 10, 0.005);
    assert!(
        short_rounds > 10 && skipped_rounds > 2,
        "the weather tests too little: {short_rounds}, {skipped_rounds}"
    );
}

#[test]
fn a_fixed_cohort_has_every_site_in_every_round() {
    assert_eq!(
        check_rounds(Choices { has_fixed_cohort: true, ..secured(choices(ROUNDS)) }, 100, 10, 0.01),
        (0, 0)
    );
}

/// Returns how many rounds lacked a site, and how many had none.
fn check_rounds(mut choices: Choices, seeds: u64, timeout_seconds: u64, crash: f64) -> (usize, usize) {
    choices.patience.round_timeout = Duration::from_secs(timeout_seconds);
    let (setup, mut short_rounds, mut skipped_rounds) = (setup(choices), 0, 0);
    for seed in 0..seeds {
        let weather = Weather {
            loss: 0.2,
            longest_delay: TIMEOUT / 2,
            coordinator_crash: crash,
            site_crash: 0.6 * crash,
        };
        let (commits, mut before) = (World::play(&setup, weather, seed).rounds(), 0.0);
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
                seen == Some(value(commit).into()) || (seen.is_none() && setup.plan.secure.is_some()),
                "seed {seed}"
            );
            short_rounds += usize::from(sites().count() == 3);
            skipped_rounds += usize::from(sites().count() == 0);
            before = value(commit);
        }
    }
    (short_rounds, skipped_rounds)
}

fn storm(crash: f64) -> Weather {
    Weather { loss: 0.2, longest_delay: TIMEOUT / 2, coordinator_crash: crash, site_crash: 0.6 * crash }
}

fn private(mechanism: Mechanism, choices: Choices) -> Choices {
    let privacy = Privacy {
        mechanism,
        epsilon: None,
        noise_multiplier: Some(1.0),
        delta: 1e-5,
        clip: Some(1.0),
        ..Privacy::default()
    };
    let weighing = Weighing { weighting: Weighting::Uniform, max_examples: None };
    let patience = Patience { round_timeout: Duration::from_secs(10), ..choices.patience };
    Choices { privacy: Some(privacy), weighing, patience, is_simulated: true, ..choices }
}

#[test]
fn in_any_weather_each_noisy_release_has_a_charge_of_its_own_within_the_budget() {
    let cases = [
        (private(Mechanism::Central, choices(ROUNDS)), 300, 0.05),
        (private(Mechanism::Central, Choices { cohort: Cohort::Count(2), ..choices(ROUNDS) }), 300, 0.05),
        (private(Mechanism::Local, choices(ROUNDS)), 300, 0.05),
        (private(Mechanism::Distributed, secured(choices(ROUNDS))), 30, 0.01),
    ];
    for (choices, seeds, crash) in cases {
        let (setup, mut lost_releases) = (setup(choices), 0);
        for seed in 0..seeds {
            let World { commits, ledger, claims, .. } = World::play(&setup, storm(crash), seed);
            assert!(
                ledger.iter().copied().eq(1..=ledger.len() as u32) && ledger.len() <= ROUNDS as usize,
                "seed {seed}"
            );
            let spent = |commit: &Commit| commit.checkpoint.progress.spending.as_ref().unwrap().releases;
            let rounds: Vec<_> = commits.iter().filter(|commit| commit.round.is_some()).collect();
            assert!(rounds.is_sorted_by(|one, next| spent(one) < spent(next)), "seed {seed}");
            for commit in rounds.iter().filter(|_| setup.plan.mechanism() != Some(Mechanism::Central)) {
                let has_paid = |&site: &u32| claims[site as usize].1.contains(&spent(commit));
                assert!(commit.participants.iter().all(has_paid), "seed {seed}");
            }
            // The ε that a finished run reports counts the attempts that a crash swallowed.
            assert!(
                rounds.is_empty() || spent(commits.last().unwrap()) as usize == ledger.len(),
                "seed {seed}"
            );
            lost_releases += ledger.len() - rounds.len();
        }
        assert!(lost_releases > 5, "the weather tests too little: {lost_releases}");
    }
}

#[test]
fn in_any_weather_a_buffered_step_is_the_discounted_mean_of_updates_used_once() {
    let mut choices = choices(2 * ROUNDS);
    (choices.fleet.buffer, choices.patience.round_timeout) = (Some(2), Duration::from_secs(10));
    let (setup, mut stale_updates) = (setup(choices), 0);
    for seed in 0..300 {
        let world = World::play(&setup, storm(0.03), seed);
        let (buffers, mut models) = (world.buffers.clone(), vec![0.0]);
        for ((commit, buffer), round) in world.rounds().iter().zip(buffers).zip(1..) {
            let moved = buffer.iter().map(|&(site, began)| {
                let delta = (target(site, began) - models[began as usize - 1]) / 2.0;
                (site + 1) as f32 * delta / ((1 + round - began) as f32).sqrt()
            });
            let step = moved.sum::<f32>() / buffer.iter().map(|(site, _)| site + 1).sum::<usize>() as f32;
            assert!((value(commit) - models[round as usize - 1] - step).abs() < 1e-6, "seed {seed}");
            stale_updates += buffer.iter().filter(|(_, began)| *began < round).count();
            models.push(value(commit));
        }
        assert_eq!(models.len() as u32, 2 * ROUNDS + 1, "seed {seed}");
    }
    assert!(stale_updates > 300, "the weather tests too little: {stale_updates}");
}
