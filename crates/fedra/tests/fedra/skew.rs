//! Skewed partitions, and the algorithms and rules as the command and a deployment run them.

use serde_json::Value;

use crate::deployed::Consortium;
use crate::harness::*;

fn label_mixes(desk: &Desk, run: &str, partition: &str) -> Vec<Vec<f64>> {
    desk.simulate(run, &format!("--set simulation.partition={{{partition}}}"));
    let mix = |line: &str| {
        let client: Value = serde_json::from_str(line).unwrap();
        (0..5).map(|class| client["labels"][class.to_string()].as_f64().unwrap_or(0.0)).collect()
    };
    desk.read(&format!("{run}/clients.jsonl")).lines().map(mix).collect()
}

#[test]
fn each_partition_skews_what_it_names() {
    let desk = Desk::new();
    desk.write_images("images", 5, 5000);
    desk.write("job.toml", "data.format = 'idx'\ntraining.rounds = 1\nsimulation.data = 'images'");
    let size = |mix: &Vec<f64>| mix.iter().sum::<f64>();
    // The mean share of a client's commonest class, and the largest client over the smallest.
    let skews = |run: &str, partition: &str| {
        let mixes = label_mixes(&desk, run, &format!("clients=20,{partition}"));
        assert_eq!(mixes.iter().map(size).sum::<f64>(), 5000.0);
        let commonest: f64 = mixes.iter().map(|mix| mix.iter().copied().fold(0.0, f64::max)).sum();
        let sizes = || mixes.iter().map(size);
        (commonest / 5000.0, sizes().fold(0.0, f64::max) / sizes().fold(f64::MAX, f64::min))
    };
    assert!(skews("labels", "kind=dirichlet,alpha=0.05").0 > 0.7);
    let (labels, sizes) = skews("even", "kind=dirichlet,alpha=1000");
    assert!(labels < 0.25 && sizes < 1.2);
    let (labels, sizes) = skews("sizes", "kind=quantity");
    assert!(labels < 0.27 && sizes > 10.0);
    let (labels, sizes) = skews("features", "kind=feature");
    assert!(labels < 0.25 && sizes == 1.0);
    let drift = |run: &str| number(&desk.rounds(run)[0]["drift"]);
    assert!(drift("labels") > 2.0 * drift("even"));
}

#[test]
fn unsound_combinations_are_refused_with_the_reason() {
    let desk = Desk::with_hospitals();
    let refusals = [
        ("aggregation.rule=median --set secure_aggregation.enabled=true", "secure aggregation hides"),
        ("aggregation.max_norm=1 --set secure_aggregation.enabled=true", "secure aggregation hides"),
        ("aggregation.rule=median --set privacy.epsilon=1", "central noise"),
        ("aggregation.rule=krum", "needs from 5"),
        ("aggregation.trim=0.1", "no effect"),
        ("training.proximal_mu=1", "no effect"),
        ("training.algorithm=scaffold --set privacy.epsilon=1", "does not cover"),
        ("training.algorithm=scaffold --set compression.bits=4", "no compression"),
        ("training.algorithm=fednova --set privacy.epsilon=1", "number of steps"),
        ("federation.sampling=diverse", "every client in every round"),
        ("model.personal=head", "matches none of 0.weight, 0.bias"),
        ("model.personal=0.*", "nothing would be shared"),
    ];
    refusals
        .iter()
        .for_each(|(settings, reason)| desk.fails(&format!("check job.toml --set {settings}"), &[reason]));
}

#[test]
fn scaffold_deployed_and_restarted_gives_the_simulated_model() {
    let consortium = Consortium::of_hospitals();
    let job =
        format!("{SECURE} --set training.rounds=12 --set training.algorithm=scaffold --set model.kind=mlp");
    consortium.desk.simulate("simulated", &job);
    let (serve, mut sites) = (consortium.serve("run", &job), consortium.join_all("run"));
    consortium.wait_for_round("run", 2);
    drop(sites.pop());
    sites.push(consortium.join("switzerland", "--out run-switzerland"));
    consortium.wait_for_round("run", 4);
    drop(serve);
    sites.into_iter().chain([consortium.serve("run", &job)]).for_each(|process| _ = process.succeeds());
    assert!(consortium.desk.model("run") == consortium.desk.model("simulated"));
}

#[test]
fn a_site_predicts_with_its_personal_model() {
    let consortium = Consortium::of_hospitals();
    let (desk, job) = (&consortium.desk, "--set training.rounds=20 --set model.personal=0.bias");
    let simulated = desk.simulate("simulated", job);
    consortium.complete("run", job);
    assert_eq!(desk.json("run/summary.json")["metrics"], simulated["metrics"]);
    assert_eq!(
        desk.json("run-hungary/summary.json")["own_metrics"],
        simulated["sites"]["hungary"]["metrics"]
    );
    desk.fails("predict run --data hungary.csv", &["each client kept", "site's own run folder"]);
    // Nearly all of the Swiss patients are ill, and a third of the Hungarian ones.
    let first_risk = |site: &str| {
        let rows: Value =
            serde_json::from_str(&desk.ok(&format!("predict run-{site} --data hungary.csv --json")).stdout)
                .unwrap();
        number(&rows[0]["probability"])
    };
    assert!(first_risk("switzerland") > 1.5 * first_risk("hungary"));
}
