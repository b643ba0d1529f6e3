use fedra_privacy::masking::{Abort, Aggregator, GraphRule, Parcel, Prompt, Seating, Step};
use fedra_privacy::{Digest, SigningKey};

use crate::party::*;

fn parcels(cohort: &Cohort, position: u32) -> Vec<Parcel> {
    match cohort.aggregator.prompt(position).unwrap() {
        Prompt::Share(parcels) | Prompt::Upload(parcels) | Prompt::Unmask(parcels) => parcels,
        other => panic!("{other:?} has no parcels"),
    }
}

fn seating(cohort: &Cohort) -> Seating {
    let Some(Prompt::Advertise(seating)) = cohort.aggregator.prompt(0) else {
        panic!("it is not the first step")
    };
    seating
}

/// The coordinator wants both secrets of member 0, so it tells some that 0 survived and the others that it did not.
#[test]
fn conflicting_survivor_lists_never_release_both_kinds_of_share() {
    for told_it_survived in 1..=7 {
        let mut cohort = Cohort::of(7).until(Step::Confirm);
        let believes = |position: u32| position < told_it_survived;
        let signatures: Vec<Parcel> = (0..7)
            .map(|from| {
                let list = (0..7).map(|member| member > 0 || believes(from)).collect();
                Parcel { from, bytes: cohort.parties[from as usize].answer(Prompt::Confirm(list)).unwrap() }
            })
            .collect();
        let mut released = [0, 0];
        for position in 0..7 {
            // Those of its own side first, then the others' to make up the number.
            let mut shown: Vec<_> =
                signatures.iter().filter(|parcel| parcel.from != position).cloned().collect();
            shown.sort_by_key(|parcel| believes(parcel.from) != believes(position));
            shown.truncate(4);
            released[usize::from(believes(position))] +=
                u32::from(cohort.parties[position as usize].answer(Prompt::Unmask(shown)).is_ok());
        }
        let side = |size: u32| if size >= 5 { size } else { 0 };
        assert_eq!(released, [side(7 - told_it_survived), side(told_it_survived)]);
    }
}

#[test]
fn a_member_refuses_a_list_that_omits_it_is_too_short_or_invents_a_survivor() {
    let refusal = |list: [bool; 4]| {
        let mut cohort = Cohort::of(4).until(Step::Share);
        let answers = cohort.answers(|position| position != 3);
        cohort.aggregator.advance(answers).unwrap();
        cohort.until(Step::Confirm).parties[0].answer(Prompt::Confirm(list.to_vec())).unwrap_err()
    };
    assert_eq!(refusal([false, true, true, false]), Abort::Survivors);
    assert_eq!(refusal([true, true, true, true]), Abort::Survivors);
    assert_eq!(
        refusal([true, true, false, false]),
        Abort::TooFew { step: Step::Confirm, left: 2, needed: 3 }
    );
}

#[test]
fn a_member_refuses_too_few_neighbours_or_one_counted_twice_at_every_step() {
    type Wrap = fn(Vec<Parcel>) -> Prompt;
    for (step, wrap) in
        [(Step::Share, Prompt::Share as Wrap), (Step::Upload, Prompt::Upload), (Step::Unmask, Prompt::Unmask)]
    {
        for copies in [1, 2] {
            let mut cohort = Cohort::of(4).until(step);
            let shown = vec![parcels(&cohort, 0).remove(0); copies];
            assert!(cohort.parties[0].answer(wrap(shown)).is_err(), "{step}");
        }
    }
}

