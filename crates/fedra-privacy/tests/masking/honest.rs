use fedra_privacy::masking::{Abort, GraphRule, Masks, Step};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::party::*;

/// Plays a sum in which member `i` leaves at step `leaves[i]`, or stays if that is 5 or more.
fn play(rule: GraphRule, leaves: &[u8]) -> Result<(), Abort> {
    let input = |position: u32| vec![position.wrapping_mul(0x9e37_79b9), u32::MAX, 0];
    let mut cohort = Cohort::new(leaves.len() as u32, rule, 1, input);
    let (survivors, sum) = cohort.sum(|position, step| (step as u8) < leaves[position as usize])?;
    assert_eq!(
        sum,
        add(survivors.iter().map(|&position| &cohort.parties[position as usize].input)),
        "{leaves:?}"
    );
    Ok(())
}

fn assert_exact_or_below_threshold(leaves: &[u8]) {
    let enough_stay = leaves.iter().filter(|&&step| step >= 5).count() > 2 * leaves.len() / 3;
    match play(GraphRule::default(), leaves) {
        Ok(()) => assert!(enough_stay, "{leaves:?}"),
        Err(abort) => assert!(!enough_stay && matches!(abort, Abort::TooFew { .. }), "{leaves:?}: {abort}"),
    }
}

#[test]
fn every_way_for_four_members_to_drop_out_gives_the_exact_sum_or_an_abort_below_the_threshold() {
    for code in 0..6u32.pow(4) {
        assert_exact_or_below_threshold(&[1, 6, 36, 216].map(|place| (code / place % 6) as u8));
    }
}

proptest! {
    #![proptest_config(Config { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn so_does_any_way_for_more(leaves in prop::collection::vec(0u8..18, 2..14)) {
        assert_exact_or_below_threshold(&leaves);
    }

    #[test]
    fn a_sparse_graph_gives_the_exact_sum_or_aborts_only_where_a_neighbourhood_is_short(
        leaves in prop::collection::vec(0u8..20, 8..24),
    ) {
        let rule = GraphRule { neighbours: Some(6), ..GraphRule::default() };
        let graph = rule.graph(leaves.len() as u32).unwrap();
        let staying = |owner| graph.holders(owner).filter(|&holder| leaves[holder as usize] >= 5).count();
        let is_short = (0..graph.size).any(|owner| staying(owner) < graph.threshold as usize);
        if let Err(abort) = play(rule, &leaves) {
            prop_assert!(is_short && matches!(abort, Abort::TooFew { .. }), "{}", abort);
        }
    }
}

#[test]
fn a_long_vector_is_unmasked_on_many_threads_and_keys_are_fresh_each_time() {
    let [first, second] = [1, 2].map(|seed| {
        let mut cohort = Cohort::new(4, GraphRule::default(), seed, |position| vec![position; 200_003]);
        let (_, sum) = cohort.sum(|position, step| position != 1 || step < Step::Upload).unwrap();
        assert!(sum.iter().all(|&value| value == 5));
        cohort.parties.remove(0).upload
    });
    assert!(first.iter().zip(&second).filter(|(a, b)| a == b).count() <= 1);
}

#[test]
fn swapping_two_words_of_a_seed_or_changing_the_lane_gives_an_unrelated_mask() {
    let mask = |seed: [u8; 32], lane: &str| {
        let (mut masks, mut words) = (Masks::default(), vec![0u32; 10_000]);
        masks.push(seed.into(), true);
        masks.apply(lane, &mut words);
        words
    };
    let seed: [u8; 32] = std::array::from_fn(|index| index as u8);
    let mut swapped = seed;
    swapped[..8].rotate_left(4);
    let first = mask(seed, "a");
    for other in [mask(swapped, "a"), mask(seed, "b"), first[2048..].to_vec()] {
        let differing: u32 = first.iter().zip(&other).map(|(a, b)| (a ^ b).count_ones()).sum();
        assert!((f64::from(differing) / (32 * other.len()) as f64 - 0.5).abs() < 0.005);
    }
}
