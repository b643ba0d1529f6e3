//! What the guard lets out of a site, whatever its learner makes.

use fedra_core::*;

use crate::fixtures::*;

fn forms() -> Forms {
    let all = vec![
        Form::new(Purpose::Survey, "Once").with(Role::Declaration, &["levels"], "its levels"),
        Form::new(Purpose::Compute, "Each round").with(Role::Statistic, &[EXAMPLES], "its rows").with(
            Role::Statistic,
            &["sum"],
            "their sum",
        ),
        Form::new(Purpose::Evaluate, "After each round").with(
            Role::Metric,
            &[EXAMPLES, "mean/*"],
            "its scores",
        ),
        Form::new(Purpose::Train, "In training").with(Role::Delta, &[EXAMPLES, DELTA], "its change"),
    ];
    Forms { all, ..Forms::default() }
}

fn sent(
    choices: Choices,
    limits: Limits,
    task: Task,
    made: Result<Update, Rejection>,
) -> Result<Update, String> {
    let (plan, forms) = (plan(choices), forms());
    let instruction = Instruction { ticket: Ticket(1), task: task.into(), prompt: None };
    match respond(&mut client(Guard { plan: &plan, forms: &forms, limits }, "a"), &instruction, made).answer {
        Answer::Update(update) => Ok(update),
        Answer::Declined(rejection) => Err(rejection.reason),
    }
}

fn sent_openly(purpose: Purpose, made: Update) -> Result<Update, String> {
    sent(Choices::default(), Limits::default(), first(purpose), Ok(made))
}

fn first(purpose: Purpose) -> Task {
    Task { purpose, round: 1, ..Task::default() }
}

fn sum_of_five() -> Update {
    Update::new(5).with("sum", Values::Reals(vec![12.5]))
}

#[test]
fn the_consent_text_is_the_forms() {
    assert_eq!(forms().leaves()[..2], ["Once: its levels.", "Each round: its rows, and their sum."]);
}

#[test]
fn only_the_lanes_of_the_tasks_own_forms_leave() {
    assert_eq!(sent_openly(Purpose::Compute, sum_of_five()), Ok(sum_of_five()));
    let with_more = sum_of_five().with("oldest", Values::Reals(vec![97.0]));
    let undescribed = |lane| Err(format!("the job's consent text does not describe its `{lane}`"));
    assert_eq!(sent_openly(Purpose::Compute, with_more), undescribed("oldest"));
    assert_eq!(sent_openly(Purpose::Evaluate, sum_of_five()), undescribed("sum"));
    assert_eq!(sent_openly(Purpose::Survey, Update::new(5)), undescribed("examples"));
}

#[test]
fn a_task_outside_the_job_is_refused() {
    let late = Task { round: 2, ..first(Purpose::Compute) };
    assert!(
        sent(Choices::default(), Limits::default(), late, Ok(sum_of_five())).unwrap_err().contains("round 2")
    );
    assert!(sent_openly(Purpose::Calibrate, delta(5, &[1.0])).unwrap_err().starts_with("the job has no"));
}

#[test]
fn a_secure_job_sends_no_number_unmasked() {
    for (purpose, made) in [(Purpose::Compute, sum_of_five()), (Purpose::Survey, sum_of_five())] {
        let refusal = sent(secured(), Limits::default(), first(purpose), Ok(made)).unwrap_err();
        assert_eq!(refusal, "the job has secure aggregation, and the task would go without it");
    }
}

#[test]
fn metrics_that_are_withheld_or_about_too_few_leave_as_zeros() {
    let scores = |examples, loss| metrics::attach(Update::new(examples), [("loss", loss)]);
    let under = |limits| sent(Choices::default(), limits, first(Purpose::Evaluate), Ok(scores(4, 0.5)));
    assert_eq!(under(Limits { min_count: 4, ..Limits::default() }), Ok(scores(4, 0.5)));
    assert_eq!(under(Limits { min_count: 5, ..Limits::default() }), Ok(scores(0, 0.0)));
    assert_eq!(under(Limits { withholds_metrics: true, ..Limits::default() }), Ok(scores(0, 0.0)));
}

#[test]
fn a_refusal_leaves_out_what_it_protects() {
    let train = |limits, made| sent(Choices::default(), limits, first(Purpose::Train), made).unwrap_err();
    let too_few = train(Limits { min_rows: 10, ..Limits::default() }, Ok(delta(7, &[1.0])));
    assert_eq!(too_few, "its policy has min_rows = 10, and it has fewer to train on");
    let failure = Rejection::new(Cause::Failed, "no such diagnosis: C50.9");
    assert_eq!(train(Limits::default(), Err(failure)), "it failed at the site, whose own log says why");
}
