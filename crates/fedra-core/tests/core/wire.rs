use std::sync::Arc;

use fedra_core::wire::{Allowance, Framed, WireError};
use fedra_core::{
    Answer, Instruction, Model, Packed, Purpose, Rejection, Reply, Task, Ticket, Update, Values,
};
use proptest::prelude::*;

use crate::fixtures::*;

fn room(bulk: u64) -> Allowance {
    Allowance { head: 1 << 10, bulk }
}

pub fn full_reply() -> Reply {
    let update = delta(3, &[1.0, -2.0])
        .with("wide", Values::Doubles(vec![0.5]))
        .with("counts", Values::Counts(vec![0, 300]))
        .with("reals", Values::Reals(vec![1e-9]))
        .with("packed", Values::Packed(Packed::new(3, &[5u8, 2])))
        .with("names", Values::Names(["a".into(), "é".into()].into()));
    reply(Ticket(9), update)
}

fn instruction() -> Instruction {
    let task =
        Task { purpose: Purpose::Train, round: 5, model_version: 2, cohort_size: 4, ..Task::default() };
    Instruction { ticket: Ticket(3), task: Arc::new(task), prompt: None }
}

#[test]
fn messages_are_these_bytes() {
    let bytes = b"\x09\x03\0\0\0\0\0\0\0\x10\x02\x18\x05\x21\x02\0\0\0\0\0\0\0\x30\x04";
    assert_eq!(instruction().to_bytes(), bytes);
    assert_eq!(Instruction::from_bytes(bytes).unwrap(), instruction());

    let bytes = b"\x16\0\0\0\x09\x09\0\0\0\0\0\0\0\x10\x06\x1a\x09\x0a\x05delta\x10\x01\0\0\x80\x3f";
    assert_eq!(reply(Ticket(9), delta(3, &[1.0])).to_bytes(), bytes);
}

#[test]
fn a_lane_of_integers_is_these_bytes() {
    let sent = reply(Ticket(9), Update::new(0).with("n", Values::Integers(vec![-2, 3])));
    let head = b"\x10\0\0\0\x09\x09\0\0\0\0\0\0\0\x1a\x05\x0a\x01n\x40\x02";
    assert_eq!(sent.to_bytes(), [&head[..], &(-2i64).to_le_bytes(), &3i64.to_le_bytes()].concat());
    assert_eq!(Reply::read(&mut &sent.to_bytes()[..], room(16)).unwrap(), sent);
}

#[test]
fn frames_come_back_whole_and_no_part_of_one_passes() {
    let declined = Reply { ticket: Ticket(1), answer: Answer::Declined(Rejection::invalid("no")) };
    for reply in [full_reply(), declined] {
        let bytes = reply.to_bytes();
        assert_eq!(bytes.len() as u64, reply.wire_len());
        assert_eq!(Reply::read(&mut &bytes[..], room(17)).unwrap(), reply);
        assert!((0..bytes.len()).all(|len| Reply::read(&mut &bytes[..len], room(17)).is_err()));
        assert!(Reply::read(&mut &[&bytes[..], &[0]].concat()[..], room(17)).is_err());
    }
    assert!(matches!(Reply::read(&mut &full_reply().to_bytes()[..], room(16)), Err(WireError::TooLarge)));

    let (sent, admit) = (model(&[1.0, 2.5]), |_: &_| Ok(()));
    let bytes = sent.to_bytes();
    assert_eq!(Model::read(&mut &bytes[..], admit).unwrap(), sent);
    assert!((0..bytes.len()).all(|len| Model::read(&mut &bytes[..len], admit).is_err()));
}

#[test]
fn integers_are_packed_without_gaps_at_every_width() {
    assert_eq!(Packed::new(3, &[0b101u8, 0b010, 0b111]).bytes(), [0b11_010_101, 0b1]);
    for bits in 1..=64 {
        let values: Vec<u64> = (1..=67u64).map(|i| i.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
        let packed = Packed::new(bits, &values);
        assert_eq!(packed.bytes().len(), (67 * usize::from(bits)).div_ceil(8));
        assert!(packed.values().eq(values.iter().map(|value| value << (64 - bits) >> (64 - bits))));
    }
}

#[test]
fn a_rounded_model_arrives_as_it_was_published_and_within_half_a_step() {
    let exact = Arc::new(model(&(0..5000).map(|i| (i as f32).sin()).collect::<Vec<_>>()));
    let rounded = exact.for_download(Some(4));
    let received = Model::read(&mut &rounded.to_bytes()[..], |_| Ok(())).unwrap();
    assert!(
        received == *rounded
            && received.digest() == rounded.digest()
            && rounded.wire_len() < exact.wire_len() / 7
    );
    assert!(
        exact
            .values()
            .narrow
            .iter()
            .zip(&received.values().narrow)
            .all(|(a, b)| (a - b).abs() <= 1.001 / 15.0)
    );
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn whatever_decodes_after_damage_also_encodes_to_itself(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
    ) {
        let damaged = |mut bytes: Vec<u8>| {
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            bytes
        };
        if let Ok(reply) = Reply::read(&mut &damaged(full_reply().to_bytes())[..], room(1 << 10)) {
            let bytes = reply.to_bytes();
            prop_assert_eq!(Reply::read(&mut &bytes[..], room(1 << 10)).unwrap().to_bytes(), bytes);
        }
        if let Ok(model) = Model::read(&mut &damaged(model(&[1.0, 2.5]).to_bytes())[..], |_| Ok(())) {
            prop_assert_eq!(Model::read(&mut &model.to_bytes()[..], |_| Ok(())).unwrap(), model);
        }
        if let Ok(read) = Instruction::from_bytes(&damaged(instruction().to_bytes())) {
            prop_assert_eq!(Instruction::from_bytes(&read.to_bytes()).unwrap(), read);
        }
    }
}
