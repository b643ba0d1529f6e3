//! The bytes of wire protocol 1, as its release wrote them. `protocol-1.txt` is never made again.

use std::collections::BTreeMap;
use std::sync::Arc;

use fedra_core::wire::{Allowance, Framed};
use fedra_core::{
    Answer, Cause, Chain, EXAMPLES, Event, Form, Forms, Guard, Instruction, Limits, Model, Purpose,
    Rejection, Reply, Role, Task, Tensor, TensorRole, Ticket, Update, Values, Weights, metrics,
};
use fedra_privacy::Digest;
use fedra_privacy::masking::{Aggregator, Peer, Step};

use crate::fixtures::*;
use crate::wire::full_reply;

fn assert_pinned(name: &str, bytes: &[u8]) {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let pinned =
        include_str!("protocol-1.txt").lines().find_map(|line| line.strip_prefix(&format!("{name} ")));
    assert_eq!(Some(&*hex), pinned, "{name}");
}

fn assert_instruction(name: &str, instruction: &Instruction) {
    assert_pinned(name, &instruction.to_bytes());
    assert_eq!(Instruction::from_bytes(&instruction.to_bytes()).unwrap(), *instruction);
}

fn assert_reply(name: &str, reply: &Reply) {
    assert_pinned(name, &reply.to_bytes());
    let room = Allowance { head: 1 << 10, bulk: 1 << 10 };
    assert_eq!(Reply::read(&mut &reply.to_bytes()[..], room).unwrap(), *reply);
}

#[test]
fn instructions() {
    for purpose in [Purpose::Survey, Purpose::Train, Purpose::Evaluate, Purpose::Calibrate] {
        let task = Task {
            purpose,
            round: 300,
            attempt: 2,
            model_version: 1 << 32 | 7,
            cohort_size: 4,
            brief: "[3]".into(),
            range: 0.25,
            config: "rate = 1".into(),
            metrics: vec!["mean/loss".into(), "sum/2x2/seen".into()],
            clip: 1.5,
            release: 301,
        };
        assert_pinned(&format!("digest/{purpose}"), &task.digest(&Digest([1; 32]), Some(Digest([2; 32]))).0);
        let instruction = Instruction { ticket: Ticket(3), task: task.into(), prompt: None };
        assert_instruction(&format!("instruction/{purpose}"), &instruction);
    }
}

#[test]
fn replies() {
    use Cause::*;
    assert_reply("reply/lanes", &full_reply());
    for cause in [Invalid, Diverged, Failed, Cancelled, Refused, Restarted, Spent] {
        let answer = Answer::Declined(Rejection::new(cause, "why"));
        assert_reply(&format!("reply/{cause:?}"), &Reply { ticket: Ticket(1), answer });
    }
}

#[test]
fn models() {
    let weights = Weights::from([
        ("count".into(), Tensor::new(&[], &[7i64])),
        ("mean".into(), Tensor::new(&[1], &[0.5f64])),
        ("w".into(), Tensor::new(&[1, 2], &[1f32, -2.0])),
    ]);
    let role = |name: &str| if name == "mean" { TensorRole::Buffer } else { TensorRole::Parameter };
    let plain = Model::from_weights(&weights, role).unwrap();
    let mut with_control = plain.clone();
    with_control.companion = vec![0.25, 4.0];
    let rounded =
        Arc::new(model(&(0..1024).map(|at| (at % 5) as f32).collect::<Vec<_>>())).for_download(Some(1));
    for (name, model) in [("plain", &plain), ("control", &with_control), ("rounded", &rounded)] {
        assert_pinned(&format!("model/{name}"), &model.to_bytes());
        assert_pinned(&format!("digest/{name}"), &model.digest().0);
        assert_eq!(Model::read(&mut &model.to_bytes()[..], |_| Ok(())).unwrap().digest(), model.digest());
    }
}

#[test]
fn entries_of_the_record() {
    let (key, mut chain) = (key_of("authority"), Chain::default());
    let [run, job, model, log] = [1, 2, 3, 4].map(|byte| Digest([byte; 32]));
    let metrics = [("auc".into(), 0.75)].into();
    let events = [
        ("start", Event::start(key.public(), run, job, model, None, None)),
        (
            "round",
            Event::Round {
                round: 1,
                participants: vec!["é".into()],
                unlisted: None,
                model,
                log,
                data_changed: vec![],
                is_best: false,
            },
        ),
        (
            "unlisted",
            Event::Round {
                round: 2,
                participants: vec![],
                unlisted: Some(200),
                model,
                log,
                data_changed: vec![],
                is_best: false,
            },
        ),
        (
            "end",
            Event::End { model_file: model, model_bytes: 9, summary_file: log, test_examples: 5, metrics },
        ),
    ];
    for (name, event) in events {
        let line = chain.sign(&key, event.clone());
        assert_pinned(&format!("record/{name}"), line.as_bytes());
        assert_eq!(chain.extend(&line), Ok(event));
    }
}

#[test]
fn every_step_of_a_secure_sum() {
    let (plan, model, names) = (plan(secured()), model(&[0.5]), ["a", "b", "c"]);
    let form = Form::new(Purpose::Evaluate, "").with(Role::Metric, &[EXAMPLES, "mean/seen"], "");
    let forms = Forms { all: vec![form], ..Forms::default() };
    let guard = Guard { plan: &plan, forms: &forms, limits: Limits::default() };
    let task = Arc::new(Task { purpose: Purpose::Evaluate, round: 1, cohort_size: 3, ..Task::default() });
    let peers = names.iter().zip(0..).map(|(&name, position)| Peer {
        position,
        name: name.into(),
        key: key_of(name).public(),
    });
    let (digest, graph) =
        (task.digest(&Digest::default(), Some(model.digest())), plan.secure.unwrap().rule.graph(3));
    let mut aggregator = Aggregator::new(&digest, 5, graph.unwrap(), 3, peers.collect());
    let mut clients = names.map(|name| client(guard, name));
    while let Some(step) = aggregator.step() {
        let mut messages = BTreeMap::new();
        for (client, position) in clients.iter_mut().zip(0..) {
            let instruction =
                Instruction { ticket: Ticket(8), task: task.clone(), prompt: aggregator.prompt(position) };
            let reply = respond(client, &instruction, Ok(metrics::attach(Update::new(1), [("seen", 0.5)])));
            if position == 1 {
                assert_instruction(&format!("secure/{step}/instruction"), &instruction);
                assert_reply(&format!("secure/{step}/reply"), &reply);
            }
            let Answer::Update(update) = reply.answer else { panic!("{reply:?}") };
            let Values::Packed(message) = &update.lanes[0].values else { panic!("{update:?}") };
            messages
                .insert(position, if step == Step::Upload { Vec::new() } else { message.bytes().to_vec() });
        }
        aggregator.advance(messages).unwrap();
    }
}