#[test]
fn a_member_refuses_a_swapped_key_a_cohort_of_one_and_a_cohort_below_its_own_minimum() {
    let stranger = SigningKey::generate().public();
    let lies: [&dyn Fn(&mut Seating); 5] = [
        &|seating| seating.peers[2].key = stranger,
        &|seating| seating.peers[0].key = stranger,
        &|seating| seating.peers[2].key = seating.peers[1].key,
        &|seating| (seating.size, _) = (1, seating.peers.split_off(1)),
        &|seating| seating.position = 9,
    ];
    for lie in lies {
        let mut cohort = Cohort::of(4);
        let mut seating = seating(&cohort);
        lie(&mut seating);
        assert!(matches!(cohort.parties[0].answer(Prompt::Advertise(seating)), Err(Abort::Seating(_))));
    }
    let mut cohort = Cohort::of(4);
    cohort.parties[0].minimum = 5;
    let seating = seating(&cohort);
    assert!(matches!(
        cohort.parties[0].answer(Prompt::Advertise(seating)),
        Err(Abort::TooFew { needed: 5, .. })
    ));

    let mut cohort = Cohort::of(4).until(Step::Share);
    let mut adverts = parcels(&cohort, 0);
    adverts[1].bytes[40] ^= 1;
    let forged = Abort::Forged { step: Step::Advertise, peer: "p2".into() };
    assert_eq!(cohort.parties[0].answer(Prompt::Share(adverts)), Err(forged));
}

#[test]
fn a_coordinator_cannot_lower_the_threshold() {
    let mut cohort = Cohort::of(7);
    let lowered = GraphRule { threshold: Some(4), ..GraphRule::default() }.graph(7).unwrap();
    let mut aggregator = Aggregator::new(&TASK, 1, lowered, 2, seating(&cohort).peers);
    aggregator.advance(cohort.answers(|position| position < 4)).unwrap();
    let abort = cohort.parties[0].answer(aggregator.prompt(0).unwrap());
    assert_eq!(abort, Err(Abort::TooFew { step: Step::Share, left: 4, needed: 5 }));
}

#[test]
fn a_message_of_another_attempt_is_refused_at_every_step() {
    for step in [Step::Share, Step::Upload, Step::Unmask] {
        let earlier = Cohort::new(4, GraphRule::default(), 2, |_| vec![0]).until(step);
        let abort = Cohort::of(4).until(step).parties[0].answer(earlier.aggregator.prompt(0).unwrap());
        assert!(matches!(abort, Err(Abort::Forged { .. })), "{step}");
    }
}

#[test]
fn a_member_that_was_given_another_model_and_its_peers_refuse_each_other() {
    let mut cohort = Cohort::of(4);
    cohort.parties[2].task = Digest([8; 32]);
    let adverts = (0..4)
        .map(|at| (at, cohort.parties[at as usize].answer(cohort.aggregator.prompt(at).unwrap()).unwrap()));
    let adverts: std::collections::BTreeMap<_, _> = adverts.collect();
    assert!(!cohort.aggregator.is_genuine(2, &adverts[&2]));
    cohort.aggregator.advance(adverts).unwrap();
    for position in 0..4 {
        let abort = cohort.parties[position as usize].answer(cohort.aggregator.prompt(position).unwrap());
        assert!(matches!(abort, Err(Abort::Forged { .. })));
    }
}

#[test]
fn a_false_share_gives_an_abort_and_never_a_wrong_sum() {
    let mut cohort = Cohort::of(4).until(Step::Unmask);
    let mut released = cohort.answers(|_| true);
    released.get_mut(&0).unwrap()[32] ^= 1;
    cohort.aggregator.advance(released).unwrap();
    assert_eq!(cohort.aggregator.unmasking().err(), Some(Abort::Shares("p1".into())));
}

#[test]
fn a_member_s_own_minimum_holds_even_after_it_has_uploaded() {
    let cohort = || {
        let mut cohort = Cohort::of(7);
        cohort.parties[0].minimum = 7;
        cohort
    };
    assert_eq!(cohort().sum(|_, _| true).unwrap().1, [21; 4]);

    // The other five could unmask its input without it, so they are the ones who must refuse.
    let mut cohort = cohort().until(Step::Confirm);
    for party in &mut cohort.parties[..6] {
        let abort = party.answer(Prompt::Confirm((0..7).map(|member| member < 6).collect()));
        assert_eq!(abort, Err(Abort::TooFew { step: Step::Confirm, left: 6, needed: 7 }));
    }
}
