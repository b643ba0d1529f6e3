//! The mean of many large updates, each decoded from its bytes, checked and folded as a coordinator
//! does. Prints one JSON line. Arguments: the number of updates, and the values in each.

use std::sync::Arc;
use std::time::Instant;

use fedra_core::wire::Framed;
use fedra_core::{
    Answer, DELTA, Inbox, Pipeline, Reply, Seed, Shape, Shapes, Summing, Ticket, Update, Values,
};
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

    let seconds = [(); 3].map(|()| {
        let began = Instant::now();
        let shapes = Shapes::default().with(DELTA, Shape::Floats(len));
        let inbox = Arc::new(Inbox::new(
            Ticket(1),
            (0..updates as u32).collect(),
            Pipeline::plain(shapes, Summing::Together, Default::default()).into(),
        ));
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
