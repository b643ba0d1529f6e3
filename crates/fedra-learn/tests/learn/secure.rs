//! What a coordinator sees of a secure sum, and what a client refuses to do in one.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fedra_core::wire::Framed;
use fedra_core::{
    Action, Answer, Call, Choices, Client, ClientContext, Commit, Compression, Flat, Instruction,
    MAX_EXAMPLES, Model, Purpose, Rejection, Reply, Roster, Start, Task, Ticket, Turn, Update, Values,
    metrics,
};
use fedra_learn::{Lesson, Trainee};
use fedra_privacy::masking::Step;

use crate::fixtures::*;

const LEN: usize = 20_000;
const SENTINEL: f64 = 0.123456789;

/// Claims so many examples, and moves the even values up and the odd ones down by this much in each round.
#[derive(Clone, Copy)]
struct Constant(u64, fn(u32) -> f32);

impl Trainee for Constant {
    fn survey(&mut self, _: &Turn) -> Result<Update, Rejection> {
        Ok(Update::new(1).with("figures", Values::Reals(vec![SENTINEL])))
    }

    fn train(&mut self, Lesson { turn, .. }: &Lesson) -> Result<(Flat, Update), Rejection> {
        let narrow = [self.1(turn.task.round), -self.1(turn.task.round)].repeat(LEN / 2);
        Ok((
            Flat { narrow, wide: vec![] },
            metrics::attach(Update::new(self.0 as usize), [("loss", SENTINEL)]),
        ))
    }

    fn evaluate(&mut self, _: &Turn) -> Result<Update, Rejection> {
        Ok(Update::new(1))
    }
}

fn respond(client: &mut Client, learner: Constant, instruction: &Instruction, model: &Model) -> Reply {
    let (memory, cancelled) = (&mut Claims::default(), &AtomicBool::new(false));
    client.respond(
        instruction,
        ClientContext {
            model: Some(model),
            learner: Some(&mut setup(choices(1)).learner(learner)),
            memory,
            cancelled,
        },
    )
}

/// Runs the job. `answer` gives each client's reply, so it can watch or meddle.
fn play(
    choices: Choices,
    size: usize,
    mut answer: impl FnMut(&Call, &mut Client, Instruction) -> Reply,
) -> Vec<Commit> {
    let (setup, roster) = (setup(choices), Roster::numbered(size));
    let mut clients: Vec<_> = roster.clients().map(|id| setup.client(&roster.name(id))).collect();
    let mut coordinator = setup.coordinator(roster, model(&[0.0; LEN]), false, Start::default());
    let mut commits = Vec::new();
    while let Some(action) = coordinator.poll(Duration::ZERO) {
        match action {
            Action::Ask => {
                let call = coordinator.call().unwrap();
                for &id in call.inbox.cohort() {
                    let _ = call
                        .inbox
                        .deliver(id, answer(call, &mut clients[id as usize], call.instruction(id).unwrap()));
                }
            }
            Action::Commit(commit) if commit.round.is_some() => commits.push(*commit),
            _ => {}
        }
    }
    commits
}

fn honestly(learner: Constant) -> impl FnMut(&Call, &mut Client, Instruction) -> Reply {
    move |call, client, instruction| respond(client, learner, &instruction, call.model.as_ref().unwrap())
}

fn reason(reply: Reply) -> String {
    let Answer::Declined(why) = reply.answer else { panic!("the client answered") };
    why.reason
}

#[test]
fn captured_uploads_are_uniform_and_hold_no_figure() {
    for compression in [Compression::default(), Compression { bits: Some(2), ..Compression::default() }] {
        let (mut uploads, mut answer) = (Vec::new(), honestly(Constant(1, |_| 0.25)));
        play(Choices { compression, ..secured(choices(2)) }, 4, |call, client, instruction| {
            let reply = answer(call, client, instruction);
            assert!(!reply.to_bytes().windows(8).any(|bytes| bytes == SENTINEL.to_le_bytes()));
            if let (Some(Step::Upload), Purpose::Train, Answer::Update(update)) =
                (call.step(), call.task.purpose, &reply.answer)
            {
                assert!(
                    update.examples == 0
                        && update.lanes.iter().all(|lane| matches!(lane.values, Values::Packed(_)))
                );
                uploads.push(reply.bulk().concat());
            }
            reply
        });
        assert_eq!(uploads.len(), 8);
        // Were a mask used twice, the difference between two rounds' uploads would not be uniform.
        let across_rounds = uploads[0].iter().zip(&uploads[4]).map(|(a, b)| a ^ b).collect();
        for bytes in uploads.into_iter().chain([across_rounds]) {
            let (mut counts, expected) = ([0.0; 256], bytes.len() as f64 / 256.0);
            bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1.0);
            let chi_square: f64 = counts.iter().map(|count| (count - expected).powi(2) / expected).sum();
            // 255 degrees of freedom: four standard deviations either way.
            assert!((165.0..345.0).contains(&chi_square), "{chi_square}");
        }
    }
}

