//! Figures without noise: none leaves a site with `min_count` for a few people, or for a set close to an earlier one.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Consortium;
use crate::harness::*;

/// Twenty people to a column, each with a power of two of their own, so that a sum spells out who is in it.
const PEOPLE: usize = 60;
const MIN_COUNT: u32 = 10;

/// One site whose people each have two visits.
pub fn ward(policy: &str) -> Consortium {
    let consortium = Consortium::new(Desk::new(), &["ward"]);
    let rows = (0..2 * PEOPLE).map(|row| {
        let bits = [0, 1, 2].map(|column| u32::from(row % PEOPLE / 20 == column) << (row % 20));
        format!("p{0},{1},{2},{3},{0}\n", row % PEOPLE, bits[0], bits[1], bits[2])
    });
    consortium.desk.write("ward.csv", format!("patient,a,b,c,y\n{}", rows.collect::<String>()));
    let data = "task = 'regression', label = 'y', features = ['a', 'b', 'c'], min_count = 10, split_seed = 1";
    consortium.desk.write("job.toml", format!("data = {{ {data} }}\ntraining.rounds = 1"));
    consortium.desk.write("ward/policy.toml", policy);
    consortium
}

fn strict_ward() -> Consortium {
    ward("min_count = 10\nsubject = 'patient'")
}

/// The people in each column's sum that the survey of `run` sent, as bits.
fn surveyed(desk: &Desk, run: &str) -> [u64; 3] {
    let sent = desk.lines(&format!("{run}-site/sent.jsonl"));
    [0, 1, 2].map(|column| (number(&sent[1]["lanes"]["figures"][3 * column + 1]) as u64 / 2) << (20 * column))
}

fn held_out_people(desk: &Desk, run: &str, part: &str) -> u32 {
    let sent = desk.lines(&format!("{run}-site/sent.jsonl"));
    sent.last().unwrap()["lanes"][format!("{part}/counts")][0].as_u64().unwrap_or(0) as u32 / 2
}

#[test]
fn no_pair_of_jobs_gets_a_small_or_a_close_set_out() {
    let (mut random, mut outcomes) = (random(15), [0; 2]);
    for _ in 0..12 {
        let (consortium, mut released) = (strict_ward(), Vec::<u64>::new());
        let (seed, test) =
            (random.random_range(0..1000), *[0.0, 0.02, 0.3, 0.5, 0.85, 0.97].choose(&mut random).unwrap());
        for run in ["one", "two", "three"] {
            let person = random.random_range(0..20);
            let changes = [
                String::new(),
                format!("--set data.test_fraction={}", test + random.random_range(0.0..0.029)),
                format!("--set data.validation_fraction={}", random.random_range(0.0..(1.0 - test) / 2.0)),
                format!("--set data.split_seed={}", seed + 1),
                format!("--set data.missing.y=[{person}]"),
                format!("--set data.missing.a=[{}]", 1 << person),
            ];
            let change = changes.choose(&mut random).unwrap();
            let job = format!("--set data.split_seed={seed} --set data.test_fraction={test} {change}");
            let outcome = consortium.try_job(run, &job);
            outcomes[usize::from(outcome.is_ok())] += 1;
            if let Err(log) = outcome {
                assert_has(&log, &["min_count"]);
                continue;
            }
            let trained: u64 = surveyed(&consortium.desk, run).iter().sum();
            let held_out = ["test", "validation"].map(|part| held_out_people(&consortium.desk, run, part));
            let differences = released.iter().map(|earlier| (earlier ^ trained).count_ones());
            // A person whose `a` is missing still trains, but is in no column's sum.
            for people in differences.chain(held_out).chain([trained.count_ones() + 1]) {
                assert!(!(1..MIN_COUNT).contains(&people), "{job}: {people} people");
            }
            released.push(trained);
        }
    }
    assert!(outcomes.iter().all(|&jobs| jobs >= 8), "{outcomes:?}");
}

