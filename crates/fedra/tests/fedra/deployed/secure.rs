use super::*;

fn participants(desk: &Desk, run: &str) -> usize {
    number(&desk.rounds(run)[0]["reported"]) as usize
}

#[test]
fn a_secure_federation_makes_the_simulated_model_with_the_simulated_bytes() {
    let consortium = Consortium::of_hospitals();
    let desk = &consortium.desk;
    let variants = [
        "",
        "--set model.kind=mlp",
        "--set model.kind=mlp --set compression={bits=2,error_feedback=true,download_bits=8}",
    ];
    for (index, settings) in variants.into_iter().enumerate() {
        let (job, run) = (format!("{SECURE} --set training.rounds=6 {settings}"), format!("run-{index}"));
        let simulated = desk.simulate(&format!("simulated-{index}"), &job);
        assert!(!consortium.complete(&run, &job).contains("is off"));
        assert!(desk.model(&run) == desk.model(&format!("simulated-{index}")));
        let deployed = desk.json(&format!("{run}/summary.json"));
        assert_eq!(
            (&deployed["bytes_up"], &deployed["metrics"]),
            (&simulated["bytes_up"], &simulated["metrics"])
        );
        // Only a deployment sends the record, and wraps each instruction in news.
        let extra = number(&deployed["bytes_down"]) - number(&simulated["bytes_down"]);
        let record = 4 * desk.read(&format!("{run}/record.jsonl")).len();
        assert!(extra > 0.0 && extra < record as f64 + 4.0 * 80.0 * 15.0, "{extra}");
        desk.ok(&format!("verify {run} --home hungary"));
    }
    assert!(!desk.read("run-0-hungary/sent.jsonl").lines().any(|line| !line.contains("\"examples\":0,")));
}

#[test]
fn secure_rounding_in_a_deployment_does_not_follow_the_seed() {
    let consortium = Consortium::of_hospitals();
    let job = format!("{SECURE} --set training.rounds=1 --set model.kind=mlp --set compression.bits=2");
    ["one", "two"].into_iter().for_each(|run| _ = consortium.complete(run, &job));
    assert!(consortium.desk.model("one") != consortium.desk.model("two"));
}

#[test]
fn a_site_killed_after_any_step_leaves_the_exact_sum_of_those_that_uploaded() {
    let (mut with_it, mut without_it) = (0, 0);
    for step in ["advertise", "share", "upload", "confirm", "unmask"] {
        let consortium = Consortium::of_hospitals();
        let desk = &consortium.desk;
        desk.simulate("first", "--set training.rounds=1");
        // Long training keeps the upload step open, so the early kills are sure to fall before it ends.
        let job = format!(
            "{SECURE} --set training.rounds=1 --set training.epochs=1000 --set model.initial=first/model.safetensors"
        );
        let (serve, mut sites) = (
            consortium.serve("run", &format!("{job} --set federation.round_timeout=4s")),
            consortium.join_all("run"),
        );
        eventually(|| {
            let journal =
                std::fs::read_dir(desk.path("switzerland/runs")).ok().and_then(|mut runs| runs.next());
            let sent = journal
                .and_then(|journal| std::fs::read_to_string(journal.unwrap().path().join("sent.jsonl")).ok());
            sent.is_some_and(|sent| sent.contains(&format!("\"step\":\"{step}\"")))
        });
        drop(sites.pop());
        sites.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
        let is_counted = participants(desk, "run") == 4;
        desk.simulate(
            "expected",
            &format!("{job} {}", if is_counted { "" } else { "--set simulation.sites.switzerland=" }),
        );
        assert!(desk.model("run") == desk.model("expected"), "{step}");
        *(if is_counted { &mut with_it } else { &mut without_it }) += 1;
    }
    assert!(with_it > 0 && without_it > 0);
}

#[test]
fn restarts_of_a_site_and_of_the_coordinator_change_nothing_even_with_error_feedback() {
    let consortium = Consortium::of_hospitals();
    let job = format!(
        "{SECURE} --set training.rounds=24 --set model.kind=mlp --set compression={{bits=3,error_feedback=true}}"
    );
    consortium.desk.simulate("unbroken", &job);
    let (mut serve, mut sites) = (consortium.serve("run", &job), consortium.join_all("run"));
    for round in [2, 5, 8] {
        consortium.wait_for_round("run", round);
        drop(sites.pop());
        sites.push(consortium.join("switzerland", "--out run-switzerland"));
        consortium.wait_for_round("run", round + 1);
        drop(serve);
        serve = consortium.serve("run", &job);
    }
    sites.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
    assert!(consortium.desk.model("run") == consortium.desk.model("unbroken"));
}

#[test]
fn after_a_crash_sites_do_not_unmask_the_same_round_for_other_survivors() {
    assert_no_second_sum("job.toml");
    assert_no_second_sum("private.toml");
}

