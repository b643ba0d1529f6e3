//! A read-only view of a run, in plain HTTP on a loopback address.

use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use fedra_core::{Error, error};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::Threads;

const HTML: &str = "text/html; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4";

/// The time between a page's updates. The server keeps it, since a browser slows the timers of a hidden tab.
const INTERVAL: Duration = Duration::from_secs(1);

/// Where a dashboard listens.
pub struct DashboardPort {
    pub listener: TcpListener,
    /// The names under which a reverse proxy offers it.
    pub hosts: Vec<String>,
}

impl DashboardPort {
    /// Takes the port, and tells `announce` its URL.
    pub fn bind(
        address: std::net::SocketAddr,
        hosts: Vec<String>,
        announce: impl FnOnce(String),
    ) -> Result<DashboardPort, Error> {
        if !address.ip().is_loopback() {
            let error = Error::new("the dashboard has no password, so it listens only on a loopback address");
            return Err(
                error.help("use 127.0.0.1, and reach it through an SSH tunnel or a proxy of your own")
            );
        }
        if let Some(host) = hosts.iter().find(|host| host.contains([':', '/'])) {
            return Err(error!("--dashboard-host {host} is not a host name")
                .help("give it without a scheme, port or path"));
        }
        let busy = |cause| error!("cannot listen on {address}: {cause}").help("give --dashboard a free port");
        let listener = TcpListener::bind(address).map_err(busy)?;
        announce(format!("http://{}", listener.local_addr().map_err(busy)?));
        Ok(DashboardPort { listener, hosts })
    }
}

pub trait View: Send + Sync + 'static {
    fn page(&self) -> String;

    /// The parts of the page that change.
    fn sections(&self) -> String;

    fn has_failed(&self) -> bool;

    /// In Prometheus's text format.
    fn metrics(&self) -> String;
}

/// A running dashboard. It has threads of its own, so that drawing a page never holds up a site.
pub struct Dashboard {
    stop: Arc<Notify>,
    stopped: Receiver<io::Result<()>>,
    _threads: Threads,
}

impl Drop for Dashboard {
    /// Lets the answers that are under way go out, since one may be a page's last.
    fn drop(&mut self) {
        self.stop.notify_one();
        let _ = self.stopped.recv_timeout(2 * INTERVAL);
    }
}

impl Dashboard {
    pub fn start(
        DashboardPort { listener, hosts }: DashboardPort,
        view: Arc<dyn View>,
    ) -> io::Result<Dashboard> {
        let router = Router::new()
            .route("/", get(|view| show(view, HTML, View::page)))
            .route("/sections", get(|view| show(view, HTML, View::sections)))
            .route(
                "/next",
                get(async |view| {
                    tokio::time::sleep(INTERVAL).await;
                    show(view, HTML, View::sections).await
                }),
            )
            .route("/metrics", get(|view| show(view, PROMETHEUS, View::metrics)))
            .route("/health", get(health))
            .layer(middleware::from_fn_with_state(hosts.into(), known_names_only))
            .with_state(view);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let (stop, (done, stopped)) = (Arc::new(Notify::new()), mpsc::channel());
        let signal = stop.clone().notified_owned();
        let serve = |listener| async move {
            _ = done.send(axum::serve(listener, router).with_graceful_shutdown(signal).await)
        };
        let threads = Threads::serve(builder.worker_threads(1).max_blocking_threads(2), listener, serve)?;
        Ok(Dashboard { stop, stopped, _threads: threads })
    }
}

/// A web page can point its own host name at loopback, but it cannot forge the Host header.
async fn known_names_only(State(hosts): State<Arc<[String]>>, request: Request, next: Next) -> Response {
    let authority =
        request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_known = authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        hosts.iter().any(|known| known.eq_ignore_ascii_case(host))
            || host == "localhost"
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    });
    if is_known { next.run(request).await } else { StatusCode::MISDIRECTED_REQUEST.into_response() }
}

async fn show(
    State(view): State<Arc<dyn View>>,
    kind: &'static str,
    draw: fn(&(dyn View + 'static)) -> String,
) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    let drawn = spawn_blocking(move || (headers, draw(&*view))).await;
    drawn.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}

async fn health(State(view): State<Arc<dyn View>>) -> (StatusCode, &'static str) {
    if view.has_failed() { (StatusCode::SERVICE_UNAVAILABLE, "failed\n") } else { (StatusCode::OK, "ok\n") }
}