#[test]
fn a_second_job_that_moves_one_person_is_declined_and_the_same_or_a_far_one_is_not() {
    let consortium = strict_ward();
    let desk = &consortium.desk;
    consortium.try_job("first", "--set data.test_fraction=0.4").unwrap();
    let first: u64 = surveyed(desk, "first").iter().sum();
    let person = first.trailing_zeros();
    let attempts = [
        (format!("missing.y=[{}]", person), "by only 1 person"),
        (format!("missing.a=[{}]", 1 << person), "by only 1 person, in "),
        ("test_fraction=0.45".into(), "training rows differ"),
        ("test_fraction=0.99999".into(), "training rows are those of only 1 person"),
    ];
    for (index, (setting, detail)) in attempts.into_iter().enumerate() {
        let log = consortium.try_job(
            &format!("close-{index}"),
            &format!("--set data.test_fraction=0.4 --set data.{setting}"),
        );
        assert_has(&log.unwrap_err(), &[detail, "fedra approve"]);
        assert!(!desk.read("serve.log").contains("person"));
    }
    consortium.try_job("same", "--set data.test_fraction=0.4 --set training.rounds=2").unwrap();
    consortium.try_job("far", "--set data.test_fraction=0.4 --set data.split_seed=2").unwrap();
    // One more patient in a later export is as close as one fewer.
    desk.edit("ward.csv", |rows| rows.replacen("\n", "\nnew,0,0,0,7\n", 1));
    assert_has(
        &consortium.try_job("later", "--set data.test_fraction=0.4").unwrap_err(),
        &["by only 1 person"],
    );
}

#[test]
fn no_job_makes_a_site_look_small_or_trains_on_a_few_of_its_rows() {
    let (consortium, few_subjects) =
        (Consortium::of_hospitals(), "--set data.subject=cp --set data.features=[chol]");
    let job = format!("{SECURE} --set data.min_count=10");
    consortium.desk.write("hungary/policy.toml", "min_count = 10");
    let attempts = [
        ("--set data.test_fraction=0.99999", "only 1 person"),
        (few_subjects, "are those of only"),
        ("--set training.steps=2 --set training.batch_size=1", "`batch_size` is 2"),
        ("--set training.class_weight={0=0}", "class_weight"),
        (
            "--set data.task=multiclass --set data.positive= --set data.negative= --set data.label=age --set data.features=[chol] --set data.levels.age=[28,29]",
            "are those of only",
        ),
    ];
    for (index, (settings, words)) in attempts.into_iter().enumerate() {
        let _serve = consortium.serve(&format!("run-{index}"), &format!("{job} {settings}"));
        assert_has(&consortium.join("hungary", "--dry-run").exits(1), &[words]);
    }
    // A site that really is small hides in a secure sum, and only there.
    consortium.desk.edit("hungary.csv", |rows| rows.lines().take(8).collect::<Vec<_>>().join("\n"));
    for (run, job, code) in [("masked", &*job, 0), ("open", "--set data.min_count=10", 1)] {
        let _serve = consortium.serve(run, job);
        consortium.join("hungary", "--dry-run").exits(code);
    }
}

#[test]
fn a_held_out_part_of_a_few_people_is_withheld_and_the_other_is_not() {
    let consortium = strict_ward();
    consortium.try_job("run", "--set data.test_fraction=0.3 --set data.validation_fraction=0.1").unwrap();
    let desk = &consortium.desk;
    let [test, validation] = ["test", "validation"].map(|part| held_out_people(desk, "run", part));
    let trained = surveyed(desk, "run").iter().sum::<u64>().count_ones();
    // Their ten rows or more would have passed a rule that counts rows.
    assert!(
        test >= MIN_COUNT && validation == 0 && (5..MIN_COUNT).contains(&(PEOPLE as u32 - trained - test)),
        "{test} {trained}"
    );
    assert_has(&desk.read("ward.log"), &["validation rows here are those of fewer than 10 people"]);
}

