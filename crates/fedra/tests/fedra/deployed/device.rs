//! Devices: eligibility, the owner's say, examples in memory, and fetching.

use std::sync::Arc;
use std::time::Duration;

use fedra::{
    Condition, Context, Examples, Fetch, Participation, Prediction, Predictor, Report, Tensor, TrainerError,
};
use serde_json::Value;

use super::*;

const ENDLESS: &str = "training.rounds = 1000000\n";

/// Adds one to the model, after whatever the test has it do.
pub struct Counts<F>(pub F);

impl<F: FnMut(&Context)> Trainer for Counts<F> {
    fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
        self.0(context);
        let count = weights["count"].values::<f32>().unwrap()[0];
        weights.insert("count".into(), Tensor::new(&[], &[count + 1.0]));
        Ok(Report::new(1))
    }
}

/// Ends a test's devices also when it fails, so that their threads can be joined.
struct Ending(Arc<AtomicBool>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub fn counting(names: &[&str], settings: &str) -> Consortium {
    Consortium::external(names, Weights::from([("count".into(), Tensor::new(&[], &[0f32]))]), settings)
}

fn device<'a>(
    fleet: &Consortium,
    name: &str,
    work: impl FnMut(&Context) + 'a,
    end: &Arc<AtomicBool>,
) -> Site<'a> {
    let site = Site::with_trainer(fleet.desk.path(name), Counts(work)).invitation(fleet.invitation(name));
    site.out(fleet.desk.path(&format!("run-{name}"))).interrupt(end.clone())
}

/// The rounds for which the device of this name has sent an update.
fn trained(desk: &Desk, name: &str) -> Vec<u64> {
    let journals = std::fs::read_dir(desk.path(name).join("runs")).into_iter().flatten().flatten();
    let sent: String =
        journals.flat_map(|it| std::fs::read_to_string(it.path().join("sent.jsonl"))).collect();
    let entries = sent.lines().flat_map(serde_json::from_str::<Value>);
    entries
        .filter(|entry| entry["purpose"] == "training" && entry["declined"].is_null())
        .map(|entry| entry["round"].as_u64().unwrap())
        .collect()
}

fn nap() {
    std::thread::sleep(Duration::from_millis(20));
}

#[test]
fn a_device_unplugged_mid_epoch_sends_nothing_and_trains_again_once_eligible() {
    let settings = "federation = { require = ['charging'], min_clients = 2, min_reports = 1 }";
    let fleet = &counting(&["desktop", "phone"], &format!("{ENDLESS}{settings}"));
    let (desk, _serve, end) = (&fleet.desk, fleet.serve("run", ""), &Arc::default());
    let (is_plugged_in, has_stopped) = (&AtomicBool::new(true), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _ending = Ending(Arc::clone(end));
        scope.spawn(|| device(fleet, "desktop", |_| nap(), end).device_state(|_| Some(true)).join());
        let phone = scope.spawn(|| {
            let epoch = |context: &Context| {
                if context.round() == 1 {
                    is_plugged_in.store(false, Ordering::Relaxed);
                    eventually(|| context.is_cancelled());
                    has_stopped.store(true, Ordering::Relaxed);
                }
            };
            let state = |asked| (asked == Condition::Charging).then(|| is_plugged_in.load(Ordering::Relaxed));
            device(fleet, "phone", epoch, end).device_state(state).join()
        });

        // Its deadline is ten minutes away, so only a dropout lets the round end.
        fleet.wait_for_round("run", 3);
        eventually(|| has_stopped.load(Ordering::Relaxed));
        let first = &desk.rounds("run")[0];
        assert_eq!((&first["selected"], &first["reported"]), (&2.into(), &1.into()));
        assert_eq!(trained(desk, "phone"), [0; 0]);

        is_plugged_in.store(true, Ordering::Relaxed);
        eventually(|| desk.rounds("run").iter().any(|round| round["reported"] == 2));
        assert!(trained(desk, "phone")[0] > 3);

        Participation::Withdrawn.save(desk.path("phone")).unwrap();
        let error = phone.join().unwrap().unwrap_err();
        assert!(error.is_interruption() && error.to_string().contains("withdrawn"), "{error}");
    });
}

