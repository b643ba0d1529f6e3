//! Peers that are faulty, or have no right to be there.

use std::io::{Read, Write};
use std::net::TcpStream;

use fedra::{Context, Report, TrainerError};
use fedra_core::wire::Framed;
use fedra_core::{Answer, DELTA, Purpose, Reply, Update, Values};
use fedra_net::{Authority, TransportError};
use rand::RngExt;

use super::*;
use crate::trainers::{bad_returns, weights};

fn frame(instruction: &Instruction, update: Update) -> Vec<u8> {
    Reply { ticket: instruction.ticket, answer: Answer::Update(update) }.to_bytes()
}

fn delta(examples: i64, values: &[f32]) -> Update {
    Update { examples, lanes: vec![] }.with(DELTA, Values::Floats(values.to_vec()))
}

fn status<T>(outcome: Result<T, TransportError>) -> u16 {
    match outcome.err() {
        Some(TransportError::Refused(status, _)) => status,
        other => panic!("expected a refusal, not {other:?}"),
    }
}

/// The puppet's next training instruction. It holds nothing out.
fn next_training(puppet: &mut Puppet) -> Instruction {
    loop {
        let instruction = puppet.next_instruction();
        if instruction.task.purpose == Purpose::Train {
            return instruction;
        }
        puppet.post(&instruction, frame(&instruction, Update::new(0))).unwrap();
    }
}

/// Runs `play` for the site `odd`, between two honest sites that return 1 and 3 from one example each.
fn among_honest_sites(rounds: usize, play: impl FnOnce(&Consortium)) -> Consortium {
    let job = format!("training.rounds = {rounds}\nevaluation.every = 100\naggregation.max_examples = 2");
    let consortium = Consortium::external(&["a", "odd", "z"], weights(&[0.0; 10]), &job);
    let serve = consortium.serve("run", "");
    std::thread::scope(|scope| {
        for (name, value) in [("a", 1.0), ("z", 3.0)] {
            let consortium = &consortium;
            scope.spawn(move || consortium.join_with(name, Returns(1, weights(&[value; 10]))).unwrap());
        }
        play(&consortium);
        consortium.desk.ok("revoke odd --home home");
    });
    serve.succeeds();
    consortium
}

fn assert_rejected_in_turn(consortium: &Consortium, reasons: &[&str]) {
    for (round, reason) in consortium.desk.rounds("run").iter().zip(reasons) {
        assert_eq!((&round["reported"], &round["rejected"][0]["client"]), (&2.into(), &"odd".into()));
        assert_has(round["rejected"][0]["reason"].as_str().unwrap(), &[reason]);
    }
    assert_eq!(consortium.result("run").weights(), weights(&[2.0; 10]));
}

#[test]
fn a_bad_trainer_is_rejected_by_name_and_its_own_errors_stay_at_its_site() {
    struct Faulty;
    impl Trainer for Faulty {
        fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
            *weights =
                bad_returns().get(context.round() as usize - 1).ok_or("row of Sentinel Smith")?.0.clone();
            Ok(Report::new(5))
        }
    }
    let reasons: Vec<_> =
        bad_returns().into_iter().map(|(_, reason)| reason).chain(["failed at the site"]).collect();
    let consortium =
        among_honest_sites(reasons.len(), |consortium| _ = consortium.join_with("odd", Faulty).unwrap());
    assert_rejected_in_turn(&consortium, &reasons);
    assert!(
        !(consortium.desk.read("serve.log") + &consortium.desk.read("run/rounds.jsonl")).contains("Sentinel")
    );
}

#[test]
fn oversized_truncated_random_and_lying_bodies_are_refused_while_the_rounds_go_on() {
    let reasons = [
        "-199 examples",
        "has 7 f32 values",
        "larger than",
        "larger than",
        "cut short",
        "follow its end",
        "message",
    ];
    let consortium = among_honest_sites(reasons.len(), |consortium| {
        let mut puppet = Puppet::enrol(consortium.invitation("odd"));
        for round in 0..reasons.len() {
            let instruction = next_training(&mut puppet);
            let good = frame(&instruction, delta(1, &[9.0; 10]));
            let bytes = match round {
                0 => frame(&instruction, delta(-199, &[9.0; 10])),
                1 => frame(&instruction, delta(1, &[9.0; 7])),
                2 => frame(&instruction, delta(1, &[9.0; 11])),
                3 => vec![0; 8 << 20],
                4 => good[..good.len() - 1].to_vec(),
                5 => [&good[..], &[0]].concat(),
                _ => random(4).random_iter::<u8>().take(300).collect(),
            };
            assert!(puppet.post(&instruction, bytes).is_err());
        }
    });
    assert_rejected_in_turn(&consortium, &reasons);
}

