use fedra_net::messages::{Enrolment, Farewell, Membership, News, Offer};
use fedra_net::{Invitation, Token, backoff, check_url};
use fedra_privacy::{Digest, PublicKey, SigningKey};
use prost::Message;

/// For the authority `[1; 32]`, with the token `[2; 16]`, at `https://fl.example.org:7443`.
const INVITATION: &str = "fedra1-fQdyygEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAgICAgICAgICAgICAgICAmh0dHBzOi8vZmwuZXhhbXBsZS5vcmc6NzQ0Mw";

fn assert_bytes<M: Message + Default + PartialEq>(message: M, bytes: &[u8]) {
    assert_eq!(message.encode_to_vec(), bytes);
    assert!(M::decode(bytes).unwrap() == message);
}

#[test]
fn messages_of_protocol_1_are_these_bytes() {
    assert_bytes(
        Membership { name: "é".into(), certificate: vec![9, 8] },
        b"\x0a\x02\xc3\xa9\x12\x02\x09\x08",
    );
    assert_bytes(
        Offer { run: vec![7], job: "a=1".into(), sites: 300 },
        b"\x0a\x01\x07\x12\x03a=1\x18\xac\x02",
    );
    assert_bytes(Farewell { declined: None, is_waiting: false }, b"");
    assert_bytes(Farewell { declined: Some("no".into()), is_waiting: false }, b"\x0a\x02no");
    assert_bytes(Farewell { declined: Some("no".into()), is_waiting: true }, b"\x0a\x02no\x10\x01");
    let news = News {
        ticket: 3,
        instruction: Some(vec![5]),
        record: vec!["x".into(), "y".into()],
        failure: Some("z".into()),
        come_back_ms: Some(0),
    };
    assert_bytes(news, b"\x09\x03\0\0\0\0\0\0\0\x12\x01\x05\x1a\x01x\x1a\x01y\x22\x01z\x28\0");
}

#[test]
fn an_enrolment_is_a_key_a_token_and_a_signature_for_one_federation() {
    let (key, Invitation { authority, token, .. }) =
        (SigningKey::from_seed(&[3; 32]), Invitation::from_text(INVITATION).unwrap());
    let enrolment = Enrolment::new(&key, &authority, Some(&token));
    let signature = key.sign("enrolment", &[&[1; 32], &[2; 16]]).0;
    let fields: [&[u8]; 6] = [b"\x0a\x20", &key.public().0, b"\x12\x10", &[2; 16], b"\x1a\x40", &signature];
    assert_bytes(enrolment.clone(), &fields.concat());
    assert!(enrolment.verified(&authority) == Some((key.public(), Some(token))));
    assert!(enrolment.verified(&PublicKey([4; 32])).is_none());
}

#[test]
fn an_invitation_survives_wrapping_and_no_other_change() {
    let invitation = Invitation::from_text(INVITATION).unwrap();
    assert_eq!((invitation.authority, &*invitation.url), (PublicKey([1; 32]), "https://fl.example.org:7443"));
    assert_eq!(
        (invitation.token.digest(), invitation.to_text()),
        (Digest::of([&[2; 16][..]]), INVITATION.into())
    );
    assert!(
        Invitation::from_text(&format!(" {}\r\n  {}\n", &INVITATION[..40], &INVITATION[40..]))
            == Some(invitation)
    );
    for at in 0..INVITATION.len() {
        let other = if &INVITATION[at..=at] == "A" { "Q" } else { "A" };
        assert!(Invitation::from_text(&[&INVITATION[..at], other, &INVITATION[at + 1..]].concat()).is_none());
        assert!(Invitation::from_text(&INVITATION[..at]).is_none());
    }
    assert!(Token::generate() != Token::generate());
}

#[test]
fn an_address_is_only_a_secure_host_and_port() {
    assert_eq!(check_url("FL.example.org:7443/").unwrap(), "https://fl.example.org:7443");
    for wrong in ["http://a.org", "https://a.org/path", "https://user@a.org", "0.0.0.0:7443", "https://"] {
        assert!(check_url(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn retries_slow_down_to_a_limit() {
    assert!(backoff(0).as_millis() <= 50 && backoff(8).as_millis() > 600);
    assert!((4..=8).contains(&backoff(u32::MAX).as_secs()));
}
