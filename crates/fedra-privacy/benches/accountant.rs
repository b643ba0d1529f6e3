//! Times the accountant on the reference cases, best of five, and prints a line of JSON for each.

use std::hint::black_box;
use std::time::Instant;

use fedra_privacy::accountant::Accountant;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Case {
    sampling_rate: f64,
    noise_multiplier: f64,
    steps: u64,
    delta: f64,
    #[serde(skip_deserializing)]
    epsilon: f64,
    #[serde(skip_deserializing)]
    seconds: f64,
}

fn main() {
    let cases: Vec<Case> = serde_json::from_str(include_str!("../tests/accountant/reference.json")).unwrap();
    for mut case in cases {
        case.seconds = f64::INFINITY;
        for _ in 0..5 {
            let began = Instant::now();
            let accountant = Accountant::new(case.sampling_rate, case.steps, case.delta).unwrap();
            case.epsilon = black_box(accountant.epsilon(black_box(case.noise_multiplier)).unwrap());
            case.seconds = case.seconds.min(began.elapsed().as_secs_f64());
        }
        println!("{}", serde_json::to_string(&case).unwrap());
    }
}
