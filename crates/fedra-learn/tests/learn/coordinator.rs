use std::time::Duration;

use fedra_core::{Action, Choices, Cohort, Coordinator, Failure, Presence, Roster, Round, Start};

use crate::fixtures::*;

struct Bench {
    coordinator: Coordinator,
    now: Duration,
    rounds: Vec<Round>,
    failure: Option<Failure>,
}

impl Bench {
    fn new(choices: Choices, roster: Roster) -> Bench {
        let coordinator = setup(choices).coordinator(roster, model(&[0.0]), false, Start::default());
        let mut bench = Bench { coordinator, now: Duration::ZERO, rounds: vec![], failure: None };
        bench.settle();
        bench
    }

    fn settle(&mut self) {
        while let Some(action) = self.coordinator.poll(self.now) {
            match action {
                Action::Commit(commit) => self.rounds.extend(commit.round),
                Action::Fail(failure) => self.failure = Some(failure),
                _ => {}
            }
        }
    }

    fn answer(&mut self, clients: &[u32]) {
        for &client in clients {
            let ticket = self.coordinator.call().unwrap().instruction(client).unwrap().ticket;
            self.coordinator.call().unwrap().inbox.deliver(client, reply(ticket, delta(1, &[1.0]))).unwrap();
        }
        self.settle();
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.settle();
    }

    fn cohort(&self) -> Vec<u32> {
        self.coordinator.call().unwrap().inbox.cohort().to_vec()
    }
}

fn sites(presence: Presence) -> Roster {
    Roster::named(["a", "b", "c"].map(String::from), presence)
}

#[test]
fn a_run_starts_once_every_site_is_there() {
    let mut bench = Bench::new(choices(1), sites(Presence::Missing));
    for name in ["a", "b", "c"] {
        bench.wait(10 * TIMEOUT);
        assert!(bench.coordinator.call().is_none());
        bench.coordinator.meet(name, Presence::Present);
    }
    bench.settle();
    assert_eq!(bench.cohort(), [0, 1, 2]);
}

#[test]
fn a_missing_site_is_waited_for_once_and_again_after_it_returns() {
    let mut bench = Bench::new(choices(9), sites(Presence::Present));
    bench.coordinator.set_presence(2, Presence::Missing);
    bench.answer(&[0, 1]);
    bench.wait(TIMEOUT - Duration::from_millis(1));
    assert!(bench.rounds.is_empty());
    bench.wait(Duration::from_millis(1));
    assert_eq!(bench.rounds[0].missing, ["c"]);

    bench.answer(&[0, 1]);
    assert_eq!((bench.rounds[1].selected, bench.rounds[1].reported), (3, 2));

    bench.coordinator.set_presence(2, Presence::Present);
    bench.answer(&[0, 1]);
    assert_eq!(bench.rounds.len(), 2);
    bench.answer(&[2]);
    assert_eq!(bench.rounds[2].reported, 3);
}

#[test]
fn a_sampled_cohort_drops_a_dead_client_at_once_and_does_not_draw_it_again() {
    let mut bench = Bench::new(Choices { cohort: Cohort::Count(3), ..choices(50) }, Roster::numbered(5));
    let cohort = bench.cohort();
    bench.coordinator.set_presence(cohort[0], Presence::Missing);
    bench.answer(&cohort[1..]);
    assert_eq!(bench.rounds[0].reported, 2);
    for _ in 0..40 {
        assert!(!bench.cohort().contains(&cohort[0]));
        bench.answer(&bench.cohort());
    }
}

#[test]
fn every_present_client_is_drawn_about_equally_often() {
    let mut bench = Bench::new(Choices { cohort: Cohort::Count(2), ..choices(5000) }, Roster::numbered(8));
    [0, 3, 4].into_iter().for_each(|client| bench.coordinator.set_presence(client, Presence::Gone));
    let mut drawn = [0; 8];
    for round in 0..=2000 {
        bench.cohort().iter().for_each(|&client| drawn[client as usize] += i32::from(round > 0));
        bench.answer(&bench.cohort());
    }
    for (client, count) in drawn.into_iter().enumerate() {
        // The standard deviation of a present client's count is 22.
        let (expected, slack) = if [0, 3, 4].contains(&client) { (0, 0) } else { (800, 90) };
        assert!((count - expected).abs() <= slack, "{drawn:?}");
    }
}

#[test]
fn three_rounds_in_a_row_without_a_quorum_end_the_run() {
    let mut bench = Bench::new(choices(9), sites(Presence::Present));
    for _ in 0..3 {
        assert!(bench.failure.is_none());
        bench.answer(&[0]);
        bench.wait(TIMEOUT);
    }
    let failure = bench.failure.unwrap().to_string();
    assert!(failure.contains("round 1 failed 3 times") && failure.contains("b: no answer"), "{failure}");
    assert!(bench.rounds.is_empty());
}
