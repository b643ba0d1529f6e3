use fedra_core::{DELTA, Inbox, Pipeline, Refusal, Shape, Shapes, Summing, Ticket, Totals, Update, Values};
use proptest::prelude::*;
use rayon::prelude::*;

use crate::fixtures::*;

const TICKET: Ticket = Ticket(7);

fn inbox(clients: usize, shapes: Shapes) -> Inbox {
    Inbox::new(
        TICKET,
        (0..clients as u32).collect(),
        Pipeline::plain(shapes, Summing::Together, Default::default()).into(),
    )
}

fn total(shapes: &Shapes, updates: &[Update], threads: usize) -> Totals {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
        let inbox = inbox(updates.len(), shapes.clone());
        updates
            .par_iter()
            .enumerate()
            .for_each(|(i, u)| inbox.deliver(i as u32, reply(TICKET, u.clone())).unwrap());
        inbox.close().totals
    })
}

fn floats(len: usize) -> Shapes {
    Shapes::default().with(DELTA, Shape::Floats(len))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_mean_equals_wide_integer_arithmetic_in_any_order(
        clients in prop::collection::vec((0u32..10, 1usize..1000, -8i32..5, prop::array::uniform3(-1f32..1.0)), 1..40),
    ) {
        let clients: Vec<(usize, [f32; 3])> = (clients.into_iter())
            .map(|(zeros, count, exponent, values)| {
                (count * 10usize.pow(zeros.min(7)), values.map(|value| value * 10f32.powi(exponent)))
            })
            .collect();
        let mut updates: Vec<_> = clients.iter().map(|(count, values)| delta(*count, values)).collect();
        let forward = total(&floats(3), &updates, 1).take_delta().narrow;
        updates.reverse();
        prop_assert_eq!(&forward, &total(&floats(3), &updates, 3).take_delta().narrow);

        let step = 2f64.powi(32);
        let weight: usize = clients.iter().map(|(count, _)| count).sum();
        for (i, mean) in forward.iter().enumerate() {
            let terms = clients.iter().map(|(count, v)| (*count as f64 * step * f64::from(v[i])).round_ties_even());
            let exact: i128 = terms.map(|term| term as i128).sum();
            prop_assert_eq!(*mean, (exact as f64 / (weight as f64 * step)) as f32);
        }
    }

    #[test]
    fn a_figure_survives_between_two_huge_ones_that_cancel(mantissa in -1f64..1.0, exponent in -40i32..50) {
        let figure = mantissa * 10f64.powi(exponent);
        let updates = [1e55, figure, -1e55].map(|value| Update::new(1).with("x", Values::Reals(vec![value])));
        let totals = total(&Shapes::default().with("x", Shape::Reals(1)), &updates, 2);
        prop_assert_eq!(totals.reals("x"), [figure]);
    }
}

#[test]
fn a_total_that_outgrows_64_bits_is_carried() {
    // Each update takes the fast path, and 4,096 of them overflow it.
    let updates = vec![delta(500, &[1000.0, -1000.0]); 20_000];
    assert_eq!(total(&floats(2), &updates, 2).take_delta().narrow, [1000.0, -1000.0]);
}

#[test]
fn threads_share_one_sum_of_a_large_model() {
    let len = 600_001;
    let updates: Vec<_> =
        (0..4).map(|k| delta(1, &(0..len).map(|i| (i + k) as f32).collect::<Vec<_>>())).collect();
    let mean = total(&floats(len), &updates, 4).take_delta().narrow;
    assert!(mean.iter().enumerate().all(|(i, &value)| value == i as f32 + 1.5));
}

#[test]
fn a_bad_update_leaves_no_trace() {
    let first = model(&[0.0, 0.0]);
    let bad = [
        (delta(1, &[1.0, f32::NAN]), "tensor `w` holds NaN"),
        (delta(1, &[1.0, f32::NEG_INFINITY]), "tensor `w` holds NaN or infinity"),
        (delta(1, &[1.0, 1e30]), "tensor `w` moved by more"),
        (delta(1, &[1.0]), "has 1 f32 values, not 2"),
        (Update { examples: -199, ..delta(1, &[1.0, 1.0]) }, "claims -199 examples"),
        (Update::new(1), "`delta` is missing"),
        (delta(1, &[1.0, 1.0]).with(DELTA, Values::Floats(vec![1.0, 1.0])), "twice"),
        (delta(1, &[1.0, 1.0]).with("extra", Values::Counts(vec![1])), "`extra` was not asked for"),
        (delta(1, &[1.0, 1.0]).with("mean/loss", Values::Reals(vec![f64::NAN, 1.0])), "is NaN"),
    ];
    for (update, expected) in bad {
        let inbox = inbox(2, Shapes::for_training(first.blueprint()));
        let refusal = inbox.deliver(0, reply(TICKET, update)).unwrap_err();
        assert!(refusal.to_string().contains(expected), "{refusal}");
        inbox.deliver(1, reply(TICKET, delta(5, &[0.25, 0.5]))).unwrap();
        let mut got = inbox.close();
        assert_eq!((got.totals.examples, got.rejections.len()), (5, 1));
        assert_eq!(got.totals.take_delta().narrow, [0.25, 0.5]);
    }
}

#[test]
fn no_reply_counts_twice_or_out_of_turn() {
    let inbox = inbox(2, floats(1));
    let deliver = |client, ticket| inbox.deliver(client, reply(ticket, delta(1, &[1.0])));
    assert_eq!(deliver(0, Ticket(6)), Err(Refusal::Late));
    assert_eq!(deliver(2, TICKET), Err(Refusal::NotAsked));
    assert_eq!(deliver(0, TICKET), Ok(()));
    assert_eq!(deliver(0, TICKET), Err(Refusal::Repeated));
    let got = inbox.close();
    assert_eq!(deliver(1, TICKET), Err(Refusal::Late));
    assert_eq!((got.totals.examples, got.silent), (1, vec![1]));
}
