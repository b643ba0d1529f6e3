//! `fedra audit`: the attacks succeed where there is a leak, and only there.

use rand::RngExt;
use serde_json::Value;

use crate::harness::{Desk, assert_has, assert_near, number, random};

const IMAGES: &str = r#"
seed = 1
data = { format = "idx" }
model = { kind = "mlp", hidden = [32] }
training = { rounds = 3, clients_per_round = 5, batch_size = 10, learning_rate = 0.1 }
simulation = { data = "images", partition = { kind = "iid", clients = 20 } }
"#;

const TABLE: &str = r#"
seed = 1
data = { task = "binary", label = "ill", positive = [1], negative = [0], test_fraction = 0.5 }
model = { kind = "linear" }
training = { rounds = 2, batch_size = 10, learning_rate = 0.1 }
simulation = { data = "rows.csv", partition = { kind = "iid", clients = 2 } }
"#;

fn images(count: u32) -> Desk {
    let desk = Desk::new();
    desk.write_images("images", 2, count);
    desk.write("job.toml", IMAGES);
    desk
}

/// The findings, with time enough that a slow machine gets the same.
fn audit(desk: &Desk, arguments: &str) -> Value {
    serde_json::from_str(&desk.ok(&format!("audit job.toml --json --seconds 600 {arguments}")).stdout)
        .unwrap()
}

fn inversion<'a>(findings: &'a Value, target: &str) -> &'a Value {
    findings["inversion"].as_array().unwrap().iter().find(|attack| attack["target"] == target).unwrap()
}

/// Overrides that turn on this mechanism with this `strength`.
fn private(mechanism: &str, strength: &str) -> String {
    let kind = match mechanism {
        "record" => "unit=record".into(),
        "distributed" => {
            "unit=client --set privacy.noise=distributed --set secure_aggregation.enabled=true".into()
        }
        noise => format!("unit=client --set privacy.noise={noise}"),
    };
    format!("--set privacy.{kind} --set privacy.{strength} --set privacy.delta=1e-5 --set privacy.clip=0.05")
}

#[test]
fn one_image_is_recovered_and_drawn_under_its_original() {
    let desk = images(400);
    let findings = audit(&desk, "--out audit");
    assert_eq!((&findings, &findings["format"]), (&desk.json("audit/audit.json"), &1.into()));
    assert_eq!(inversion(&findings, "one_example")["picked"], 100);
    assert_has(inversion(&findings, "protected")["skipped"].as_str().unwrap(), &["no [privacy]"]);
    assert_eq!(inversion(&findings, "aggregate")["examples"], 100);

    let file = std::io::Cursor::new(std::fs::read(desk.path("audit/reconstructions.png")).unwrap());
    let mut reader = png::Decoder::new(file).read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    let line = reader.next_frame(&mut pixels).unwrap().line_size;
    // Within a margin of 16, each image is 80 pixels high with a gap of 4.
    let (originals, reconstructions) =
        (&pixels[16 * line..][..80 * line], &pixels[100 * line..][..80 * line]);
    assert!(originals.iter().zip(reconstructions).all(|(a, b)| a.abs_diff(*b) <= 1));
    assert!(originals.iter().any(|&value| value < 20) && originals.iter().any(|&value| value > 240));
}

#[test]
fn an_image_is_recovered_through_convolutions() {
    let findings = audit(&images(400), "--set model.kind=cnn");
    let attack = inversion(&findings, "one_example");
    // These images differ within a class only by single pixels' noise, of which pooling loses some.
    assert!(attack["beats_chance"] == true && number(&attack["likeness"]) > 0.8, "{attack}");
}

#[test]
fn a_small_batch_leaks_more_than_the_aggregate() {
    let findings = audit(&images(60), "--set training.clients_per_round=20");
    let (client, aggregate) = (inversion(&findings, "client"), inversion(&findings, "aggregate"));
    assert_eq!((&client["examples"], &client["beats_chance"]), (&3.into(), &true.into()), "{client}");
    assert!(number(&client["likeness"]) > number(&aggregate["likeness"]) + 0.05, "{findings}");
}

#[test]
fn every_mechanism_defeats_the_attacks_at_epsilon_one_and_none_without_real_noise() {
    let desk = images(400);
    for mechanism in ["local", "central", "distributed", "record"] {
        let strong = audit(&desk, &private(mechanism, "epsilon=1"));
        let (attack, canaries) = (inversion(&strong, "protected"), &strong["canaries"]);
        assert!(attack["trials"] == 100 && attack["beats_chance"] == false, "{mechanism}: {attack}");
        assert_eq!(inversion(&strong, "one_example")["picked"], 100);
        assert_near(number(&canaries["claimed_epsilon"]), 1.0, 0.01);
        assert!(number(&canaries["lower_bound"]) < 1.0, "{mechanism}: {canaries}");

        let weak = audit(&desk, &private(mechanism, "noise_multiplier=0.002"));
        assert_eq!(inversion(&weak, "protected")["beats_chance"], true, "{mechanism}: {weak}");
        assert!(number(&weak["canaries"]["lower_bound"]) > 0.8, "{mechanism}: {weak}");
    }
}

