//! Real processes on real sockets.

mod absences;
mod api;
#[cfg(unix)]
mod damage;
mod device;
mod exact;
mod faults;
mod fleet;
#[cfg(unix)]
mod operating;
mod peers;
mod policy;
mod privacy;
mod probes;
mod record;
mod running;
mod secure;
mod shaping;
mod steward;
mod stopping;
mod stored;
mod studies;
mod trees;

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Child;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use fedra::{Run, Simulation, Site, SiteRun, Trainer, Weights};
use fedra_core::Instruction;
use fedra_net::messages::Enrolment;
use fedra_net::{Connection, Credentials, Invitation};
use fedra_privacy::{Digest, SigningKey};

use crate::harness::*;
use crate::trainers::Returns;

pub static NEVER: AtomicBool = AtomicBool::new(false);

/// A federation in the folder `home` of a desk, with an invitation for each site.
pub struct Consortium {
    pub desk: Desk,
    pub port: u16,
    names: Vec<String>,
    invitations: Vec<String>,
}

/// A process that is killed when it is dropped.
pub struct Process {
    pub child: Child,
    log: std::path::PathBuf,
}

/// A port below those that the system hands out, so that nothing takes it while a coordinator is down.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate =
        || (20_000 + (std::process::id() * 101 + NEXT.fetch_add(1, Ordering::Relaxed)) % 12_000) as u16;
    std::iter::repeat_with(candidate).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// A dashboard's whole response.
pub fn get(port: u16, path: &str, host: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

impl Consortium {
    pub fn new(desk: Desk, names: &[&str]) -> Consortium {
        let port = free_port();
        let printed =
            desk.ok(&format!("invite {} --home home --url https://127.0.0.1:{port}", names.join(" "))).stdout;
        let (names, invitations) =
            (names.iter().map(|&name| name.into()).collect(), printed.lines().map(Into::into).collect());
        Consortium { desk, port, names, invitations }
    }

    pub fn of_hospitals() -> Consortium {
        Consortium::new(Desk::with_hospitals(), &HOSPITALS)
    }

    /// With a `job.toml` for an external model that starts from `initial`.
    pub fn external(names: &[&str], initial: Weights, settings: &str) -> Consortium {
        let (desk, job) = (Desk::new(), "model.kind = 'external'\ntraining.rounds = 0".parse().unwrap());
        let saving = Simulation::new(job).initial(initial).trainers(1, |_| Returns(0, Weights::new()));
        saving.out(desk.path("first")).run().unwrap();
        desk.write(
            "job.toml",
            format!("model = {{ kind = 'external', initial = 'first/model.safetensors' }}\n{settings}"),
        );
        Consortium::new(desk, names)
    }

    pub fn invitation(&self, name: &str) -> &str {
        &self.invitations[self.names.iter().position(|other| other == name).unwrap()]
    }

    pub fn start(&self, log: &str, arguments: &str) -> Process {
        let log = self.desk.path(&format!("{log}.log"));
        let file = File::create(&log).unwrap();
        let mut command = self.desk.command(arguments);
        Process {
            child: command
                .env("NO_PROXY", "*")
                .stdout(file.try_clone().unwrap())
                .stderr(file)
                .spawn()
                .unwrap(),
            log,
        }
    }

    pub fn serve_command(&self, run: &str, arguments: &str) -> String {
        format!("serve job.toml --home home --out {run} --listen 127.0.0.1:{} {arguments}", self.port)
    }

    pub fn serve(&self, run: &str, arguments: &str) -> Process {
        self.start("serve", &self.serve_command(run, arguments))
    }

    /// Joins with the home `NAME` and the file `NAME.csv`.
    pub fn join(&self, name: &str, arguments: &str) -> Process {
        self.start(
            name,
            &format!("join {} --home {name} --data {name}.csv {arguments}", self.invitation(name)),
        )
    }

    /// Joins as every site, each into the folder `RUN-NAME`.
    pub fn join_all(&self, run: &str) -> Vec<Process> {
        self.names.iter().map(|name| self.join(name, &format!("--out {run}-{name}"))).collect()
    }

    /// Serves and joins a whole run, and returns the coordinator's log.
    pub fn complete(&self, run: &str, arguments: &str) -> String {
        let (serve, sites) = (self.serve(run, arguments), self.join_all(run));
        sites.into_iter().for_each(|site| _ = site.succeeds());
        serve.succeeds()
    }

    /// Serves a job to the only site, and returns that site's log if it declines.
    pub fn try_job(&self, run: &str, arguments: &str) -> Result<(), String> {
        let (serve, mut site) =
            (self.serve(run, arguments), self.join(&self.names[0], &format!("--out {run}-site")));
        if site.has_succeeded() {
            serve.succeeds();
            Ok(())
        } else {
            serve.wait_for("declined the job");
            Err(site.log())
        }
    }

    /// `[peers]` with every member.
    pub fn pins(&self) -> String {
        let members: Vec<serde_json::Value> =
            serde_json::from_str(&self.desk.ok("members --home home --json").stdout).unwrap();
        members.iter().fold("[peers]\n".into(), |pins, member| {
            format!("{pins}{} = {}\n", member["name"], member["fingerprint"])
        })
    }

    pub fn join_with(&self, name: &str, trainer: impl Trainer) -> Result<SiteRun, fedra::Error> {
        let site = Site::with_trainer(self.desk.path(name), trainer).invitation(self.invitation(name));
        site.out(self.desk.path(&format!("run-{name}"))).join()
    }

    /// The weights that a served run of an external model ended with.
    pub fn result(&self, run: &str) -> Run {
        let path = self.desk.path(run).join("model.safetensors");
        let job = format!("model = {{ kind = 'external', initial = {path:?} }}\ntraining.rounds = 0")
            .parse()
            .unwrap();
        let loading = Simulation::new(job).trainers(1, |_| Returns(0, Weights::new()));
        loading.out(self.desk.path(&format!("{run}-loaded"))).run().unwrap()
    }

    pub fn wait_for_round(&self, run: &str, round: usize) {
        eventually(|| self.desk.rounds(run).len() >= round);
    }

    pub fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.desk.ok("status --home home --json").stdout).unwrap()
    }
}