#[test]
fn a_repeated_late_or_replayed_update_never_counts_and_a_huge_claim_is_bounded() {
    let consortium = among_honest_sites(3, |consortium| {
        let mut puppet = Puppet::enrol(consortium.invitation("odd"));
        let first = next_training(&mut puppet);
        let bytes = frame(&first, delta(0, &[500.0; 10]));
        puppet.post(&first, bytes.clone()).unwrap();
        assert_eq!(status(puppet.post(&first, frame(&first, delta(1, &[500.0; 10])))), 409);

        let second = next_training(&mut puppet);
        assert_eq!(status(puppet.post(&first, bytes.clone())), 409);
        assert_eq!(status(puppet.post(&second, bytes)), 409);
        puppet.post(&second, frame(&second, delta(0, &[500.0; 10]))).unwrap();

        let third = next_training(&mut puppet);
        puppet.post(&third, frame(&third, delta(1_000_000_000, &[8.0; 10]))).unwrap();
        puppet.next_instruction();
    });
    assert_eq!(consortium.result("run").weights(), weights(&[6.0; 10]));
    assert_has(&consortium.desk.read("serve.log"), &["odd claims 1000000000 examples"]);
}

#[test]
fn strangers_are_refused_while_the_round_goes_on() {
    let consortium = among_honest_sites(1, |consortium| {
        let (desk, mut puppet) = (&consortium.desk, Puppet::enrol(consortium.invitation("odd")));
        let instruction = next_training(&mut puppet);
        let Invitation { authority, token, url } =
            Invitation::from_text(consortium.invitation("odd")).unwrap();
        let connect =
            |key, certificate| Connection::new(&url, authority, Some(Credentials { key, certificate }));
        let (stranger, anonymous) = (SigningKey::generate(), Connection::new(&url, authority, None).unwrap());
        let far_off = std::time::SystemTime::now() + fedra_net::CERTIFICATE_LIFETIME;

        assert_eq!(status(anonymous.offer(&NEVER)), 401);
        assert_eq!(status(anonymous.post_bytes(&format!("runs/{}/farewell", puppet.run), vec![])), 401);
        let foreign = Authority::new(SigningKey::generate()).certify_site("a", stranger.public(), far_off);
        assert!(connect(&stranger, &foreign).unwrap().offer(&NEVER).is_err());
        assert!(connect(&stranger, &puppet.certificate).is_err(), "a certificate is no use without its key");

        let enrol = |token| anonymous.enrol(&Enrolment::new(&stranger, &authority, token), &NEVER);
        assert_has(&enrol(Some(&token)).unwrap_err().to_string(), &["spent"]);
        assert_eq!(status(enrol(None)), 403);
        let expired = Invitation::from_text(&desk.ok("invite late --expires 0s --home home").stdout).unwrap();
        assert_has(&enrol(Some(&expired.token)).unwrap_err().to_string(), &["expired"]);
        assert_eq!(
            status(anonymous.post_bytes("enrol", random(6).random_iter::<u8>().take(200).collect())),
            400
        );

        // Even with the authority's own signature on another's name, the key decides who is speaking.
        let signer =
            SigningKey::from_pkcs8(pem::parse(desk.read("home/authority.key")).unwrap().contents()).unwrap();
        let renamed = Authority::new(signer).certify_site("a", puppet.key.public(), far_off);
        let route = format!("runs/{}/replies/{}", puppet.run, instruction.ticket.0);
        let posing = connect(&puppet.key, &renamed).unwrap();
        assert_eq!(status(posing.post_bytes(&route, frame(&instruction, delta(-1, &[0.0; 10])))), 422);

        let mut plain = TcpStream::connect(("127.0.0.1", consortium.port)).unwrap();
        plain.write_all(b"GET /v1/job HTTP/1.1\r\nHost: x\r\n\r\n").unwrap();
        let mut answer = Vec::new();
        let _ = plain.read_to_end(&mut answer);
        assert!(!answer.starts_with(b"HTTP"));

        desk.ok("revoke odd --home home");
        let renewal = Enrolment::new(&puppet.key, &authority, None);
        assert_has(&anonymous.enrol(&renewal, &NEVER).unwrap_err().to_string(), &["revoked"]);
    });
    assert_rejected_in_turn(&consortium, &["-1 examples"]);
}

#[test]
fn a_revoked_site_is_shut_out_and_guessing_is_slowed() {
    let consortium = Consortium::of_hospitals();
    let (serve, site) =
        (consortium.serve("run", "--set federation.round_timeout=1s"), consortium.join("hungary", ""));
    serve.wait_for("connected");
    consortium.desk.ok("revoke hungary --home home");
    assert_has(&site.exits(1), &["revoked"]);
    consortium.desk.fails("revoke hungry --home home", &["did you mean `hungary`"]);

    let Invitation { authority, url, .. } = Invitation::from_text(consortium.invitation("hungary")).unwrap();
    let (key, connection) = (SigningKey::generate(), Connection::new(&url, authority, None).unwrap());
    let guess =
        |_| connection.enrol(&Enrolment::new(&key, &authority, Some(&fedra_net::Token::generate())), &NEVER);
    assert!(
        (0..45).map(guess).any(|outcome| outcome.unwrap_err().to_string().contains("too many enrolments"))
    );

    // The excess is closed at once. The others would last until the handshake's time limit.
    let silent: Vec<_> =
        (0..520).map(|_| TcpStream::connect(("127.0.0.1", consortium.port)).unwrap()).collect();
    silent.iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    let closed = || silent.iter().filter(|stream| stream.peek(&mut [0]).is_ok_and(|len| len == 0)).count();
    eventually(|| closed() >= 8);
    assert!(closed() < 520);
    eventually(|| closed() == 520);
}
