//! The coordinator's HTTPS server. It shows sites the [`Board`] that the coordinator's thread
//! publishes, puts their replies into the inbox, and tells that thread through the [`Host`].

mod dashboard;
mod limits;
mod listener;
mod news;
mod record;
mod routes;

use std::collections::HashMap;
use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
pub use dashboard::{Dashboard, DashboardPort, View};
use fedra_core::{Call, ClientId, Model};
use fedra_privacy::{Digest, PublicKey};
use parking_lot::{Mutex, RwLock};
use record::Record;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, watch};

use crate::messages::Announcement;
use crate::{Authority, Token};

/// What a revoked site is told.
pub const REVOKED: &str =
    "this site's membership was revoked; to return, it needs a new invitation and a new --home";

/// The federation behind the server.
pub trait Host: Send + Sync + 'static {
    /// The name of the member that has this key, unless it was revoked.
    fn member(&self, key: &PublicKey) -> Option<Arc<str>>;
    /// Makes `key` a member by this token, or finds that it is one. Returns its name, or the reason why not.
    fn enrol(&self, key: PublicKey, token: Option<Token>) -> Result<String, Denial>;
    /// Takes note of what a site did. It must not block.
    fn note(&self, site: Arc<str>, event: SiteEvent);
}

#[derive(Debug)]
pub enum Denial {
    Refused(&'static str),
    /// The federation's own storage failed.
    Failed(String),
}

#[derive(Debug)]
pub enum SiteEvent {
    /// It asked for the job. The first release of Fedra does not tell its version.
    Asked {
        version: Option<String>,
    },
    Polling(Announcement),
    /// Its poll ended, with an answer or because it hung up.
    PollEnded {
        hung_up: bool,
    },
    /// It was told to come back later.
    Deferred,
    Answered,
    /// It will not take part, for this reason.
    Declined(String),
    /// It cannot take part until its steward has decided.
    Waiting,
    Finished,
}

/// What sites can see of the run at one moment.
#[derive(Clone, Default)]
pub struct Board {
    pub clients: Arc<HashMap<String, ClientId>>,
    /// The requests for answers that stand, the newest first.
    pub calls: Vec<Arc<Call>>,
    /// In a large fleet, when devices are told to come back later.
    pub pace: Option<Pace>,
    pub model_file: Option<Bytes>,
    pub failure: Option<String>,
}

/// Keeps a large fleet from all waiting at once.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The most devices that wait.
    pub pool: usize,
    /// How long the others stay away on average. Each is told from half to one and a half times this.
    pub wait: Duration,
}

/// What stays the same while a server runs.
pub struct Setup {
    pub authority: Arc<Authority>,
    /// The run's name.
    pub run: Digest,
    pub job: String,
    /// The number of sites that the run begins with.
    pub sites: u32,
    /// The record's lines so far.
    pub record: Vec<String>,
    /// How long a poll is held when there is no news. It is the interval of a site's heartbeat.
    pub hold: Duration,
    /// Where large replies wait, in files without a name.
    pub spool: PathBuf,
    /// Whether the log must not tell who answers, or when.
    pub hides_participants: bool,
}

struct Shared {
    setup: Setup,
    host: Arc<dyn Host>,
    board: watch::Sender<Arc<Board>>,
    record: Mutex<Record>,
    /// The last committed model, as sites download it.
    latest: RwLock<Option<Arc<Model>>>,
    sites: AtomicU32,
    /// The polls that are being held.
    waiting: AtomicUsize,
    limits: limits::Limits,
    /// Bounds the updates that are in memory at once.
    folding: Semaphore,
    /// Bounds the replies that wait in memory.
    receiving: Arc<Semaphore>,
    bytes_up: AtomicU64,
    bytes_down: AtomicU64,
}

/// A running server. Dropping it closes every connection.
pub struct Server {
    shared: Arc<Shared>,
    _threads: Threads,
}

/// The threads behind a port. Dropping them waits only a moment for work that is under way.
struct Threads(Option<Runtime>);

