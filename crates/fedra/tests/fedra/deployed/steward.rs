//! The steward's say: a first policy, and approving or rejecting single jobs.

use super::Consortium;
use super::exact::ward;
use crate::harness::*;

fn waiting_hash(consortium: &Consortium) -> String {
    eventually(|| consortium.status()["run"]["sites"]["ward"] == "waiting");
    consortium.desk.ok("review --home ward").stdout[..64].to_owned()
}

#[test]
fn a_held_job_waits_on_both_sides_and_starts_once_it_is_approved() {
    let consortium = ward("approval = 'always'\nmin_count = 10\nsubject = 'patient'");
    let (desk, site) = (&consortium.desk, consortium.join("ward", "--stay --out models"));
    let serve = consortium.serve("first", "");
    let hash = waiting_hash(&consortium);
    assert_has(&desk.ok("status --home home").stdout, &["waiting for approval at ward"]);
    assert_has(&desk.ok("status --home ward").stdout, &[&format!("{hash} is waiting for approval")]);
    let shown = desk.ok(&format!("review --home ward {}", &hash[..8])).stdout;
    assert_has(&shown, &["| rounds = 1", "What leaves a site", "It trains on", "approval = \"always\""]);
    assert!(!desk.path("ward/runs").exists());

    desk.ok("check job.toml --out consent.html");
    assert_has(&desk.read("consent.html"), &[&hash, "What leaves a site", "Signature"]);
    desk.fails(&format!("approve {} --home ward", &hash[..8]), &["at least 32 digits"]);
    desk.ok(&format!("approve {} --home ward", &hash[..32]));
    serve.succeeds();
    assert_has(&desk.ok("review --home ward").stdout, &["No job is waiting"]);
    consortium.serve("the-same-again", "").succeeds();

    // The steward may reject a job, and think again.
    let serve = consortium.serve("close", "--set data.missing.y=[3]");
    let hash = waiting_hash(&consortium);
    assert_has(
        &desk.ok(&format!("review --home ward {hash}")).stdout,
        &["such as min_count", "by only 1 person"],
    );
    desk.ok(&format!("reject {hash} --home ward --reason off-protocol"));
    serve.wait_for("its steward rejected the job: off-protocol");
    desk.ok(&format!("approve {hash} --home ward"));
    serve.succeeds();
    drop(site);
}

#[test]
fn an_approval_covers_only_the_concerns_that_were_shown() {
    let consortium = ward("min_count = 10\nsubject = 'patient'");
    let (desk, job) = (&consortium.desk, "--set data.test_fraction=0.99999");
    consortium.try_job("enrolling", "").unwrap();
    desk.ok(&format!("check job.toml {job} --out consent.html"));
    let hash = desk.read("consent.html").split("class=\"hash\">").nth(1).unwrap()[..64].to_owned();
    assert_has(&desk.ok(&format!("approve {hash} --home ward")).stderr, &["has not held that job"]);
    consortium.try_job("small", job).unwrap_err();
    assert_has(&desk.ok(&format!("approve {hash} --home ward")).stderr, &["despite this", "only 1 person"]);
    consortium.try_job("small", job).unwrap();
}

#[test]
fn a_drafted_policy_is_strict_leaves_identifiers_out_and_is_accepted_as_it_stands() {
    let consortium = ward("");
    let desk = &consortium.desk;
    desk.edit("ward.csv", |rows| {
        rows.lines()
            .zip(0..)
            .map(|(row, at)| format!("{row},{}\n", if at == 0 { "Last Name" } else { "Sentinel" }))
            .collect()
    });
    let policy = desk.ok("policy --data ward.csv").stdout;
    assert_has(
        &policy,
        &[
            "columns = [\"patient\", \"a\", \"b\", \"c\", \"y\"]",
            "people: Last Name.",
            "\nsubject = \"patient\"",
        ],
    );
    assert!(!policy.contains("Sentinel"));
    for (run, policy) in [("drafted", policy), ("blank", desk.ok("policy").stdout)] {
        desk.write("ward/policy.toml", policy);
        assert_has(&consortium.try_job(run, "").unwrap_err(), &["requires secure aggregation"]);
    }
    desk.write("bare.csv", "61,1,0\n47,0,1\n");
    desk.fails("policy --data bare.csv", &["no header"]);
}