fn assert_no_second_sum(file: &str) {
    let consortium = Consortium::of_hospitals();
    consortium.desk.write(
        "job.toml",
        consortium.desk.read(file).replace("epsilon = 1.0", "noise_multiplier = 5\nepsilon = 9"),
    );
    let (desk, job) =
        (&consortium.desk, format!("{SECURE} --set training.rounds=2 --set federation.round_timeout=3s"));
    let serve = consortium.serve("run", &job);
    serve.wait_for("serving");
    // With a folder in its place, round 1's checkpoint fails after the sites have unmasked the round.
    let obstacle = desk.path("run/state/checkpoint-1.safetensors");
    std::fs::create_dir_all(obstacle.join("inside")).unwrap();
    let sites = consortium.join_all("run");
    serve.exits(1);
    drop(sites);
    std::fs::remove_dir_all(obstacle).unwrap();

    let sites = HOSPITALS[..3].iter().map(|name| consortium.join(name, "")).collect::<Vec<_>>();
    assert_has(&consortium.serve("run", &job).succeeds(), &["round 1 is skipped"]);
    sites.into_iter().for_each(|site| _ = site.succeeds());
    assert_eq!((participants(desk, "run"), &desk.rounds("run")[1]["reported"]), (0, &3.into()));
}

#[test]
fn a_site_can_require_secure_aggregation_and_pin_its_peers() {
    let consortium = Consortium::of_hospitals();
    let (desk, job) = (&consortium.desk, format!("{SECURE} --set training.rounds=1"));
    desk.write("hungary/policy.toml", "require_secure_aggregation = true");
    let serve = consortium.serve("plain", "");
    assert_has(&consortium.join("hungary", "").exits(1), &["requires secure aggregation"]);
    drop(serve);
    consortium.complete("unpinned", &job);

    let pins = consortium.pins();
    HOSPITALS
        .iter()
        .for_each(|name| desk.write(&format!("{name}/policy.toml"), format!("min_clients = 4\n{pins}")));
    assert!(!consortium.complete("pinned", &job).contains("WARN"));
    ["long-beach", "switzerland"].iter().for_each(|name| desk.write(&format!("{name}/policy.toml"), ""));
    assert_eq!(participants(desk, "pinned"), 4);

    // The operator puts a site of its own in Cleveland's place.
    desk.ok("revoke cleveland --home home");
    let invitation = desk.ok("invite cleveland --home home").stdout;
    let serve = consortium.serve("sybil", &job);
    let _fake = consortium.start("fake", &format!("join {invitation} --home fake --data cleveland.csv"));
    let _sites: Vec<_> = HOSPITALS[1..].iter().map(|name| consortium.join(name, "")).collect();
    assert_has(&serve.succeeds(), &["hungary", "does not pin cleveland"]);
    assert_eq!(participants(desk, "sybil"), 3);
}

#[test]
fn a_site_that_counts_on_all_its_peers_refuses_those_that_would_go_on_without_it() {
    let consortium = Consortium::of_hospitals();
    let (desk, job) = (&consortium.desk, format!("{SECURE} --set training.rounds=1"));
    consortium.complete("enrolling", &job);
    desk.write("hungary/policy.toml", format!("min_clients = 4\n{}", consortium.pins()));
    let log = consortium.complete("run", &job);
    assert_has(&log, &["hungary: its policy has min_clients = 4", "accepts smaller sums"]);
    assert!(!desk.read("run-hungary/sent.jsonl").contains("\"upload\""));
    assert_has(
        &desk.read("hungary.log"),
        &["No site can prevent that alone", "with 1 site on its side, and not with 2"],
    );
}

#[test]
fn pinned_peers_hold_the_threshold_and_the_colluders_are_stated() {
    let (desk, names) = (Desk::with_hospitals(), ["hungary", "b", "c", "d", "e"]);
    let consortium = Consortium::new(desk, &names);
    let pins: String = names[1..]
        .iter()
        .zip(1..)
        .map(|(name, digit)| format!("{name} = '{}'\n", digit.to_string().repeat(64)))
        .collect();
    consortium.desk.write("hungary/policy.toml", format!("[peers]\n{pins}"));
    // Two lists of survivors need 2t − n signatures in common, and the least sum of four has two others.
    let cases = [
        ("threshold=3", 1, "needs a threshold of 4 among 5 sites"),
        ("dropout=0.4", 1, "With a single site on its side"),
        ("allow_two_sites=true", 0, "with 1 site on its side, and not with 2"),
        ("threshold=4", 0, "with 2 sites on its side, and not with 3"),
    ];
    for (index, (setting, code, words)) in cases.into_iter().enumerate() {
        let _serve = consortium
            .serve(&format!("run-{index}"), &format!("{SECURE} --set secure_aggregation.{setting}"));
        assert_has(&consortium.join("hungary", "--dry-run").exits(code), &[words]);
    }
}