#[test]
fn every_client_at_the_end_of_the_range_with_the_largest_weight_decodes_without_wrapping() {
    for (size, bits) in [(3, None), (4, None), (16, None), (4, Some(16)), (5, Some(1)), (17, Some(4))] {
        let (mut ranges, mut answer) =
            (Vec::new(), honestly(Constant(MAX_EXAMPLES, |round| if round == 1 { 1.0 } else { 1e4 })));
        let compression = Compression { bits, ..Compression::default() };
        let commits =
            play(Choices { compression, ..secured(choices(3)) }, size, |call, client, instruction| {
                ranges.extend((call.task.round == 2).then_some(call.task.range));
                answer(call, client, instruction)
            });
        let values = |round: usize| &commits[round].checkpoint.model.values().narrow;
        let saturated = |round: usize| commits[round].round.as_ref().unwrap().saturated.unwrap() as usize;
        let limit = (ranges[0] / MAX_EXAMPLES as f64) as f32;
        for (index, sign) in [(0, 1.0), (LEN - 1, -1.0)] {
            assert!(
                ((values(1)[index] - values(0)[index]) / (sign * limit) - 1.0).abs() < 1e-6,
                "{size} {bits:?}"
            );
            assert!(
                ((values(2)[index] - values(1)[index]) / (sign * 1e4) - 1.0).abs() < 1e-3,
                "{size} {bits:?}"
            );
        }
        assert_eq!(
            (saturated(1), commits[2].checkpoint.progress.train_examples),
            (size * LEN, size as u64 * MAX_EXAMPLES)
        );
    }
}

#[test]
fn a_client_sends_no_number_unmasked_when_the_coordinator_leaves_out_the_protocol() {
    let setup = setup(secured(choices(1)));
    for purpose in [Purpose::Survey, Purpose::Train, Purpose::Evaluate, Purpose::Calibrate] {
        let instruction = Instruction {
            ticket: Ticket(1),
            task: Task { purpose, round: 1, ..Task::default() }.into(),
            prompt: None,
        };
        let reply = respond(&mut setup.client("a"), Constant(1, |_| 1.0), &instruction, &model(&[0.0; LEN]));
        assert!(reason(reply).contains("would go without it"));
    }
}

#[test]
fn calibration_holds_only_the_range() {
    let mut answer = honestly(Constant(600, |_| 1.0));
    play(secured(choices(1)), 3, |call, client, instruction| {
        let reply = answer(call, client, instruction);
        if let (Purpose::Calibrate, Some(Step::Upload), Answer::Update(update)) =
            (call.task.purpose, call.step(), &reply.answer)
        {
            assert_eq!(
                update.lanes.iter().map(|lane| &*lane.name).collect::<Vec<_>>(),
                ["range", "examples"]
            );
        }
        reply
    });
}

#[test]
fn a_client_gives_up_when_the_model_or_range_changes_or_a_step_is_asked_twice() {
    let (learner, other_model) = (Constant(1, |_| 1.0), model(&[1.0; LEN]));
    for (step, trick) in [
        (Step::Upload, "model"),
        (Step::Upload, "range"),
        (Step::Upload, "twice"),
        (Step::Confirm, "twice"),
        (Step::Unmask, "twice"),
    ] {
        let mut reasons = Vec::new();
        let commits = play(secured(choices(1)), 3, |call, client, mut instruction| {
            let mut model = &**call.model.as_ref().unwrap();
            if call.step() != Some(step) {
                return respond(client, learner, &instruction, model);
            }
            match trick {
                "model" => model = &other_model,
                "range" => Arc::make_mut(&mut instruction.task).range *= 2.0,
                _ => _ = respond(client, learner, &instruction, model),
            }
            let reply = respond(client, learner, &instruction, model);
            reasons.push(reason(reply.clone()));
            reply
        });
        assert!(commits.is_empty() && reasons[0].contains("secure sum"), "{reasons:?}");
    }
}
