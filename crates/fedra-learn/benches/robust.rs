//! Each robust rule on 50 updates of a million values, decoded from their bytes first. Prints one JSON line.

use std::time::Instant;

use fedra_core::wire::{Allowance, Framed};
use fedra_core::{Answer, DELTA, Reply, Seed, Shape, Shapes, Ticket, Update, Values};
use fedra_learn::Rule;
use rand::RngExt;
use rayon::prelude::*;

const UPDATES: u32 = 50;
const VALUES: usize = 1_000_000;

fn main() {
    let frame = |client| {
        let mut stream = Seed(0).stream("benchmark", "", client);
        let update =
            Update::new(600).with(DELTA, Values::Floats((0..VALUES).map(|_| stream.random()).collect()));
        Reply { ticket: Ticket(1), answer: Answer::Update(update) }.to_bytes()
    };
    let frames: Vec<_> = (0..UPDATES).map(frame).collect();
    let allowance = Allowance::of(&Shapes::default().with(DELTA, Shape::Floats(VALUES)));
    let time = |rule: Rule| {
        let began = Instant::now();
        let deltas =
            frames.par_iter().map(|frame| match Reply::read(&mut &frame[..], allowance).unwrap().answer {
                Answer::Update(mut update) => update.take_delta(),
                Answer::Declined(why) => panic!("{why}"),
            });
        let deltas: Vec<_> = deltas.collect();
        let combined = rule.combine(&deltas).narrow;
        let seconds = began.elapsed().as_secs_f64();
        assert!((combined.iter().map(|&x| f64::from(x)).sum::<f64>() / VALUES as f64 - 0.5).abs() < 0.01);
        seconds
    };
    let [median, trimmed, krum] =
        [Rule::Median, Rule::TrimmedMean(0.2), Rule::Krum(10)].map(|rule| [(); 3].map(|()| time(rule)));
    println!("{}", serde_json::json!({ "median": median, "trimmed-mean": trimmed, "krum": krum }));
}
