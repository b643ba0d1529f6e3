//! The contributor's guide's example, which runs on the drivers as they are.

mod computation;

use computation::{Ages, forms, program};
use fedra_coordinator::{Population, Run, Service, Simulator};
use fedra_core::{Form, Forms, Objection, Purpose, Roster};
use fedra_job::Job;
use fedra_site::{Contribution, Site, SiteLearner, Terms, Work};

use crate::deployed::Consortium;
use crate::harness::*;

const NAMES: [&str; 3] = ["east", "north", "west"];
const AGES: [&[f64]; 3] = [&[18.0, 41.0, 44.0, 52.0], &[35.0, 50.0, 97.0], &[49.0, 61.0, 53.0]];

fn job(is_masked: bool) -> Job {
    format!("model.kind = 'external'\ntraining.rounds = 2\nsecure_aggregation.enabled = {is_masked}")
        .parse()
        .unwrap()
}

fn simulate(job: &Job, forms: Forms) -> Result<Run, fedra::Error> {
    let (desk, mut simulator) = (Desk::new(), Simulator::new(job));
    simulator.out = Some(desk.path("run"));
    let population =
        Population::new(Roster::numbered(3), forms, |site, _| Box::new(Ages(AGES[site as usize])));
    simulator.run(&population, program())
}

fn assert_pooled(run: &Run) {
    assert_eq!(run.weights()["mean"].values(), Some(&[50.0][..]));
    assert_eq!(run.weights()["counts"].values(), Some(&[1i64, 1, 3, 3, 1, 1][..]));
}

impl SiteLearner for Ages<'_> {}

impl Contribution for Ages<'_> {
    fn accept<'a>(&'a mut self, _: &Terms<'a>) -> Result<Work<'a>, Objection> {
        Ok(Work { forms: forms(), learner: Box::new(Ages(self.0)), holding: Default::default() })
    }
}

#[test]
fn simulated_it_gives_the_pooled_figures_masked_or_not() {
    for is_masked in [false, true] {
        assert_pooled(&simulate(&job(is_masked), forms()).unwrap());
    }
}

#[test]
fn the_simulator_refuses_what_the_forms_leave_out() {
    let silent = Forms { all: vec![Form::new(Purpose::Compute, "Once")], ..forms() };
    let error = simulate(&job(true), silent).unwrap_err();
    assert_has(&error.to_string(), &["the job's consent text does not describe its `sum`"]);
}

#[test]
fn deployed_it_gives_the_same_and_no_figure_leaves_a_site_unmasked() {
    let consortium = Consortium::new(Desk::new(), &NAMES);
    let desk = &consortium.desk;
    let (listen, out) = (format!("127.0.0.1:{}", consortium.port), Some(desk.path("run")));
    let run = std::thread::scope(|scope| {
        for (name, ages) in NAMES.into_iter().zip(AGES) {
            let (invitation, out) =
                (Some(consortium.invitation(name).into()), Some(desk.path(&format!("run-{name}"))));
            scope.spawn(move || {
                Site { invitation, out, ..Site::new(desk.path(name), Ages(ages)) }.join().unwrap()
            });
        }
        Service { listen, out, ..Service::new(job(true), desk.path("home")) }.run(program(), "").unwrap()
    });
    assert_pooled(&run);
    assert_eq!(desk.model("run-north"), desk.model("run"));
    desk.ok("verify run run-north --home north");
    let sent = desk.read("run-north/sent.jsonl");
    assert_has(&sent, &["\"sum\"", "\"counts\""]);
    assert!(!sent.contains('['), "{sent}");
}

#[test]
fn the_guide_shows_this_code() {
    let guide = std::fs::read_to_string(in_project("CONTRIBUTING.md")).unwrap();
    assert!(guide.contains(include_str!("computation.rs")), "copy computation.rs into CONTRIBUTING.md");
}