impl Threads {
    fn serve<F: Future<Output = ()> + Send + 'static>(
        builder: &mut Builder,
        listener: TcpListener,
        serve: impl FnOnce(tokio::net::TcpListener) -> F,
    ) -> io::Result<Threads> {
        let runtime = builder.enable_all().build()?;
        listener.set_nonblocking(true)?;
        let entered = runtime.enter();
        runtime.spawn(serve(tokio::net::TcpListener::from_std(listener)?));
        drop(entered);
        Ok(Threads(Some(runtime)))
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|runtime| runtime.shutdown_timeout(Duration::from_secs(1)));
    }
}

impl Server {
    /// Opens the port with room for a fleet to connect at once. Windows heeds only the first call to `listen`.
    pub fn listen(address: &str) -> io::Result<TcpListener> {
        let open = |address: std::net::SocketAddr| {
            let socket =
                socket2::Socket::new(socket2::Domain::for_address(address), socket2::Type::STREAM, None)?;
            // On Windows this would let another process take the port.
            socket.set_reuse_address(cfg!(unix))?;
            socket.bind(&address.into())?;
            // Windows takes a negative number as a request for over 200 places.
            socket
                .listen(if cfg!(windows) { -limits::BACKLOG } else { limits::BACKLOG })
                .map(|()| socket.into())
        };
        let none = Err(io::ErrorKind::AddrNotAvailable.into());
        std::net::ToSocketAddrs::to_socket_addrs(address)?
            .fold(none, |opened, address| opened.or_else(|_| open(address)))
    }

    pub fn start(listener: TcpListener, mut setup: Setup, host: Arc<dyn Host>) -> io::Result<Server> {
        let tls = setup.authority.server_config().map_err(io::Error::other)?;
        let mut record = Record::new(&setup.spool);
        std::mem::take(&mut setup.record).iter().try_for_each(|line| record.push(line))?;
        let shared = Arc::new(Shared {
            record: Mutex::new(record),
            sites: setup.sites.into(),
            latest: RwLock::default(),
            waiting: AtomicUsize::new(0),
            receiving: Semaphore::new(limits::REPLIES_IN_MEMORY).into(),
            setup,
            host,
            board: watch::Sender::default(),
            limits: limits::Limits::default(),
            folding: Semaphore::new(limits::FOLDS),
            bytes_up: AtomicU64::new(0),
            bytes_down: AtomicU64::new(0),
        });
        let accept = |listener| listener::accept(listener, Arc::new(tls).into(), shared.clone());
        let threads = Threads::serve(Builder::new_multi_thread().max_blocking_threads(8), listener, accept)?;
        Ok(Server { shared, _threads: threads })
    }

    /// Shows sites this board from now on.
    pub fn publish(&self, board: Board) {
        self.shared.board.send_replace(Arc::new(board));
    }

    /// Tells sites that ask for the job that this many are invited.
    pub fn set_sites(&self, sites: u32) {
        self.shared.sites.store(sites, Ordering::Relaxed);
    }

    /// Lets any member fetch this model.
    pub fn set_latest(&self, model: Arc<Model>) {
        *self.shared.latest.write() = Some(model);
    }

    /// Adds a committed line to the record. Sites get it with their next news.
    pub fn extend_record(&self, line: &str) -> io::Result<()> {
        self.shared.record.lock().push(line)
    }

    /// The bytes of all bodies received and sent so far.
    pub fn traffic(&self) -> (u64, u64) {
        (self.shared.bytes_up.load(Ordering::Relaxed), self.shared.bytes_down.load(Ordering::Relaxed))
    }

    /// Reads the transport's own figures, in Prometheus's text format.
    pub fn gauges(&self) -> impl Fn() -> String + Send + Sync + use<> {
        let shared = self.shared.clone();
        move || {
            let figures = [
                ("fedra_received_bytes_total", "counter", shared.bytes_up.load(Ordering::Relaxed)),
                ("fedra_sent_bytes_total", "counter", shared.bytes_down.load(Ordering::Relaxed)),
                ("fedra_refusals_total", "counter", shared.limits.refusals()),
                ("fedra_connections", "gauge", shared.limits.members.held() as u64),
            ];
            figures.map(|(name, kind, value)| format!("# TYPE {name} {kind}\n{name} {value}\n")).concat()
        }
    }
}
