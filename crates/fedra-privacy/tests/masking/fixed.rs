//! A fixed cohort, whose sums take one trip.

use std::collections::BTreeMap;

use fedra_privacy::masking::{Abort, FixedCohort, FixedMember, Parcel, Peer, Prompt};
use fedra_privacy::{Digest, SecretRng, SigningKey};
use rand::SeedableRng;

use crate::party::{TASK, add};

const RUN: Digest = Digest([1; 32]);

fn identity(position: u32) -> SigningKey {
    SigningKey::from_seed(&[position as u8; 32])
}

fn cohort(size: u32, attempt: u64) -> FixedCohort {
    let peer = |position| Peer { position, name: format!("p{position}"), key: identity(position).public() };
    FixedCohort::new(&RUN, attempt, (0..size).map(peer).collect())
}

fn seat(cohort: &FixedCohort, position: u32, minimum: usize) -> Result<(FixedMember, Vec<u8>), Abort> {
    let Some(Prompt::Advertise(seating)) = cohort.prompt(position) else { panic!("keys come first") };
    let rng = &mut SecretRng::seed_from_u64(seating.attempt << 16 | u64::from(position));
    FixedMember::new(&identity(position), &RUN, minimum, seating, rng)
}

/// Each member, with the others' adverts.
fn agree(size: u32, attempt: u64) -> Vec<(FixedMember, Vec<Parcel>)> {
    let mut cohort = cohort(size, attempt);
    let (members, adverts): (Vec<_>, Vec<_>) = (0..size).map(|at| seat(&cohort, at, 2).unwrap()).unzip();
    cohort.advance((0..).zip(adverts).collect()).unwrap();
    let others = (0..size).map(|position| match cohort.prompt(position) {
        Some(Prompt::Upload(parcels)) => parcels,
        _ => panic!("the upload is next"),
    });
    members.into_iter().zip(others).collect()
}

fn upload((member, adverts): &mut (FixedMember, Vec<Parcel>), serial: u64, question: &Digest) -> Vec<u32> {
    let mut input = vec![1; 8];
    member.masks(adverts, serial, question).unwrap().apply("input", &mut input);
    input
}

#[test]
fn masks_cancel_in_every_sum_and_never_repeat() {
    for size in [2, 3, 9] {
        let (mut members, mut seen) = (agree(size, 1), std::collections::BTreeSet::from([vec![1; 8]]));
        for serial in 1..5 {
            let uploads = Vec::from_iter(members.iter_mut().map(|member| upload(member, serial, &TASK)));
            assert_eq!(add(uploads.iter()), [size; 8]);
            assert_ne!(add(uploads[1..].iter()), [size - 1; 8]);
            assert!(uploads.into_iter().all(|upload| seen.insert(upload)));
        }
    }
}

#[test]
fn a_member_that_was_asked_another_question_spoils_the_sum() {
    let questions = [TASK, TASK, Digest([8; 32])];
    let uploads =
        Vec::from_iter(agree(3, 1).iter_mut().zip(&questions).map(|(it, asked)| upload(it, 1, asked)));
    assert!(add(uploads.iter()).iter().all(|&total| total != 3));
}

#[test]
fn a_member_masks_one_input_under_a_serial() {
    let (mut member, adverts) = agree(3, 1).remove(0);
    assert!(member.masks(&adverts, 5, &TASK).is_ok());
    assert!([5, 4].iter().all(|&serial| member.masks(&adverts, serial, &Digest([8; 32])).is_err()));
}

#[test]
fn keys_that_are_lacking_altered_or_of_an_earlier_agreement_are_refused() {
    let stale = agree(3, 1).remove(0).1;
    type Cheat<'a> = &'a dyn Fn(&mut Vec<Parcel>);
    let cheats: [Cheat; 4] = [
        &|adverts| _ = adverts.pop(),
        &|adverts| adverts[1].bytes[0] ^= 1,
        &|adverts| adverts[1].bytes = adverts[0].bytes.clone(),
        &|adverts| adverts[1] = stale[1].clone(),
    ];
    for cheat in cheats {
        let (mut member, mut adverts) = agree(3, 2).remove(0);
        cheat(&mut adverts);
        assert!(member.masks(&adverts, 1, &TASK).is_err());
    }
}

#[test]
fn nobody_goes_on_with_too_few() {
    let mut cohort = cohort(3, 1);
    assert!(seat(&cohort, 0, 4).is_err());
    let two = BTreeMap::from_iter((0..2).map(|at| (at, seat(&cohort, at, 2).unwrap().1)));
    assert!(cohort.advance(two).is_err());
}
