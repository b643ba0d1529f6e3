//! Serving from Rust, and the errors that a program can act on.

use std::error::Error as _;
use std::time::Duration;

use fedra::{ErrorKind, Job, Server, Simulation, Site};

use super::Consortium;
use crate::harness::*;

#[test]
fn a_server_gives_the_commands_sites_the_simulated_model() {
    let consortium = Consortium::of_hospitals();
    let (desk, mut rounds) = (&consortium.desk, 0);
    let job = Job::read_with(desk.path("job.toml"), ["training.rounds=3"]).unwrap();
    let sites = consortium.join_all("served");
    let server = Server::new(job.clone(), desk.path("home")).listen(format!("127.0.0.1:{}", consortium.port));
    let run = server.out(desk.path("served")).on_round(|_| rounds += 1).run().unwrap();
    sites.into_iter().for_each(|site| _ = site.succeeds());
    assert_eq!(rounds, 3);
    assert_eq!(run.weights(), Simulation::new(job).out(desk.path("simulated")).run().unwrap().weights());
}

#[test]
fn an_errors_kind_tells_a_refusal_from_a_lost_connection() {
    let consortium = Consortium::of_hospitals();
    let (desk, name) = (&consortium.desk, HOSPITALS[0]);
    let join = |home: &str, patience| {
        let site = Site::with_data(desk.path(home), desk.path(&format!("{name}.csv"))).patience(patience);
        site.invitation(consortium.invitation(name)).out(desk.path("out")).join().unwrap_err()
    };
    let unreached = join("first", Duration::ZERO);
    assert_eq!(unreached.kind(), ErrorKind::Connection);
    assert_has(&unreached.source().unwrap().to_string(), &["refused"]);

    let _serve = consortium.serve("run", "");
    desk.write("first/policy.toml", "min_rows = 100000");
    assert_eq!(join("first", Duration::MAX).kind(), ErrorKind::Declined);
    assert_eq!(join("second", Duration::MAX).kind(), ErrorKind::Refused);
}

#[test]
fn mistakes_in_files_have_their_own_kinds() {
    let desk = Desk::with_hospitals();
    let run = |set: &str| {
        Simulation::new(Job::read_with(desk.path("job.toml"), [set])?).out(desk.path("run")).run()
    };
    assert_eq!(run("training.rounds=-1").unwrap_err().kind(), ErrorKind::InvalidSettings);
    assert_eq!(run("training.learning_rate=1e9").unwrap_err().kind(), ErrorKind::RunFailed);
    desk.write(&format!("{}.csv", HOSPITALS[0]), "");
    assert_eq!(run("seed=1").unwrap_err().kind(), ErrorKind::InvalidData);

    let absent = Job::read(desk.path("absent.toml")).unwrap_err();
    let cause = absent.source().and_then(|it| it.downcast_ref::<std::io::Error>()).unwrap();
    assert_eq!((absent.kind(), cause.kind()), (ErrorKind::Storage, std::io::ErrorKind::NotFound));
}
