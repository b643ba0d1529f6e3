//! Boosted trees on real sockets.

use super::Consortium;
use crate::harness::{SECURE, assert_has};
use crate::trees::{SITES, loans, predictions};

#[test]
fn deployed_trees_are_the_simulated_ones_whoever_is_killed() {
    let consortium = Consortium::new(loans(), &SITES);
    let (desk, job) =
        (&consortium.desk, format!("{SECURE} --set model.row_fraction=0.7 --set training.rounds=25"));
    desk.simulate("simulated", &job);
    let (mut serve, mut sites) = (consortium.serve("run", &job), consortium.join_all("run"));
    for round in [2, 5] {
        consortium.wait_for_round("run", round);
        drop(sites.pop());
        if round == 5 {
            drop(serve);
            serve = consortium.serve("run", &job);
        }
        sites.push(consortium.join("c", "--out run-c"));
    }
    sites.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
    assert!(["run", "run-c"].iter().all(|run| predictions(desk, run) == predictions(desk, "simulated")));
    desk.ok("verify run run-a --home c");
}

#[test]
fn a_policy_with_min_count_holds_trees_unless_they_are_masked() {
    let consortium = Consortium::new(loans(), &SITES);
    consortium.desk.write("b/policy.toml", "min_count = 5");
    consortium.complete("masked", SECURE);
    let _serve = consortium.serve("plain", "");
    assert_has(&consortium.join("b", "").exits(1), &["show single rows", "fedra approve"]);
}
