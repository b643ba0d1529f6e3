//! Read-only health and metrics endpoints, in plain HTTP on a loopback address.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;

use super::Shared;

pub async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let router = Router::new()
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .layer(middleware::from_fn(local_names_only))
        .with_state(shared);
    let _ = axum::serve(listener, router).await;
}

/// A web page can point its own host name at loopback, but it cannot forge the Host header.
async fn local_names_only(request: Request, next: Next) -> Response {
    let authority =
        request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    });
    if is_local { next.run(request).await } else { StatusCode::MISDIRECTED_REQUEST.into_response() }
}

async fn health(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    match shared.board.borrow().failure {
        None => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "failed\n"),
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let transport = [
        ("fedra_received_bytes_total", "counter", shared.bytes_up.load(Ordering::Relaxed)),
        ("fedra_sent_bytes_total", "counter", shared.bytes_down.load(Ordering::Relaxed)),
        ("fedra_refusals_total", "counter", shared.limits.refusals()),
        ("fedra_connections", "gauge", shared.limits.members.held() as u64),
    ];
    let transport = transport.map(|(name, kind, value)| format!("# TYPE {name} {kind}\n{name} {value}\n"));
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], shared.host.metrics() + &transport.concat())
}
