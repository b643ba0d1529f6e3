use serde_json::Value;

use crate::harness::{Desk, assert_has, assert_near, number};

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

#[test]
fn a_change_to_one_client_s_data_is_accounted_at_half_the_noise() {
    let desk = Desk::new();
    desk.write("job.toml", "model.kind = 'external'\ntraining.rounds = 1");
    // The Gaussian mechanism's closed form at δ = 1e-5, with twice the sensitivity.
    for (epsilon, of_change) in [(1, 2.15), (3, 6.71), (8, 19.1)] {
        let checked = desk.ok(&format!("check job.toml --json --set privacy.epsilon={epsilon}")).stdout;
        let guarantee =
            &serde_json::from_str::<serde_json::Value>(&checked).unwrap()["disclosure"]["privacy"];
        assert_near(number(&guarantee["epsilon_of_change"]), of_change, 0.003 * of_change);
    }
    assert!(
        !desk.ok("check job.toml --set privacy={epsilon=1,noise='local'}").stdout.contains("For a change")
    );
}

#[test]
fn under_privacy_no_cell_changes_how_another_is_read() {
    let desk = Desk::new();
    let rows = |odd: &str| {
        (0..200)
            .map(|row| {
                format!("{};{}\n", if row == 0 { odd.into() } else { format!("1.{:03}", 5 * row) }, row / 100)
            })
            .collect::<String>()
    };
    desk.write("job.toml", "data = { label = 'y', decimal = '.', ranges.x = [1, 2] }\nprivacy = { unit = 'record', epsilon = 5 }\nsimulation.sites.a = 'a.csv'");
    for (run, odd) in [("point", "1.5"), ("comma", "1,5")] {
        desk.write("a.csv", format!("x;y\n{}", rows(odd)));
        assert_eq!(
            desk.simulate(run, "")["warnings"].to_string().contains("`1.005` is read as 1.005"),
            run == "comma"
        );
    }
    assert!(desk.model("point") == desk.model("comma"));
    desk.fails("check job.toml --set data.decimal=", &["could be 1.005 or 1005", "`decimal`"]);
}
