//! A site's requests. Each blocks its thread, and any of them can be called off from another.

use std::future::Future;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::{Buf, Bytes};
use fedra_core::wire::{MAX_MESSAGE_BYTES, VERSION};
use fedra_core::{Reply, Ticket, printable};
use fedra_privacy::{Digest, PublicKey};
use prost::Message;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, RequestBuilder, Response, StatusCode};
use tokio::runtime::Runtime;

use crate::error::Answered;
use crate::messages::{Announcement, Enrolment, Farewell, Membership, News, Offer};
use crate::trust::Credentials;
use crate::{TransportError, body, proxy, trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an answer may stall. It must exceed the longest that the server holds a poll.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Shorter than the server's, so that a request never meets a connection that is being closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const CANCEL_CHECK: Duration = Duration::from_millis(50);
const MAX_REASON_BYTES: u64 = 4096;

/// One thread does the I/O of every connection in the process.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a thread can start")
});

/// The way to one coordinator. It connects on demand, through a proxy if the environment or the system names one.
#[derive(Clone)]
pub struct Connection {
    http: reqwest::Client,
    base: String,
}

impl Connection {
    /// Without credentials, a connection can only enrol.
    pub fn new(url: &str, authority: PublicKey, credentials: Option<Credentials>) -> Answered<Connection> {
        let tls = trust::client_config(authority, credentials).map_err(|_| TransportError::BadCertificate)?;
        let _runtime = RUNTIME.enter();
        let direct = reqwest::Client::builder().no_proxy();
        let http = proxy::for_url(url)?
            .into_iter()
            .fold(direct, reqwest::ClientBuilder::proxy)
            .tls_backend_preconfigured(tls)
            .user_agent(concat!("fedra/", env!("CARGO_PKG_VERSION")))
            .https_only(true)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build()?;
        Ok(Connection { http, base: format!("{url}/v{VERSION}") })
    }

    /// Enrols, or renews a certificate.
    pub fn enrol(&self, request: &Enrolment, cancel: &AtomicBool) -> Answered<Membership> {
        self.exchange(self.post("enrol").body(request.encode_to_vec()), cancel)
    }

    pub fn offer(&self, cancel: &AtomicBool) -> Answered<Offer> {
        self.exchange(self.get("job"), cancel)
    }

    /// Waits a while for a change from the `ticket` last seen. This is also the site's heartbeat.
    pub fn news(
        &self,
        run: Digest,
        ticket: Ticket,
        entries: usize,
        Announcement { abilities, data_edition }: &Announcement,
        cancel: &AtomicBool,
    ) -> Answered<Option<News>> {
        let can = Vec::from_iter(abilities.iter().map(ToString::to_string)).join(",");
        let request = self.get(&format!(
            "runs/{run}/news?ticket={}&entries={entries}&can={can}&data={data_edition}",
            ticket.0
        ));
        let response = send(request, STALL_TIMEOUT, cancel)?;
        (response.status() != StatusCode::NO_CONTENT).then(|| decode(response, cancel)).transpose()
    }