#[test]
fn a_slow_device_answers_an_older_round() {
    let settings = "federation = { buffer = 1, min_clients = 2 }";
    let fleet = &counting(&["fast", "slow"], &format!("{ENDLESS}{settings}"));
    let (desk, _serve, end) = (&fleet.desk, fleet.serve("run", ""), &Arc::default());
    std::thread::scope(|scope| {
        let _ending = Ending(Arc::clone(end));
        scope.spawn(|| device(fleet, "fast", |_| nap(), end).join());
        let slow = |context: &Context| {
            eventually(|| desk.rounds("run").len() > context.round() as usize || context.is_cancelled());
        };
        scope.spawn(move || device(fleet, "slow", slow, end).join());
        eventually(|| trained(desk, "slow").len() >= 3);
        let rounds = trained(desk, "slow");
        assert!(rounds.windows(2).all(|pair| pair[1] > pair[0] + 1), "{rounds:?}");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn join_obeys_network_manager_and_the_owner() {
    use std::os::unix::fs::PermissionsExt;

    let fleet = Consortium::new(Desk::with_hospitals(), &["hungary"]);
    let desk = &fleet.desk;
    desk.write("hungary/policy.toml", "require = ['unmetered']");
    // The only tool that `join` can find, so the machine's own bus is never asked.
    desk.write("tools/busctl", "#!/bin/sh\nread answer < metered && echo $answer\n");
    std::fs::set_permissions(desk.path("tools/busctl"), PermissionsExt::from_mode(0o755)).unwrap();
    let serve = fleet.serve("run", "--set training.rounds=1000000 --set federation.min_clients=1");
    let arguments = format!("join {} --home hungary --data hungary.csv", fleet.invitation("hungary"));
    let (log, mut command) = (desk.path("join.log"), desk.command(&arguments));
    command.env("PATH", desk.path("tools")).env("NO_PROXY", "*").stderr(File::create(&log).unwrap());
    let join = Process { child: command.spawn().unwrap(), log };

    join.wait_for("it is unknown whether this device is on an unmetered network");
    desk.write("metered", "u 3\n");
    join.wait_for("waiting until this device is on an unmetered network");
    assert!(desk.rounds("run").is_empty());
    desk.write("metered", "u 4\n");
    fleet.wait_for_round("run", 2);

    desk.ok("pause --home hungary");
    join.wait_for("paused by the owner");
    let sent = trained(desk, "hungary").len();
    assert_has(&desk.ok("status --home hungary").stdout, &["paused"]);
    // A fetch needs neither the owner's leave nor the home's lock.
    let fetched: Value =
        serde_json::from_str(&desk.ok("fetch --home hungary --out latest --json").stdout).unwrap();
    assert!(number(&fetched["rounds"]) >= 2.0 && fetched["finished"] == false, "{fetched}");
    assert_has(&desk.ok("predict latest --data hungary.csv").stdout, &["prediction,probability"]);
    desk.fails("fetch --home hungary --out run", &["holds a run's files"]);
    assert_eq!(trained(desk, "hungary").len(), sent);

    desk.ok("resume --home hungary");
    eventually(|| trained(desk, "hungary").len() > sent);
    desk.ok("withdraw --home hungary");
    assert_has(&join.exits(130), &["withdrawn"]);
    serve.wait_for("its owner has withdrawn it");
    assert_has(&fleet.join("hungary", "").exits(130), &["withdrawn", "fedra resume"]);
    desk.fails("pause --home hungry", &["not a site's home"]);
}

#[test]
fn a_table_in_memory_trains_and_predicts_as_its_file_does() {
    let fleet = Consortium::of_hospitals();
    let (desk, short) = (&fleet.desk, "--set training.rounds=3");
    let text = desk.read("hungary.csv");
    let examples = || {
        let mut lines = text.lines().map(|line| line.split(','));
        Examples::table(lines.next().unwrap(), lines)
    };
    let serve = fleet.serve("run", short);
    let others = ["cleveland", "long-beach", "switzerland"].map(|name| fleet.join(name, ""));
    let site = Site::with_examples(desk.path("hungary"), examples()).invitation(fleet.invitation("hungary"));
    let run = site.out(desk.path("own")).join().unwrap();
    others.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
    desk.simulate("simulated", short);
    assert_eq!(desk.model("own"), desk.model("simulated"));

    let predictor = Predictor::open(run.folder).unwrap();
    let printed: Vec<Value> =
        serde_json::from_str(&desk.ok("predict own --data hungary.csv --json").stdout).unwrap();
    let printed = printed.iter().map(|row| {
        Prediction::Class(row["prediction"].as_str().unwrap().into(), number(&row["probability"]))
    });
    assert_eq!(predictor.predict(&examples()).unwrap(), printed.collect::<Vec<_>>());

    let refusal = |examples| predictor.predict(&examples).unwrap_err().to_string();
    assert_has(&refusal(Examples::table(["age"], [[61]])), &["has no column"]);
    assert_has(
        &refusal(Examples::table(text.lines().next().unwrap().split(','), [[61]])),
        &["examples:1", "1 cell"],
    );
    assert_has(&refusal(Examples::images([1, 1, 1], vec![0], Vec::new()).unwrap()), &["takes a table"]);
}

#[test]
fn images_in_memory_train_and_a_member_that_never_trains_fetches_the_model() {
    let fleet = Consortium::new(Desk::new(), &["phone", "watch"]);
    let desk = &fleet.desk;
    desk.write(
        "job.toml",
        "data.format = 'idx'\ntraining = { rounds = 1000000, learning_rate = 0.5 }\nfederation.min_clients = 1",
    );
    let labels: Vec<u8> = (0..200).map(|index| index % 4).collect();
    let pixels: Vec<u8> =
        labels.iter().flat_map(|&label| (0..4).map(move |at| u8::from(at == label) * 255)).collect();
    let fetch =
        || Fetch::new(desk.path("watch"), desk.path("latest")).invitation(fleet.invitation("watch")).run();
    let _serve = fleet.serve("run", "");
    assert_has(&fetch().unwrap_err().to_string(), &["no model yet"]);

    let examples = Examples::images([1, 2, 2], pixels.clone(), labels.clone()).unwrap();
    let end = &Arc::default();
    std::thread::scope(|scope| {
        let _ending = Ending(Arc::clone(end));
        scope.spawn(|| {
            let site =
                Site::with_examples(desk.path("phone"), examples).invitation(fleet.invitation("phone"));
            site.interrupt(Arc::clone(end)).join()
        });
        fleet.wait_for_round("run", 6);
        let fetched = fetch().unwrap();
        assert!(fetched.rounds >= 5 && !fetched.finished, "{fetched:?}");
    });

    let unlabelled = Examples::images([1, 2, 2], pixels, Vec::new()).unwrap();
    let predictions = Predictor::open(desk.path("latest")).unwrap().predict(&unlabelled).unwrap();
    let is_right = |(prediction, label): (&Prediction, &u8)| matches!(prediction, Prediction::Class(class, _) if *class == label.to_string());
    assert_eq!(predictions.iter().zip(&labels).filter(|&pair| is_right(pair)).count(), 200);

    for (size, pixels, labels) in
        [([1, 2, 2], 5, 1), ([1, 2, 2], 8, 1), ([0, 2, 2], 0, 0), ([usize::MAX, 2, 2], 4, 1)]
    {
        assert!(Examples::images(size, vec![0; pixels], vec![0; labels]).is_err());
    }
}
