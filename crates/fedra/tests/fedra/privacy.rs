use serde_json::Value;

use crate::harness::{Desk, assert_has};

const SAMPLED: &str = "privacy --sampling-rate 0.01 --steps 1000 --delta 1e-5";

fn account(arguments: &str) -> Value {
    serde_json::from_str(&Desk::new().ok(&format!("{arguments} --json")).stdout).unwrap()
}

#[test]
fn the_calculator_reports_both_epsilons_and_its_inputs() {
    let account = account(&format!("{SAMPLED} --noise-multiplier 1"));
    assert!((1.828..1.832).contains(&account["epsilon"].as_f64().unwrap()), "{account}");
    assert!((2.101..2.102).contains(&account["epsilon_rdp"].as_f64().unwrap()), "{account}");
    for (key, value) in [("noise_multiplier", 1.0), ("sampling_rate", 0.01), ("steps", 1e3), ("delta", 1e-5)]
    {
        assert_eq!(account[key].as_f64(), Some(value), "{key}");
    }
}

#[test]
fn solved_noise_gives_the_same_epsilon_when_typed_back() {
    let schedule = "privacy --sampling-rate 0.1 --steps 100 --delta 1e-5";
    let solved = account(&format!("{schedule} --epsilon 2"));
    assert!((1.999..=2.0).contains(&solved["epsilon"].as_f64().unwrap()), "{solved}");
    assert_eq!(solved["target_epsilon"], 2.0);
    let checked = account(&format!("{schedule} --noise-multiplier {}", solved["noise_multiplier"]));
    assert_eq!(checked["epsilon"], solved["epsilon"]);
}

#[test]
fn the_text_rounds_epsilon_up_and_states_its_assumptions() {
    let desk = Desk::new();
    let text = desk.ok("privacy --sampling-rate 1 --noise-multiplier 2 --steps 100 --delta 1e-3").stdout;
    // The exact value is 27.17602.
    assert_has(&text, &["27.1761", "adding or removing one"]);
    assert_has(&desk.ok(&format!("{SAMPLED} --noise-multiplier 1")).stdout, &["stays secret"]);
}

#[test]
fn the_calculator_refuses_what_it_cannot_bound() {
    let desk = Desk::new();
    desk.fails(&format!("{SAMPLED} --noise-multiplier 0"), &["noise multiplier must be"]);
    desk.fails(&format!("{SAMPLED} --epsilon -1"), &["epsilon must be", "-1"]);
    desk.fails("privacy --sampling-rate NaN --steps 1 --delta 1e-5 --epsilon 1", &["sampling rate", "NaN"]);
    desk.fails("privacy --sampling-rate 1 --steps 1 --delta 1e-40 --epsilon 1", &["delta", "1e-30"]);
    for neither_or_both in ["", "--epsilon 1 --noise-multiplier 1"] {
        let output = desk.command(&format!("{SAMPLED} {neither_or_both}")).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
    }
}
