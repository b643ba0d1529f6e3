//! A device without a thread or a home of its own: Fedra's client and connection, with nothing to train.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use fedra_core::wire::Framed;
use fedra_core::{
    Account, Client, ClientContext, Flat, Guard, Identity, Instruction, Learner, Memory, Model, Randomness,
    Rejection, State, Task, Turn, Update,
};
use fedra_job::name_run;
use fedra_net::messages::{Enrolment, Membership, News, Offer};
use fedra_net::{Connection, Credentials, Invitation, TransportError};
use fedra_privacy::{Digest, SigningKey};
use parking_lot::Mutex;
use prost::Message;
use rand::RngExt;
use tokio::time::{sleep, timeout};

const DROPOUT: f64 = 0.1;
/// How long a device that has dropped out stays away.
const ABSENCE: Duration = Duration::from_secs(5);

/// What all devices have in common.
pub struct Fleet {
    pub invitation: Invitation,
    pub guard: Guard<'static>,
    /// How often the coordinator has been restarted, and the devices that it has answered since.
    pub restarts: AtomicUsize,
    pub returned: AtomicUsize,
}

pub struct Member {
    name: String,
    key: Arc<SigningKey>,
    certificate: Vec<u8>,
}

impl Member {
    pub async fn enrol(Invitation { authority, token, url }: &Invitation) -> Member {
        let key = Arc::new(SigningKey::generate());
        let (anonymous, request) =
            (Connection::new(url, *authority, None).unwrap(), Enrolment::new(&key, authority, Some(token)));
        let Membership { name, certificate } =
            ask(&anonymous, "enrol", Some(request.encode_to_vec())).await.unwrap();
        Member { name, key, certificate }
    }

    pub fn connect(&self, Invitation { authority, url, .. }: &Invitation) -> Connection {
        Connection::new(url, *authority, Some(Credentials { key: &self.key, certificate: &self.certificate }))
            .unwrap()
    }

    /// Polls and works until its task is dropped.
    pub async fn take_part(self, fleet: Arc<Fleet>) {
        let connection = self.connect(&fleet.invitation);
        let offer: Offer = ask(&connection, "job", None).await.unwrap();
        let run = Digest(offer.run.try_into().unwrap());
        let identity = Identity {
            key: self.key,
            run: name_run(run, Digest::of([offer.job.as_bytes()])),
            randomness: Randomness::System,
            min_clients: 0,
            peers: None,
        };
        let client = Client::new(fleet.guard, self.name.clone(), Some(identity));
        let worker = Arc::new(Worker {
            connection: connection.clone(),
            run,
            client: client.into(),
            model: Mutex::default(),
        });
        let (mut ticket, mut entries, mut restarts) = (0, 0, 0);
        let mut luck = fleet.guard.plan.seed.stream("dropout", &self.name, 0);
        loop {
            let route = |ticket, entries| format!("runs/{run}/news?ticket={ticket}&entries={entries}");
            let news: Option<News> = ask(&connection, &route(ticket, entries), None).await;
            if fleet.restarts.load(Ordering::Relaxed) > restarts {
                restarts += 1;
                fleet.returned.fetch_add(1, Ordering::Relaxed);
            }
            let Some(news) = news else { continue };
            (ticket, entries) = (news.ticket, entries + news.record.len());
            match news.instruction.map(|bytes| Instruction::from_bytes(&bytes).unwrap()) {
                Some(instruction) if uses_data(&instruction) && luck.random_bool(DROPOUT) => {
                    // It hangs up in the middle of a poll, as a device does when it is unplugged.
                    let _ = timeout(ABSENCE / 10, connection.request(&route(ticket, entries), None)).await;
                    sleep(ABSENCE).await;
                    ticket = 0;
                }
                Some(instruction) => _ = tokio::spawn(worker.clone().answer(instruction)),
                None if ticket == 0 => *worker.model.lock() = None,
                None => {}
            }
            sleep(Duration::from_millis(news.come_back_ms.unwrap_or(0))).await;
        }
    }
}

/// Repeats a request as a site does, until it is answered or refused.
async fn insist(
    connection: &Connection,
    route: &str,
    body: Option<Vec<u8>>,
) -> Result<Option<Vec<u8>>, TransportError> {
    let mut failures = 0;
    loop {
        match connection.request(route, body.clone()).await {
            Err(TransportError::Unreachable { .. }) => sleep(fedra_net::backoff(failures)).await,
            answer => return answer.map(|body| body.map(Vec::from)),
        }
        failures += 1;
    }
}

async fn ask<M: Message + Default>(connection: &Connection, route: &str, body: Option<Vec<u8>>) -> Option<M> {
    insist(connection, route, body).await.unwrap().map(|bytes| M::decode(&*bytes).unwrap())
}

struct Worker {
    connection: Connection,
    run: Digest,
    client: Mutex<Client<'static>>,
    /// With its version.
    model: Mutex<Option<(u64, Arc<Model>)>>,
}

impl Worker {
    /// Fails if the task is over, which the next poll will say.
    async fn answer(self: Arc<Self>, instruction: Instruction) -> Result<(), TransportError> {
        let (connection, run, version) = (self.connection.clone(), self.run, instruction.task.model_version);
        let held = self.model.lock().clone().filter(|(held, _)| *held == version);
        let model = match held {
            Some((_, model)) => model,
            None => {
                let bytes = insist(&connection, &format!("runs/{run}/models/{version}"), None)
                    .await?
                    .unwrap_or_default();
                Arc::new(Model::read(&mut &*bytes, |_| Ok(())).unwrap())
            }
        };
        *self.model.lock() = Some((version, model.clone()));
        let route = format!("runs/{run}/replies/{}", instruction.ticket.0);
        let reply = tokio::task::spawn_blocking(move || {
            let cancelled = &AtomicBool::new(false);
            let context = ClientContext {
                model: Some(&model),
                learner: Some(&mut AddOne),
                memory: &mut Forgetful,
                cancelled,
            };
            self.client.lock().respond(&instruction, context).to_bytes()
        });
        insist(&connection, &route, reply.await.ok()).await.map(drop)
    }
}

struct AddOne;

impl Learner for AddOne {
    fn answer(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let delta = Flat { narrow: vec![1.0; turn.model.layout().narrow_len()], wide: Vec::new() };
        Ok(if turn.task.purpose.trains() { Update::new(1).with_delta(delta) } else { Update::new(0) })
    }
}

struct Forgetful;

impl Memory for Forgetful {
    fn state(&mut self, _: &Task) -> Result<State, Rejection> {
        Ok(State::new())
    }

    fn propose(&mut self, _: u32, _: &State) -> Result<(), Rejection> {
        Ok(())
    }

    fn claim_sum(&mut self, _: &Task, _: Digest) -> Result<bool, Rejection> {
        Ok(true)
    }

    fn charge(&mut self, _: &Task, _: &Account) -> Result<(), Rejection> {
        Ok(())
    }
}

fn uses_data(instruction: &Instruction) -> bool {
    matches!(instruction.prompt, None | Some(fedra_privacy::masking::Prompt::Upload(_)))
}