#[test]
fn the_policy_s_subject_binds_every_job_and_is_never_an_input() {
    let consortium = ward("subject = 'Patient'");
    let attempts = [
        ("features=[a,patient]", "more than telling people apart"),
        ("label=PATIENT", "more than telling people apart"),
        ("subject=c --set data.features=[a]", "by another column"),
        ("missing.patient=[p7]", "`missing` values for the column"),
        ("columns=[x,a,b,c,y]", "by position"),
    ];
    for (index, (setting, reason)) in attempts.into_iter().enumerate() {
        assert_has(
            &consortium.try_job(&format!("run-{index}"), &format!("--set data.{setting}")).unwrap_err(),
            &[reason],
        );
    }
    // Both of a person's visits fall on one side, or a sum would be odd.
    consortium.try_job("silent", "--set data.test_fraction=0.5").unwrap();
    consortium.try_job("named", "--set data.test_fraction=0.5 --set data.subject=patient").unwrap();
    assert_eq!(surveyed(&consortium.desk, "silent"), surveyed(&consortium.desk, "named"));
}

#[test]
fn without_a_policy_a_site_warns_and_goes_on() {
    let consortium = ward("");
    std::fs::remove_file(consortium.desk.path("ward/policy.toml")).unwrap();
    consortium.try_job("run", "--set data.test_fraction=0.99999").unwrap();
    assert_has(&consortium.desk.read("ward.log"), &["has no policy.toml", "those of only 1 person"]);
}

#[test]
fn a_token_noise_a_rare_class_and_a_strong_decay_are_held() {
    let consortium = ward("min_count = 10");
    let ranges = "--set data.ranges={a=[0,1e6],b=[0,1e6],c=[0,1e6],y=[0,60]} --set data.include=['y<3'] --set data.test_fraction=0";
    let others = Vec::from_iter((1..PEOPLE).map(|it| it.to_string())).join(",");
    let attempts = [
        (format!("{ranges} --set privacy={{noise='local',noise_multiplier=0.001}}"), "are those of only"),
        (format!("{ranges} --set privacy={{unit='record',epsilon=1000}}"), "are those of only"),
        (
            format!("--set data.task=binary --set data.positive=[0] --set data.negative=[{others}]"),
            "One class of `y`",
        ),
        (
            "--set training={batch_size=19,learning_rate=0.001,weight_decay=1000}".into(),
            "last batch has only 1",
        ),
        (
            "--set training={rounds=2,batch_size=19,schedule=[1e-9,0.001],weight_decay=1000}".into(),
            "last batch has only 1",
        ),
    ];
    for (index, (settings, words)) in attempts.into_iter().enumerate() {
        let _serve = consortium.serve(&format!("run-{index}"), &settings);
        assert_has(&consortium.join("ward", "--dry-run").exits(1), &[words]);
    }
}

#[test]
fn two_jobs_cannot_differ_by_a_row_of_a_batch_or_by_a_value_of_a_former_label() {
    let batch = |size| format!("--set training.steps=1 --set training.batch_size={size}");
    let as_feature = "--set data.label=a --set data.features=[y] --set data.missing.y=[7]";
    for (first, second, words) in [
        (batch(20), batch(21), "rows in a turn"),
        (String::new(), as_feature.into(), "who has a value for `y`"),
    ] {
        let (consortium, whole) = (ward("min_count = 10"), "--set data.test_fraction=0");
        consortium.try_job("one", &format!("{whole} {first}")).unwrap();
        assert_has(&consortium.try_job("two", &format!("{whole} {second}")).unwrap_err(), &[words]);
    }
}

#[test]
fn a_secure_sum_does_not_train_on_a_class_that_is_rare_at_all_sites() {
    let consortium = Consortium::of_hospitals();
    consortium.desk.write("hungary/policy.toml", "min_count = 10");
    let others = Vec::from_iter((29..80).map(|age| age.to_string())).join(",");
    let aim = format!(
        "--set data.label=age --set data.features=[chol] --set data.positive=[28] --set data.negative=[{others}]"
    );
    let serve = consortium
        .serve("run", &format!("{SECURE} --set data.min_count=10 --set data.test_fraction=0 {aim}"));
    let _sites = consortium.join_all("run");
    serve.wait_for("fewer training rows of one class");
}

#[test]
fn validation_rows_are_reported_on_without_test_rows() {
    let consortium = strict_ward();
    consortium.try_job("run", "--set data.test_fraction=0 --set data.validation_fraction=0.4").unwrap();
    assert!(held_out_people(&consortium.desk, "run", "validation") >= MIN_COUNT);
}