impl Process {
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        eventually(|| self.log().contains(text));
    }

    #[track_caller]
    pub fn exits(mut self, code: i32) -> String {
        eventually(|| self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.log());
        self.log()
    }

    pub fn has_succeeded(&mut self) -> bool {
        eventually(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().success()
    }

    #[track_caller]
    pub fn succeeds(self) -> String {
        self.exits(0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                self.log().lines().rev().take(12).collect::<Vec<_>>().join("\n")
            );
        }
    }
}

/// A site that the test plays, request by request.
pub struct Puppet {
    pub key: SigningKey,
    pub certificate: Vec<u8>,
    pub connection: Connection,
    pub run: Digest,
    ticket: fedra_core::Ticket,
}

impl Puppet {
    pub fn enrol(invitation: &str) -> Puppet {
        let (Invitation { authority, token, url }, key) =
            (Invitation::from_text(invitation).unwrap(), SigningKey::generate());
        let (anonymous, mut certificate) = (Connection::new(&url, authority, None).unwrap(), Vec::new());
        let request = Enrolment::new(&key, &authority, Some(&token));
        eventually(|| {
            anonymous.enrol(&request, &NEVER).map(|member| certificate = member.certificate).is_ok()
        });
        let connection =
            Connection::new(&url, authority, Some(Credentials { key: &key, certificate: &certificate }))
                .unwrap();
        let run = Digest(connection.offer(&NEVER).unwrap().run.try_into().unwrap());
        Puppet { key, certificate, connection, run, ticket: Default::default() }
    }

    pub fn next_instruction(&mut self) -> Instruction {
        loop {
            let Some(news) =
                self.connection.news(self.run, self.ticket, 0, &Default::default(), &NEVER).unwrap()
            else {
                continue;
            };
            assert_eq!(news.failure, None);
            self.ticket.0 = news.ticket;
            if let Some(bytes) = news.instruction {
                return Instruction::from_bytes(&bytes).unwrap();
            }
        }
    }

    pub fn post(&self, instruction: &Instruction, bytes: Vec<u8>) -> Result<(), fedra_net::TransportError> {
        self.connection.post_bytes(&format!("runs/{}/replies/{}", self.run, instruction.ticket.0), bytes)
    }
}
