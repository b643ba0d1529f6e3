use super::*;

const SHORT: &str = "--set training.rounds=3";

#[test]
fn a_real_federation_makes_the_simulated_model_and_serves_job_after_job() {
    let consortium = Consortium::of_hospitals();
    let desk = &consortium.desk;
    let simulated = desk.simulate("simulated", "");
    let log = consortium.complete("run", "");
    assert_has(&log, &["secure aggregation is off", "enrolled", "committed round=50", "The model is"]);
    assert!(desk.model("run") == desk.model("simulated"));
    assert_eq!(desk.json("run/summary.json")["metrics"], simulated["metrics"]);
    for name in HOSPITALS {
        assert!(desk.model(&format!("run-{name}")) == desk.model("run"));
        let summary = desk.json(&format!("run-{name}/summary.json"));
        assert_eq!(
            (&summary["metrics"], &summary["own_metrics"]),
            (&simulated["metrics"], &simulated["sites"][name]["metrics"])
        );
    }
    assert_has(&desk.read("hungary.log"), &["What leaves a site", "scored here"]);
    assert_eq!(desk.ok("predict run-hungary --data hungary.csv").stdout.lines().count(), 295);

    let sent = HOSPITALS.map(|name| desk.read(&format!("run-{name}/sent.jsonl"))).concat();
    let sent =
        sent.lines().map(|line| number(&serde_json::from_str::<serde_json::Value>(line).unwrap()["bytes"]));
    let received = &desk.json("run/summary.json")["bytes_up"];
    assert_eq!((sent.sum::<f64>(), received), (number(received), &simulated["bytes_up"]));

    // The next job needs no invitation, and one site now comes by name in place of by address.
    let serve =
        consortium.serve("scores", "--set training.rounds=0 --set model.initial=run/model.safetensors");
    let sites = HOSPITALS.map(|name| {
        let url =
            if name == "hungary" { format!("--url localhost:{}", consortium.port) } else { String::new() };
        consortium.start(name, &format!("join --home {name} --data {name}.csv {url}"))
    });
    sites.into_iter().chain([serve]).for_each(|process| _ = process.succeeds());
    assert_eq!(desk.json("scores/summary.json")["metrics"], simulated["metrics"]);
    desk.ok("verify scores --home hungary");
}

#[test]
fn an_operator_sees_who_is_holding_up_the_run() {
    let consortium = Consortium::of_hospitals();
    let (desk, port) = (&consortium.desk, free_port());
    let serve = consortium.serve("run", &format!("{SHORT} --log json --dashboard 127.0.0.1:{port}"));
    let _site = consortium.join("hungary", "");
    serve.wait_for("1 of 4");
    eventually(|| consortium.status()["run"]["sites"]["hungary"] == "idle");
    assert_has(&desk.ok("status --home home").stdout, &["Serving", "0 of 3 rounds", "missing cleveland"]);
    assert!(serve.log().lines().all(|line| {
        serde_json::from_str::<serde_json::Value>(line).is_ok_and(|entry| entry["level"].is_string())
    }));

    let members: serde_json::Value =
        serde_json::from_str(&desk.ok("members --home home --json").stdout).unwrap();
    assert_eq!((&members[0]["standing"], &members[1]["standing"]), (&"invited".into(), &"enrolled".into()));
    assert_has(&desk.ok("status --home hungary").stdout, &[members[1]["fingerprint"].as_str().unwrap()]);

    assert_has(&get(port, "/health", "localhost"), &["200 OK"]);
    assert_has(
        &get(port, "/metrics", "127.0.0.1:9"),
        &["fedra_sites{state=\"missing\"} 3\n", "fedra_rounds 3\n"],
    );
    assert_has(&get(port, "/metrics", "rebound.example"), &["421"]);
    drop(serve);
    assert_eq!(consortium.status()["serving"], false);
    desk.fails(
        &consortium.serve_command("run", &format!("{SHORT} --dashboard 0.0.0.0:{port}")),
        &["loopback"],
    );
}

