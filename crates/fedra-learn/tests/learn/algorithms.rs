use std::sync::atomic::AtomicBool;

use fedra_core::{Limits, Task, Totals, Turn, Update, Values};
use fedra_learn::{FedProx, Scaffold, Variant};

use crate::fixtures::*;

#[test]
fn the_proximal_gradient_follows_its_paper() {
    let (plan, task, model, state) =
        (&setup(choices(1)).plan, &Task::default(), &model(&[5.0]), &Default::default());
    let turn = Turn {
        plan,
        name: "",
        task,
        model,
        state,
        limits: Limits::default(),
        cancelled: &AtomicBool::new(false),
    };
    let term = FedProx { mu: 1.0 }.gradient_term(&turn).unwrap();
    assert_eq!(term.decay * 7.0 + term.offset[0], 2.0);
}

#[test]
fn the_servers_control_moves_by_the_share_of_members_that_reported() {
    let mut totals = Totals::of(Update::new(2).with("control", Values::Floats(vec![1.0])));
    totals.weight = 2;
    assert_eq!(Scaffold.companion(&[], &mut totals, 10), [0.2]);
}
