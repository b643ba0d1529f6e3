//! What a federation meets on real machines and networks, and must outlast.

use std::io::{BufRead, BufReader};
use std::net::Shutdown;
use std::process::Command;
use std::sync::Arc;
use std::thread::{scope, sleep, spawn};
use std::time::Duration;

use fedra::{Context, Report, TrainerError};
use parking_lot::Mutex;

use super::*;
use crate::trainers::weights;

/// A trainer that does something first, and then adds 1 to the weight.
struct Doing<F>(F);

impl<F: FnMut(&Context) -> Result<(), TrainerError>> Trainer for Doing<F> {
    fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
        (self.0)(context)?;
        weights.get_mut("w").unwrap().values_mut::<f32>().unwrap()[0] += 1.0;
        Ok(Report::new(1))
    }
}

/// A middlebox in front of a port. It flips a bit of this read from its first client, if there is one.
fn relay(to: u16, damaged_read: Option<usize>) -> (u16, Arc<Mutex<Vec<TcpStream>>>) {
    let (listener, open) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (port, kept) = (listener.local_addr().unwrap().port(), open.clone());
    spawn(move || {
        let pairs = listener
            .incoming()
            .filter_map(|near| Some((near.ok()?, TcpStream::connect(("127.0.0.1", to)).ok()?)));
        for (number, (near, far)) in pairs.enumerate() {
            kept.lock().extend([&near, &far].map(|end| end.try_clone().unwrap()));
            for (from, to, damaged) in
                [(&near, &far, damaged_read.filter(|_| number == 0)), (&far, &near, None)]
            {
                let (mut from, mut to, mut buffer) =
                    (from.try_clone().unwrap(), to.try_clone().unwrap(), [0; 1 << 14]);
                spawn(move || {
                    for read in 0.. {
                        let Ok(len @ 1..) = from.read(&mut buffer) else { break };
                        buffer[len - 1] ^= u8::from(Some(read) == damaged);
                        let _ = to.write_all(&buffer[..len]);
                    }
                    to.shutdown(Shutdown::Both)
                });
            }
        }
    });
    (port, open)
}

#[test]
fn an_ignored_hangup_stays_ignored_and_any_other_stops_the_run() {
    let consortium = Consortium::new(Desk::with_hospitals(), &["hungary"]);
    let (log, arguments) =
        (consortium.desk.path("nohup.log"), consortium.serve_command("run", "--set training.rounds=2"));
    let mut nohup = Command::new("nohup");
    nohup.args(invocation(FEDRA)).args(arguments.split_whitespace()).current_dir(consortium.desk.path(""));
    let file = File::create(&log).unwrap();
    let serve = Process { child: nohup.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log };
    serve.wait_for("waiting for sites");
    signal(&serve.child, "HUP");
    consortium.join("hungary", "--out model").succeeds();
    serve.succeeds();

    // A job that ignores hangups hands that on to these tests.
    if Command::new("sh").args(["-c", "kill -HUP $$"]).status().unwrap().code().is_none() {
        let serve = consortium.serve("second", "");
        serve.wait_for("waiting for sites");
        signal(&serve.child, "HUP");
        serve.exits(130);
    }
}

#[test]
fn a_trainer_that_fails_for_a_while_is_waited_for() {
    let jobs = [
        "secure_aggregation.enabled = true",
        "federation = { over_select = 1.0, min_reports = 3 }",
        "federation.buffer = 3",
    ];
    scope(|scope| {
        for job in jobs {
            scope.spawn(move || {
                let consortium = &Consortium::external(
                    &["a", "b", "c"],
                    weights(&[0.0]),
                    &format!("training.rounds = 1\n{job}"),
                );
                let serve = consortium.serve("run", "");
                std::thread::scope(|scope| {
                    for name in ["a", "b", "c"] {
                        let mut failures = if name == "a" { 3 } else { 0 };
                        let fit = move |_: &Context| {
                            failures -= 1;
                            if failures >= 0 { Err("the database is away".into()) } else { Ok(()) }
                        };
                        scope.spawn(move || consortium.join_with(name, Doing(fit)).unwrap());
                    }
                });
                serve.succeeds();
                assert_eq!(consortium.desk.rounds("run")[0]["reported"], 3, "{job}");
            });
        }
    });
}

#[test]
fn slow_sites_are_told_of_the_timeout_and_the_page_says_why_the_run_failed() {
    let consortium = Consortium::external(&["slow"], weights(&[0.0]), "federation.round_timeout = '1s'");
    let serve = consortium.serve("run", "");
    let dawdle = |context: &Context| {
        eventually(|| context.is_cancelled());
        Ok(())
    };
    consortium.join_with("slow", Doing(dawdle)).unwrap_err();
    assert_has(&serve.exits(1), &["raise `federation.round_timeout`"]);
    assert_has(&consortium.desk.read("run/report.html"), &["This run failed", "slow: no answer in time"]);
}