#[test]
fn a_changed_job_and_a_second_coordinator_are_refused() {
    let consortium = Consortium::of_hospitals();
    let (desk, serve) = (&consortium.desk, consortium.serve("run", ""));
    serve.wait_for("serving");
    desk.fails(&consortium.serve_command("run", ""), &["another coordinator"]);
    desk.ok("invite other --home elsewhere");
    desk.fails("serve job.toml --home elsewhere --out run --listen 127.0.0.1:0", &["another Fedra process"]);
    drop(serve);
    desk.fails(&consortium.serve_command("run", SHORT), &["another job", "rounds = 50", "rounds = 3"]);
    desk.fails(
        &consortium.serve_command("new", "--set data.features="),
        &["data.features", "name every column"],
    );
}

#[test]
fn one_invitation_may_admit_several_sites_and_a_run_may_start_without_all() {
    let consortium = Consortium::of_hospitals();
    let invitation = consortium.desk.ok("invite ward --uses 2 --home home").stdout;
    let serve = consortium.serve("run", &format!("{SHORT} --set federation.min_clients=2"));
    let join =
        |home: &str| consortium.start(home, &format!("join {invitation} --home {home} --data hungary.csv"));
    let first = join("first");
    first.wait_for("ward-1");
    let second = join("second");
    [first, second, serve].into_iter().for_each(|process| _ = process.succeeds());
    assert_eq!(consortium.desk.rounds("run")[2]["selected"], 2);
    let _serve = consortium.serve("next", "");
    assert_has(&join("third").exits(1), &["spent"]);
}

#[test]
fn connection_errors_say_what_to_check() {
    let consortium = Consortium::of_hospitals();
    assert_has(
        &consortium.join("hungary", "--patience 0s").exits(1),
        &["cannot reach", "`fedra serve` is running"],
    );
    let cut = &consortium.invitation("hungary")[..70];
    consortium
        .desk
        .fails(&format!("join {cut} --home hungary --data hungary.csv"), &["damaged or incomplete"]);
    consortium.desk.fails("join --home hungary --data hungary.csv", &["FEDRA_INVITATION"]);

    let other = Consortium::of_hospitals();
    let _serve = other.serve("run", "");
    let misled = consortium.join("hungary", &format!("--url 127.0.0.1:{}", other.port));
    assert_has(&misled.exits(1), &["not from this federation", "proxy"]);
}

#[cfg(unix)]
#[test]
fn keys_are_private_and_certificates_renew_themselves() {
    use std::os::unix::fs::PermissionsExt;

    let consortium = Consortium::of_hospitals();
    let (desk, _serve) = (&consortium.desk, consortium.serve("run", ""));
    consortium.join("hungary", "--dry-run").succeeds();
    for (path, mode) in
        [("home", 0o700), ("home/authority.key", 0o600), ("hungary", 0o700), ("hungary/site.key", 0o600)]
    {
        assert_eq!(desk.path(path).metadata().unwrap().permissions().mode() & 0o777, mode, "{path}");
    }
    let key_of = |path| SigningKey::from_pkcs8(pem::parse(desk.read(path)).unwrap().contents()).unwrap();
    let long_ago = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_500_000_000);
    let expired = fedra_net::Authority::new(key_of("home/authority.key")).certify_site(
        "hungary",
        key_of("hungary/site.key").public(),
        long_ago,
    );
    for (field, value) in [("certified", 1_500_000_000.into()), ("certificate", hex::encode(expired).into())]
    {
        let mut enrolled = desk.json("hungary/site.json");
        enrolled[field] = value;
        enrolled.as_object_mut().unwrap().remove("checksum");
        desk.write("hungary/site.json", enrolled.to_string());
        assert_has(&consortium.join("hungary", "--dry-run").succeeds(), &["renewed the certificate"]);
        assert_ne!(desk.json("hungary/site.json")[field], enrolled[field]);
    }
    std::fs::set_permissions(desk.path("hungary/site.key"), PermissionsExt::from_mode(0o644)).unwrap();
    assert_has(&consortium.join("hungary", "--dry-run").exits(1), &["chmod 600"]);
}

#[test]
fn members_shows_the_version_that_each_site_last_came_with() {
    let consortium = Consortium::of_hospitals();
    let members = || consortium.desk.ok("members --home home").stdout;
    assert!(!members().contains(env!("CARGO_PKG_VERSION")));
    consortium.complete("run", "--set training.rounds=1");
    assert_eq!(members().matches(env!("CARGO_PKG_VERSION")).count(), 4, "{}", members());
}
