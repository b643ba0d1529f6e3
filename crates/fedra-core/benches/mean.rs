//! The mean of many large updates, each decoded from its bytes, checked and folded as a coordinator
//! does. Prints one JSON line. Arguments: the number of updates, and the values in each.

use std::sync::Arc;
use std::time::Instant;

use fedra_core::algorithm::Optimizer;
use fedra_core::form::Form;
use fedra_core::inbox::{Inbox, Intake};
use fedra_core::message::{Answer, Reply, Ticket};
use fedra_core::plan::{Aggregation, Weighting};
use fedra_core::seed::Seed;
use fedra_core::update::{DELTA, Shape, Update, Values};
use fedra_core::wire::Framed;
use rand::RngExt;
use rayon::prelude::*;

fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse::<usize>().ok());
    let (updates, len) = (numbers.next().unwrap_or(100), numbers.next().unwrap_or(10_000_000));
    // Two frames in turn are far larger than any cache, like a hundred, and leave memory to be measured.
    let frames = [1, 2].map(|round| {
        let mut stream = Seed(0).stream("benchmark", "", round);
        let update =
            Update::new(600).with(DELTA, Values::Floats((0..len).map(|_| stream.random()).collect()));
        Reply { ticket: Ticket(1), answer: Answer::Update(update) }.to_bytes()
    });
    let aggregation = Aggregation {
        rule: fedra_core::algorithm::Rule::Mean,
        max_norm: None,
        weighting: Weighting::Examples,
        max_examples: None,
        optimizer: Optimizer::Sgd,
        learning_rate: 1.0,
    };
    let seconds = [(); 3].map(|()| {
        let began = Instant::now();
        let form = Form::default().with(DELTA, Shape::Floats(len));
        let inbox =
            Arc::new(Inbox::new(Ticket(1), (0..updates as u32).collect(), form, aggregation, Intake::Sum));
        (0..updates).into_par_iter().for_each(|client| {
            inbox.deliver_bytes(client as u32, Ticket(1), &mut &frames[client % 2][..]).unwrap();
        });
        let mean = inbox.close().totals.take_delta().narrow;
        let seconds = began.elapsed().as_secs_f64();
        assert!((mean.iter().map(|&x| f64::from(x)).sum::<f64>() / len as f64 - 0.5).abs() < 0.01);
        seconds
    });
    println!("{}", serde_json::json!({ "seconds": seconds }));
}
