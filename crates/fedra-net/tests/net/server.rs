use std::io::Read;
use std::net::TcpListener;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fedra_core::Ticket;
use fedra_net::messages::{Enrolment, Farewell};
use fedra_net::server::{Board, Denial, Host, Pace, Server, Setup, SiteEvent};
use fedra_net::{Authority, Connection, Credentials, Token, TransportError};
use fedra_privacy::{Digest, PublicKey, SigningKey};

static NEVER: AtomicBool = AtomicBool::new(false);
const RUN: Digest = Digest([7; 32]);

/// A federation with room for one site, which any token admits.
#[derive(Default)]
struct OneSeat {
    member: Mutex<Option<PublicKey>>,
    events: Mutex<Vec<String>>,
}

impl Host for OneSeat {
    fn member(&self, key: &PublicKey) -> Option<Arc<str>> {
        (*self.member.lock().unwrap() == Some(*key)).then(|| "north".into())
    }

    fn enrol(&self, key: PublicKey, token: Option<Token>) -> Result<String, Denial> {
        *self.member.lock().unwrap() = Some(token.map(|_| key).ok_or(Denial::Refused("no token"))?);
        Ok("north".into())
    }

    fn note(&self, site: Arc<str>, event: SiteEvent) {
        self.events.lock().unwrap().push(format!("{site} {event:?}"));
    }
}

struct Served {
    server: Server,
    host: Arc<OneSeat>,
    url: String,
    authority: PublicKey,
}

impl Served {
    fn start() -> Served {
        let (listener, host) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<OneSeat>::default());
        let url = format!("https://{}", listener.local_addr().unwrap());
        let setup = Setup {
            hides_participants: false,
            authority: Authority::new(SigningKey::generate()).into(),
            run: RUN,
            job: "seed = 1".into(),
            sites: 3,
            record: vec!["first".into()],
            hold: Duration::from_millis(20),
            spool: std::env::temp_dir(),
        };
        let authority = setup.authority.key().public();
        Served { server: Server::start(listener, setup, host.clone()).unwrap(), host, url, authority }
    }

    fn stranger(&self) -> Connection {
        Connection::new(&self.url, self.authority, None).unwrap()
    }

    fn member(&self) -> Connection {
        let key = &SigningKey::generate();
        let enrolment = Enrolment::new(key, &self.authority, Some(&Token::generate()));
        let certificate = &self.stranger().enrol(&enrolment, &NEVER).unwrap().certificate;
        Connection::new(&self.url, self.authority, Some(Credentials { key, certificate })).unwrap()
    }
}

fn status<T>(outcome: Result<T, TransportError>) -> u16 {
    if let Err(TransportError::Refused(status, _)) = outcome { status } else { 0 }
}

#[test]
fn only_a_current_member_sees_the_job() {
    let served = Served::start();
    let without_token = Enrolment::new(&SigningKey::generate(), &served.authority, None);
    assert_eq!(status(served.stranger().offer(&NEVER)), 401);
    assert_eq!(status(served.stranger().enrol(&without_token, &NEVER)), 403);
    assert_eq!(status(served.stranger().post_bytes("enrol", vec![0xff; 9])), 400);

    let site = served.member();
    let offer = site.offer(&NEVER).unwrap();
    assert_eq!((&offer.run[..], &*offer.job, offer.sites), (&RUN.0[..], "seed = 1", 3));
    served.host.member.lock().unwrap().take();
    assert_eq!(status(site.offer(&NEVER)), 403);
}

#[test]
fn a_site_tells_another_federations_server_from_a_server_that_is_down() {
    let served = Served::start();
    let elsewhere = Connection::new(&served.url, SigningKey::generate().public(), None).unwrap();
    assert_eq!(elsewhere.offer(&NEVER).err(), Some(TransportError::Impostor));
    let stranger = served.stranger();
    drop(served);
    assert!(matches!(stranger.offer(&NEVER), Err(TransportError::Unreachable { .. })));
}

#[test]
fn a_poll_is_held_until_there_is_news_and_brings_the_lines_that_the_site_lacks() {
    let served = Served::start();
    let site = served.member();
    let news = |run, entries| site.news(run, Ticket(0), entries, &Default::default(), &NEVER);
    assert!(news(RUN, 1).unwrap().is_none());
    assert_eq!([status(news(Digest([8; 32]), 0)), status(news(RUN, 2))], [410, 409]);

    served.server.extend_record("second").unwrap();
    served.server.publish(Board { model_file: Some("weights".into()), ..Board::default() });
    assert_eq!(news(RUN, 1).unwrap().unwrap().record, ["second"]);
    assert_eq!(site.record(RUN, 0, &NEVER).unwrap(), ["first", "second"]);
    let mut file = String::new();
    site.model_file(RUN, 2, &NEVER).unwrap().read_to_string(&mut file).unwrap();
    assert_eq!(file, "weights");

    served.server.publish(Board { failure: Some("why".into()), ..Board::default() });
    assert_eq!(news(RUN, 2).unwrap().unwrap().failure.as_deref(), Some("why"));
}

#[test]
fn a_device_that_is_not_needed_is_told_when_to_come_back() {
    let served = Served::start();
    served
        .server
        .publish(Board { pace: Some(Pace { pool: 0, wait: Duration::from_secs(10) }), ..Board::default() });
    let news = served.member().news(RUN, Ticket(0), 1, &Default::default(), &NEVER).unwrap().unwrap();
    assert!((5_000..=15_000).contains(&news.come_back_ms.unwrap()));
}

#[test]
fn a_reply_that_nobody_asked_for_is_refused_and_a_farewell_arrives_as_plain_text() {
    let served = Served::start();
    let site = served.member();
    assert_eq!(status(site.post_bytes(&format!("runs/{RUN}/replies/1"), vec![0; 4])), 409);
    site.leave(RUN, &Farewell { declined: Some("no\n\x1b[2J".into()), is_waiting: false }, &NEVER).unwrap();
    assert_eq!(served.host.events.lock().unwrap().last().unwrap(), r#"north Declined("no  [2J")"#);
}
