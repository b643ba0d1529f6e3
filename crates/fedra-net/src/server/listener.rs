//! From a TCP connection to requests by a known peer, within the limits.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use fedra_privacy::PublicKey;
use hyper::service::Service;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout_at};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;

use super::{Shared, limits, routes};
use crate::trust;

/// Who is at the other end of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// The key that it proved to hold, under a certificate of this federation.
    pub key: Option<PublicKey>,
}

pub async fn accept(listener: TcpListener, tls: TlsAcceptor, shared: Arc<Shared>) {
    let router = routes::router(shared.clone());
    loop {
        match listener.accept().await {
            Ok((stream, address)) => {
                tokio::spawn(converse(stream, address.ip(), tls.clone(), router.clone(), shared.clone()));
            }
            Err(cause) => {
                tracing::warn!(%cause, "cannot accept a connection; check the limit on open files");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn converse(stream: TcpStream, address: IpAddr, tls: TlsAcceptor, router: Router, shared: Arc<Shared>) {
    let limits = &shared.limits;
    let Some(stranger) = limits.strangers.take(limits::network(address)) else {
        return limits.refuse(address, None, "too many connections without a certificate");
    };
    let stranger_deadline = Instant::now() + limits::STRANGER_LIFETIME;
    let _ = stream.set_nodelay(true);
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(limits::STALL_TIMEOUT));
    let stream = match timeout_at(stranger_deadline, tls.accept(Box::pin(stream))).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(cause)) => return limits.refuse(address, None, &format!("the TLS handshake failed: {cause}")),
        Err(_) => return limits.refuse(address, None, "the TLS handshake took too long"),
    };
    let key = stream.get_ref().1.peer_certificates().and_then(|chain| trust::key_of(chain.first()?));
    let router = TowerToHyperService::new(router);
    let service = hyper::service::service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(Peer { address, key });
        router.call(request)
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::IDLE_TIMEOUT)
        .max_buf_size(limits::MAX_BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service);

    // However a connection ends, its peer is the one to try again.
    let Some((key, site)) = key.and_then(|key| Some((key, shared.host.member(&key)?))) else {
        let _ = timeout_at(stranger_deadline, connection).await;
        return;
    };
    drop(stranger);
    match limits.members.take(key) {
        Some(_place) => _ = connection.await,
        None => limits.refuse(address, Some(&site), "too many connections"),
    }
}