#[test]
fn rows_come_back_in_their_own_units_and_formulas_stay_text() {
    let (desk, mut random) = (Desk::new(), random(2));
    let rows: Vec<String> = (0..200)
        .map(|row| {
            format!("2024-03-{},{},{}", 10 + row % 20, ["=1+1", "@sum"][row % 2], -500 + 7 * row as i32)
        })
        .collect();
    let lines = rows.iter().map(|row| format!("{row},{}\n", random.random_range(0..2)));
    desk.write("rows.csv", format!("day,note,score,ill\n{}", lines.collect::<String>()));
    desk.write("job.toml", TABLE);
    let outcome = desk.ok("audit job.toml --out audit");
    assert_has(&outcome.stdout, &["recovered", "proves nothing"]);
    assert_has(&outcome.stderr, &["reconstructions.csv holds real records"]);

    let table = desk.read("audit/reconstructions.csv");
    assert!(
        table.starts_with("update,pair,row,day,note,score\n")
            && !table.contains(",=")
            && !table.contains(",@")
    );
    let exact = table.lines().filter(|line| line.starts_with("one example"));
    let exact: Vec<_> = exact.map(|line| line.splitn(4, ',').last().unwrap().replace('\'', "")).collect();
    assert_eq!(exact.len(), 20);
    assert!(exact.chunks(2).all(|pair| pair[0] == pair[1] && rows.contains(&pair[0])), "{table}");
}

#[test]
fn membership_shows_only_once_the_model_has_memorised() {
    let (desk, mut random) = (Desk::new(), random(3));
    let mut text = (0..40).map(|column| format!("x{column},")).collect::<String>() + "ill\n";
    for _ in 0..300 {
        text.extend((0..40).map(|_| format!("{},", random.random::<f32>())));
        text += ["0\n", "1\n"][random.random_range(0..2)];
    }
    desk.write("rows.csv", text);
    desk.write("job.toml", TABLE.replace(r#""linear""#, r#""mlp", hidden = [64]"#));
    let barely = &audit(&desk, "--set training.learning_rate=1e-6")["membership"];
    assert!(number(&barely["interval"][0]) < 0.5 && number(&barely["interval"][1]) > 0.5, "{barely}");
    let long = &audit(&desk, "--set training.rounds=100")["membership"];
    assert!(long["beats_chance"] == true && number(&long["auc"]) > 0.7, "{long}");
}

#[test]
fn endless_training_is_cut_short_and_said_to_be() {
    let desk = images(400);
    let rounds = desk.ok("audit job.toml --seconds 1 --set training.rounds=1000000").stdout;
    assert_has(&rounds, &["raise --seconds"]);
    let steps = desk.ok("audit job.toml --seconds 1 --set training.steps=1000000000").stdout;
    assert_has(&steps, &["The aggregate update was not tested: there was too little time"]);
}

#[test]
fn only_an_audit_that_could_have_failed_clears_a_job() {
    let desk = Desk::with_hospitals();
    desk.write("job.toml", desk.read("private.toml"));
    let said = |arguments: &str| {
        let findings = audit(&desk, &format!("--set training.rounds=2 {arguments}"));
        format!("{} {}", findings["conclusion"], findings["advice"])
    };
    assert_has(
        &said("--set privacy.delta=1e-3 --set privacy.epsilon=0.5"),
        &["ε was not refuted", "no reason to change"],
    );
    assert_has(
        &said("--set privacy.epsilon=8"),
        &["too large to test", "at most 3.5", "does not clear the job"],
    );
    let sampled = "--set privacy={epsilon=1} --set training.fraction=0.5 --set secure_aggregation=";
    assert_has(&said(sampled), &["a secret sample would then earn no credit"]);
}

#[test]
fn an_earlier_audit_is_never_overwritten() {
    let desk = images(100);
    desk.write("kept/audit.json", "earlier");
    desk.fails("audit job.toml --out kept", &["would overwrite its audit.json"]);
    assert_eq!(desk.read("kept/audit.json"), "earlier");
    assert_eq!(audit(&desk, ""), audit(&desk, ""));
    assert_eq!(std::fs::read_dir(desk.path("runs")).unwrap().count(), 2);
}

#[test]
fn canaries_test_shared_and_correlated_noise_noisy_metrics_and_the_noise_of_an_external_model() {
    let (desk, external) = (Desk::with_hospitals(), Desk::new());
    desk.write("job.toml", desk.read("private.toml"));
    external.write("job.toml", "model.kind = 'external'\ntraining.rounds = 8");
    let shared = "--set privacy.noise=distributed --set training={rounds=8}";
    let scored = audit(&desk, &format!("{shared} --set privacy.metrics=noisy"));
    assert!(number(&scored["metrics_canaries"]["lower_bound"]) < 1.0, "{scored}");
    let jobs = [
        (&desk, shared),
        (&external, "--set privacy.unit=record"),
        (&external, "--set privacy={correlated=true,min_separation=4} --set training.clients_per_round=100"),
    ];
    for (desk, job) in jobs {
        let strong = &audit(desk, &format!("{job} --set privacy.epsilon=1"))["canaries"];
        assert_near(number(&strong["claimed_epsilon"]), 1.0, 0.01);
        assert!(number(&strong["lower_bound"]) < 1.0, "{job}: {strong}");
        let weak = &audit(
            desk,
            &format!("{job} --set privacy.epsilon=1e6 --set privacy.noise_multiplier=0.02"),
        )["canaries"];
        assert!(number(&weak["lower_bound"]) > 0.8, "{job}: {weak}");
    }
}

#[test]
fn an_external_model_is_refused() {
    let desk = Desk::new();
    desk.write("job.toml", "model = { kind = \"external\" }\ntraining = { rounds = 1 }");
    desk.fails("audit job.toml", &["is external", "needs a built-in network"]);
    assert!(!desk.path("runs").exists());
}
