use std::time::Duration;

use fedra::{Context, Report, TrainerError};
use rand::RngExt;

use super::*;
use crate::trainers::weights;

#[test]
fn fifty_kills_of_the_coordinator_leave_the_model_as_it_would_have_been() {
    let consortium = Consortium::of_hospitals();
    let (desk, mut random) = (&consortium.desk, random(3));
    let job =
        "--set training.rounds=150 --set aggregation.optimizer=adam --set aggregation.learning_rate=0.01";
    desk.simulate("unbroken", job);
    let sites = consortium.join_all("run");
    for kill in 0..50 {
        let (done, serve) = (desk.rounds("run").len(), consortium.serve("run", job));
        // Some kills fall in start-up, enrolment and reconnection, and the others in the middle of a round.
        if kill % 3 == 2 && done < 150 {
            consortium.wait_for_round("run", done + 1);
        }
        std::thread::sleep(Duration::from_micros(
            random.random_range(0..if kill % 3 == 2 { 30_000 } else { 150_000 }),
        ));
        drop(serve);
    }
    let serve = consortium.serve("run", job);
    sites.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
    assert!(desk.model("run") == desk.model("unbroken") && desk.model("run-hungary") == desk.model("run"));
    assert!(desk.rounds("run").iter().all(|round| round["reported"] == 4));
    desk.ok("verify run run-cleveland --home hungary");
}

#[test]
fn a_site_that_is_killed_and_restarted_changes_nothing() {
    let consortium = Consortium::of_hospitals();
    let job = "--set training.rounds=100";
    consortium.desk.simulate("unbroken", job);
    let (serve, mut sites) = (consortium.serve("run", job), consortium.join_all("run"));
    consortium.wait_for_round("run", 2);
    drop(sites.remove(1));
    eventually(|| consortium.status()["run"]["sites"]["hungary"] == "missing");
    sites.push(consortium.join("hungary", "--out run-hungary"));
    sites.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
    assert!(consortium.desk.model("run-hungary") == consortium.desk.model("unbroken"));
    consortium.desk.ok("verify run --home hungary");
}

#[test]
fn a_dead_site_costs_one_deadline_and_is_named() {
    let consortium = Consortium::new(Desk::with_hospitals(), &["cleveland", "hungary"]);
    let job = "--set training.rounds=100 --set federation.min_reports=1 --set federation.round_timeout=3s";
    let (serve, mut sites) = (consortium.serve("run", job), consortium.join_all("run"));
    consortium.wait_for_round("run", 2);
    drop(sites.pop());
    sites.pop().unwrap().succeeds();
    let log = serve.succeeds();
    assert_eq!(log.matches("goes on without hungary").count(), 1, "{log}");
    assert_eq!(consortium.desk.rounds("run")[99]["missing"][0], "hungary");
    assert_eq!(consortium.desk.json("run/summary.json")["missed"]["hungary"][0][1], 100);
}

#[test]
fn repeated_failed_rounds_end_the_run_with_the_reason_and_it_can_be_resumed() {
    let consortium = Consortium::new(Desk::with_hospitals(), &["cleveland", "hungary"]);
    let job = "--set training.rounds=100 --set federation.round_timeout=2s";
    let (serve, mut sites) = (consortium.serve("run", job), consortium.join_all("run"));
    consortium.wait_for_round("run", 2);
    drop(sites.pop());
    let reason = ["failed 3 times in a row", "hungary: no answer"];
    assert_has(&sites.pop().unwrap().exits(1), &reason);
    assert_has(&serve.exits(1), &reason);
    consortium.complete("run", job);
    consortium.desk.ok("verify run --home hungary");
}

#[test]
fn a_slow_site_is_waited_for_and_told_when_its_time_is_up() {
    /// Works until it is told to stop in round 1, and answers at once after that.
    struct Dawdler;
    impl Trainer for Dawdler {
        fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
            eventually(|| context.round() > 1 || context.is_cancelled());
            weights.get_mut("w").unwrap().values_mut::<f32>().unwrap()[0] += 10.0;
            Ok(Report::new(1))
        }
    }
    let job = "training.rounds = 2\nfederation = { min_reports = 1, round_timeout = '3s' }";
    let consortium = Consortium::external(&["prompt", "slow"], weights(&[0.0]), job);
    let serve = consortium.serve("run", "");
    std::thread::scope(|scope| {
        scope.spawn(|| consortium.join_with("slow", Dawdler).unwrap());
        consortium.join_with("prompt", Returns(1, weights(&[2.0]))).unwrap();
    });
    assert!(!serve.succeeds().contains("disconnected"));
    assert_eq!(consortium.desk.json("run/summary.json")["missed"].to_string(), r#"{"slow":[[1,1]]}"#);
    assert_eq!(consortium.result("run").weights(), weights(&[7.0]));
}

#[test]
fn a_model_larger_than_any_buffer_makes_an_exact_round_trip() {
    let values =
        |shift: f32| weights(&(0..3_000_000).map(|i| (i % 4099) as f32 / 64.0 + shift).collect::<Vec<_>>());
    let consortium = Consortium::external(&["only"], values(0.0), "training.rounds = 1");
    let serve = consortium.serve("run", "");
    consortium.join_with("only", Returns(7, values(0.5))).unwrap();
    serve.succeeds();
    assert!(consortium.result("run-only").weights() == values(0.5));
}
