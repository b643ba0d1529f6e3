//! Fleets: pacing, large rounds, caps, and a coordinator that lingers.

use fedra::{Examples, Participation};

use super::device::{Counts, counting};
use super::*;

#[test]
fn a_large_fleet_is_paced_and_its_record_only_counts_a_large_round() {
    const DEVICES: usize = 102;
    let fleet = &Consortium::new(Desk::new(), &["probe"]);
    let desk = &fleet.desk;
    let invitation = &desk.ok(&format!("invite device --uses {DEVICES} --home home")).stdout;
    let job = format!("data.format = 'idx'\nfederation = {{ require = ['idle'], min_clients = {DEVICES} }}");
    desk.write("job.toml", job);
    let take_part = |run: &str, device: usize| {
        let images = Examples::images([1, 2, 2], (0..40).collect(), [0, 1].repeat(5)).unwrap();
        let site = Site::with_examples(desk.path(&format!("{device}")), images).invitation(invitation);
        site.device_state(|_| Some(true)).out(desk.path(&format!("{run}-{device}"))).join()
    };

    let serve = fleet.serve("large", "--set training.rounds=1");
    std::thread::scope(|scope| {
        (0..DEVICES).for_each(|it| _ = scope.spawn(move || take_part("large", it).unwrap()))
    });
    serve.succeeds();
    assert_has(&desk.read("large/record.jsonl"), &[r#""participants":[],"unlisted":102"#]);
    assert!(desk.json("large-0/summary.json")["own_rounds"].is_null());

    let with_all_devices = |run: &str, settings: &str, check: &(dyn Fn() + Sync)| {
        let _serve = fleet.serve(run, &format!("--set training.clients_per_round=2 {settings}"));
        let set_all = |choice: Participation| {
            (0..DEVICES).for_each(|it| choice.save(desk.path(&format!("{it}"))).unwrap())
        };
        set_all(Participation::Active);
        std::thread::scope(|scope| {
            (0..DEVICES).for_each(|device| _ = scope.spawn(move || take_part(run, device)));
            // The devices must leave even if the check panics, or the scope would wait for them for ever.
            let checked = scope.spawn(check).join();
            set_all(Participation::Withdrawn);
            checked.unwrap();
        });
    };
    with_all_devices("paced", "--set training.rounds=1000000", &|| fleet.wait_for_round("paced", 1));
    // This round never ends, so the probe is never given a task, which would keep it from being sent away.
    with_all_devices("held", "--set training.epochs=999999999", &|| {
        eventually(|| {
            let status = &fleet.status()["run"];
            status["phase"] == "training" && status["run"].as_str().unwrap().ends_with("held")
        });
        let (probe, mut come_back_ms) = (Puppet::enrol(fleet.invitation("probe")), None);
        eventually(|| {
            // An unknown ticket gets an answer at once.
            let news =
                probe.connection.news(probe.run, fedra_core::Ticket(1), 0, &Default::default(), &NEVER);
            come_back_ms = news.unwrap().and_then(|news| news.come_back_ms);
            come_back_ms.is_some()
        });
        assert!(come_back_ms >= Some(500));
    });
}

#[test]
fn a_fleet_whose_devices_rest_waits_for_enough_to_fill_every_round() {
    let settings =
        "training = { rounds = 4, clients_per_round = 1 }\nprivacy = { epsilon = 1, min_separation = 2 }";
    let fleet = &counting(&["early", "late"], settings);
    let too_few = fleet.serve_command("refused", "--set federation.min_clients=1");
    fleet.desk.fails(&too_few, &["federation.min_clients", "below the 2 clients"]);

    let serve = fleet.serve("run", "");
    let take_part = |name| _ = fleet.join_with(name, Counts(|_: &fedra::Context| ())).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| take_part("early"));
        eventually(|| !matches!(fleet.status()["run"]["sites"]["early"].as_str(), None | Some("missing")));
        take_part("late");
    });
    serve.succeeds();
    assert_eq!(fleet.desk.json("run/summary.json")["rounds"], 4);
}

#[test]
fn devices_that_leave_after_their_last_turn_do_not_end_the_run() {
    let settings = "training = { rounds = 4, clients_per_round = 1 }\n\
                    privacy = { noise = 'local', epsilon = 1, max_participations = 1 }";
    let (names, done) = (["a", "b", "c", "d"], &std::sync::Mutex::new(Vec::<&str>::new()));
    let fleet = &counting(&names, settings);
    fleet.serve("hasty", "").wait_for("the run starts with 1 device, and ends once");
    let serve = fleet.serve("run", "--set federation.min_clients=4");
    std::thread::scope(|scope| {
        for name in names {
            let see_off_the_last = move |_: &fedra::Context| {
                let mut done = done.lock().unwrap();
                if let Some(last) = done.last() {
                    Participation::Withdrawn.save(fleet.desk.path(last)).unwrap();
                    eventually(|| fleet.status()["run"]["declined"][last].is_string());
                }
                done.push(name);
            };
            scope.spawn(move || fleet.join_with(name, Counts(see_off_the_last)));
        }
    });
    serve.succeeds();
    assert_eq!(fleet.desk.json("run/summary.json")["rounds"], 4);
}

#[test]
fn a_cap_follows_each_device_across_a_restart_and_a_latecomer_gets_the_model() {
    let settings = "training = { rounds = 100, clients_per_round = 1 }\nfederation.min_clients = 2\n\
                    privacy = { noise = 'local', epsilon = 1, max_participations = 3 }";
    // The unused invitation comes first in the roster, and a restart leaves it out.
    let fleet = &counting(&["absent", "b", "c"], settings);
    let (serve, has_restarted) = (fleet.serve("run", ""), &AtomicBool::new(false));
    let _serve = std::thread::scope(|scope| {
        let hold_round_four = |context: &fedra::Context| {
            eventually(|| context.round() < 4 || has_restarted.load(Ordering::Relaxed));
        };
        for name in ["b", "c"] {
            scope.spawn(move || fleet.join_with(name, Counts(hold_round_four)).unwrap());
        }
        fleet.wait_for_round("run", 3);
        drop(serve);
        has_restarted.store(true, Ordering::Relaxed);
        fleet.serve("run", "--linger 1h")
    });
    let rounds = fleet.desk.rounds("run");
    assert!((5..=6).contains(&rounds.len()), "only the round in flight may be lost: {rounds:?}");
    assert_eq!(fleet.desk.json("run/summary.json")["ended"], "budget");
    fleet.desk.ok(&format!("fetch {} --home absent --out late", fleet.invitation("absent")));
    assert_eq!(fleet.desk.model("late"), fleet.desk.model("run"));
}