    /// The frame of the model of this version.
    pub fn model<'a>(&self, run: Digest, version: u64, cancel: &'a AtomicBool) -> Answered<Download<'a>> {
        self.download(&format!("runs/{run}/models/{version}"), cancel)
    }

    /// The next lines of the record after so many `entries`, at once. This is no heartbeat.
    pub fn record(&self, run: Digest, entries: usize, cancel: &AtomicBool) -> Answered<Vec<String>> {
        let news: News = self.exchange(self.get(&format!("runs/{run}/record?entries={entries}")), cancel)?;
        Ok(news.record)
    }

    pub fn latest<'a>(&self, run: Digest, cancel: &'a AtomicBool) -> Answered<Download<'a>> {
        self.download(&format!("runs/{run}/latest"), cancel)
    }

    pub fn model_file<'a>(
        &self,
        run: Digest,
        entries: usize,
        cancel: &'a AtomicBool,
    ) -> Answered<Download<'a>> {
        self.download(&format!("runs/{run}/model?entries={entries}"), cancel)
    }

    /// Sends a reply, for as long as that takes. The round's deadline calls it off.
    pub fn reply(&self, run: Digest, reply: &Arc<Reply>, cancel: &AtomicBool) -> Answered<()> {
        let (len, bytes) = body::stream(reply);
        let request =
            self.post(&format!("runs/{run}/replies/{}", reply.ticket.0)).header(CONTENT_LENGTH, len);
        send(request.body(Body::wrap_stream(bytes)), Duration::MAX, cancel).map(drop)
    }

    /// Says that this site has the final model, or why it declines.
    pub fn leave(&self, run: Digest, farewell: &Farewell, cancel: &AtomicBool) -> Answered<()> {
        let request = self.post(&format!("runs/{run}/farewell")).body(farewell.encode_to_vec());
        send(request, STALL_TIMEOUT, cancel).map(drop)
    }

    /// Posts any bytes to a route, which is how tests play a faulty site.
    pub fn post_bytes(&self, route: &str, bytes: Vec<u8>) -> Answered<()> {
        send(self.post(route).body(bytes), STALL_TIMEOUT, &AtomicBool::new(false)).map(drop)
    }

    /// A GET, or with a body a POST, that holds no thread. A load generator plays thousands of devices with it.
    pub async fn request(&self, route: &str, body: Option<Vec<u8>>) -> Answered<Option<Bytes>> {
        let response =
            body.map_or_else(|| self.get(route), |body| self.post(route).body(body)).send().await?;
        let (status, bytes) = (response.status(), response.bytes().await?);
        if status.is_success() {
            Ok((status != StatusCode::NO_CONTENT).then_some(bytes))
        } else {
            Err(TransportError::Refused(status.as_u16(), status.to_string()))
        }
    }

    fn download<'a>(&self, route: &str, cancel: &'a AtomicBool) -> Answered<Download<'a>> {
        Ok(Download::new(send(self.get(route), STALL_TIMEOUT, cancel)?, cancel))
    }

    fn get(&self, route: &str) -> RequestBuilder {
        self.http.get(format!("{}/{route}", self.base))
    }

    fn post(&self, route: &str) -> RequestBuilder {
        self.http.post(format!("{}/{route}", self.base))
    }

    fn exchange<M: Message + Default>(&self, request: RequestBuilder, cancel: &AtomicBool) -> Answered<M> {
        decode(send(request, STALL_TIMEOUT, cancel)?, cancel)
    }
}

fn send(request: RequestBuilder, limit: Duration, cancel: &AtomicBool) -> Answered<Response> {
    let response = wait(async { request.send().await }, limit, cancel)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let mut reason = String::new();
    // A refusal often ends the very task that it is about, and its reason must not be lost to that.
    let _ =
        Download::new(response, &AtomicBool::new(false)).take(MAX_REASON_BYTES).read_to_string(&mut reason);
    let reason = if reason.is_empty() { status.to_string() } else { printable(&reason) };
    if status.is_server_error()
        || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
    {
        return Err(TransportError::Unreachable { problem: reason, check: "the coordinator's log" });
    }
    Err(TransportError::Refused(status.as_u16(), reason))
}

fn decode<M: Message + Default>(response: Response, cancel: &AtomicBool) -> Answered<M> {
    let bytes = Download::new(response, cancel).consume(|download| {
        let mut bytes = Vec::new();
        download.take(MAX_MESSAGE_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
    })?;
    match bytes.map_err(TransportError::garbled)? {
        bytes if bytes.len() as u64 > MAX_MESSAGE_BYTES => Err(TransportError::garbled("it is too large")),
        bytes => M::decode(&bytes[..]).map_err(TransportError::garbled),
    }
}

fn wait<T>(
    work: impl Future<Output = reqwest::Result<T>>,
    limit: Duration,
    cancel: &AtomicBool,
) -> Answered<T> {
    let cancelled = async {
        while !cancel.load(Ordering::Relaxed) {
            tokio::time::sleep(CANCEL_CHECK).await;
        }
    };
    RUNTIME.block_on(async {
        tokio::select! {
            biased;
            () = cancelled => Err(TransportError::Cancelled),
            outcome = tokio::time::timeout(limit, work) => Ok(outcome.map_err(|_| TransportError::timed_out())??),
        }
    })
}

/// A body that is still arriving.
pub struct Download<'a> {
    response: Response,
    chunk: Bytes,
    cancel: &'a AtomicBool,
    error: Option<TransportError>,
}

impl<'a> Download<'a> {
    fn new(response: Response, cancel: &'a AtomicBool) -> Download<'a> {
        Download { response, chunk: Bytes::new(), cancel, error: None }
    }

    /// Lets `reader` read the body. A failure of the network is told apart from one of the reader's own.
    pub fn consume<T>(mut self, reader: impl FnOnce(&mut Self) -> T) -> Answered<T> {
        let outcome = reader(&mut self);
        self.error.map_or(Ok(outcome), Err)
    }
}

impl Read for Download<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match wait(self.response.chunk(), STALL_TIMEOUT, self.cancel) {
                Ok(Some(chunk)) => self.chunk = chunk,
                Ok(None) => return Ok(0),
                Err(error) => return Err(io::Error::other(self.error.insert(error).clone())),
            }
        }
        let len = into.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut into[..len]);
        Ok(len)
    }
}