#[test]
fn a_frozen_coordinator_holds_its_absence_against_nobody() {
    let job = "training.rounds = 1\nfederation = { min_reports = 1, round_timeout = '6s' }";
    let consortium = Consortium::external(&["prompt", "later"], weights(&[0.0]), job);
    let serve = consortium.serve("run", "");
    scope(|scope| {
        scope.spawn(|| consortium.join_with("prompt", Doing(|_: &Context| Ok(()))).unwrap());
        let freeze = |_: &Context| {
            sleep(Duration::from_millis(500));
            signal(&serve.child, "STOP");
            sleep(Duration::from_secs(13));
            signal(&serve.child, "CONT");
            sleep(Duration::from_millis(500));
            Ok(())
        };
        consortium.join_with("later", Doing(freeze)).unwrap();
    });
    assert!(!serve.succeeds().contains("disconnected"));
    assert_eq!(consortium.desk.rounds("run")[0]["reported"], 2);
}

#[test]
fn a_sampled_site_whose_connection_is_cut_still_counts() {
    let job = "training = { rounds = 2, clients_per_round = 2 }\nfederation.min_reports = 1";
    let consortium = &Consortium::external(&["a", "b", "c"], weights(&[0.0]), job);
    let serve = consortium.serve("run", "");
    scope(|scope| {
        for name in ["a", "b", "c"] {
            scope.spawn(move || {
                let (port, open) = relay(consortium.port, None);
                let cut = |_: &Context| {
                    sleep(Duration::from_millis(200));
                    open.lock().drain(..).for_each(|end| _ = end.shutdown(Shutdown::Both));
                    sleep(Duration::from_secs(1));
                    Ok(())
                };
                let mut invitation = Invitation::from_text(consortium.invitation(name)).unwrap();
                invitation.url = format!("https://127.0.0.1:{port}");
                let site = Site::with_trainer(consortium.desk.path(name), Doing(cut))
                    .invitation(invitation.to_text());
                site.out(consortium.desk.path(&format!("run-{name}"))).join().unwrap()
            });
        }
    });
    assert!(!serve.succeeds().contains("starts again"));
    assert!(consortium.desk.rounds("run").iter().all(|round| round["reported"] == 2));
}

#[test]
fn an_enrolment_that_is_damaged_on_its_way_is_tried_again() {
    let consortium = Consortium::new(Desk::with_hospitals(), &["hungary"]);
    let serve = consortium.serve("run", "--set training.rounds=1");
    serve.wait_for("waiting for sites");
    let (port, _) = relay(consortium.port, Some(1));
    let log = consortium.join("hungary", &format!("--out model --url https://127.0.0.1:{port}")).succeeds();
    assert!(log.contains("trying again") && !log.contains("certificate"), "{log}");
}

#[test]
fn a_proxy_is_used_or_refused_and_never_dropped() {
    let consortium = Consortium::new(Desk::with_hospitals(), &["hungary"]);
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let join = |value: &str, exempt: &str| {
        let mut command = consortium.desk.command(&format!(
            "join {} --home site --data hungary.csv --patience 0s",
            consortium.invitation("hungary")
        ));
        let value = value.replace("HOST", &proxy.local_addr().unwrap().to_string());
        Outcome::from(
            command
                .env_remove("no_proxy")
                .env("HTTPS_PROXY", value)
                .env("NO_PROXY", exempt)
                .output()
                .unwrap(),
        )
        .stderr
    };
    let heard = |value: &str, hear: fn(TcpStream) -> String| {
        scope(|scope| {
            let heard = scope.spawn(|| hear(proxy.accept().unwrap().0));
            assert!(!join(value, "").contains("cret"));
            heard.join().unwrap()
        })
    };
    let head = heard(r"http://CORP\user:se@cret@HOST", |stream| {
        BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect()
    });
    assert_has(&head, &["CONNECT 127.0.0.1", "Basic Q09SUFx1c2VyOnNlQGNyZXQ="]);
    assert_eq!(
        heard("socks5://HOST", |stream| BufReader::new(stream).fill_buf().unwrap()[0].to_string()),
        "5"
    );

    for (value, cause) in [
        ("https://user:secret@HOST", "TLS to the proxy"),
        ("ftp://HOST", "must begin with"),
        ("http://a b", "not an address"),
    ] {
        let said = join(value, "");
        assert!(said.contains("HTTPS_PROXY") && said.contains(cause) && !said.contains("secret"), "{said}");
    }
    for (value, exempt) in [("http://HOST", "*"), ("https://HOST", "example.org, 127.0.0.0/8")] {
        assert_has(&join(value, exempt), &["`fedra serve` is running, and listens on this address"]);
    }
}

#[test]
fn a_dashboard_answers_under_the_name_of_its_reverse_proxy() {
    let (consortium, port) = (Consortium::of_hospitals(), free_port());
    let serve =
        consortium.serve("run", &format!("--dashboard 127.0.0.1:{port} --dashboard-host fl.example.org"));
    serve.wait_for("waiting for sites");
    assert_has(&get(port, "/", "fl.example.org:443"), &["200 OK"]);
    assert_has(&get(port, "/", "other.example.org"), &["421"]);
}
