//! The routes that sites use. None of them operates the federation.

use std::io::{Seek, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use fedra_core::wire::{Allowance, VERSION, WireError};
use fedra_core::{Answer, Model, Refusal, Rejection, Reply, Ticket, printable};
use fedra_privacy::Digest;
use futures_util::StreamExt;
use prost::Message;
use tempfile::SpooledTempFile;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::listener::Peer;
use super::news::{self, Seen, call_of};
use super::{Board, Denial, REVOKED, Shared, SiteEvent, limits};
use crate::messages::{Enrolment, Farewell, Membership, News, Offer};
use crate::{CERTIFICATE_LIFETIME, body};

type Outcome<T = Response> = Result<T, (StatusCode, String)>;
type App = State<Arc<Shared>>;

/// The name of the member that is asking. It follows from its key, never from what it says.
#[derive(Clone)]
struct Site(Arc<str>);

pub fn router(shared: Arc<Shared>) -> Router {
    let routes = Router::new()
        .route("/job", get(offer))
        .route("/runs/{run}/news", get(poll))
        .route("/runs/{run}/record", get(record))
        .route("/runs/{run}/latest", get(latest))
        .route("/runs/{run}/models/{version}", get(model))
        .route("/runs/{run}/model", get(model_file))
        .route("/runs/{run}/replies/{ticket}", post(reply))
        .route("/runs/{run}/farewell", post(farewell))
        .route_layer(middleware::from_fn_with_state(shared.clone(), members_only))
        .route("/enrol", post(enrol));
    let unknown = async || {
        (
            StatusCode::NOT_FOUND,
            format!("there is no such route; this coordinator speaks version {VERSION} of Fedra's protocol"),
        )
    };
    Router::new().nest(&format!("/v{VERSION}"), routes).fallback(unknown).with_state(shared)
}

impl Shared {
    fn refusal(&self, peer: Peer, status: StatusCode, reason: &str) -> (StatusCode, String) {
        let site = peer.key.and_then(|key| self.host.member(&key));
        self.limits.refuse(peer.address, site.as_deref(), reason);
        (status, reason.to_owned())
    }

    fn board_of(&self, run: Digest) -> Outcome<Arc<Board>> {
        let other_run = || (StatusCode::GONE, "the coordinator is serving another run now".into());
        (run == self.setup.run).then(|| self.board.borrow().clone()).ok_or_else(other_run)
    }

    fn check_not_behind(&self, entries_at_site: usize) -> Outcome<()> {
        let reason =
            "the coordinator's record is shorter than this site's: its run was put back to an earlier round";
        if entries_at_site > self.record.lock().entries() {
            Err((StatusCode::CONFLICT, reason.into()))
        } else {
            Ok(())
        }
    }

    fn send(&self, len: u64, body: impl Into<Body>) -> Outcome {
        self.bytes_down.fetch_add(len, Ordering::Relaxed);
        Ok(([(header::CONTENT_LENGTH, len)], body.into()).into_response())
    }

    fn send_model(&self, model: &Arc<Model>) -> Outcome {
        let (len, bytes) = body::stream(model);
        self.send(len, Body::from_stream(bytes))
    }

    fn send_message(&self, message: &impl Message) -> Outcome {
        self.send(message.encoded_len() as u64, message.encode_to_vec())
    }

    async fn small_message<M: Message + Default>(&self, peer: Peer, body: Body) -> Outcome<M> {
        let bytes = timeout(limits::STALL_TIMEOUT, axum::body::to_bytes(body, limits::MAX_SMALL_BODY)).await;
        let message = bytes.ok().and_then(Result::ok).and_then(|bytes: Bytes| M::decode(bytes).ok());
        message.ok_or_else(|| {
            self.refusal(peer, StatusCode::BAD_REQUEST, "the message is malformed, too large or too slow")
        })
    }
}

async fn members_only(
    State(shared): App,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Outcome {
    let key = peer
        .key
        .ok_or_else(|| shared.refusal(peer, StatusCode::UNAUTHORIZED, "a site's certificate is required"))?;
    let site = shared.host.member(&key);
    let site = site.ok_or_else(|| shared.refusal(peer, StatusCode::FORBIDDEN, REVOKED))?;
    if !shared.limits.requests.admit(key) {
        return Err(shared.refusal(peer, StatusCode::TOO_MANY_REQUESTS, "too many requests"));
    }
    request.extensions_mut().insert(Site(site));
    Ok(next.run(request).await)
}

async fn enrol(State(shared): App, Extension(peer): Extension<Peer>, body: Body) -> Outcome {
    let (limits, network) = (&shared.limits, limits::network(peer.address));
    if limits.failed_enrolments.is_spent(network) || !limits.enrolments.admit(network) {
        return Err(shared.refusal(
            peer,
            StatusCode::TOO_MANY_REQUESTS,
            "too many enrolments from this address",
        ));
    }
    let failed = |_: &_| _ = limits.failed_enrolments.admit(network);
    let request: Enrolment = shared.small_message(peer, body).await.inspect_err(failed)?;
    let (host, authority) = (shared.host.clone(), shared.setup.authority.clone());
    let enrolled = spawn_blocking(move || {
        let (key, token) =
            request.verified(&authority.key().public()).ok_or(Denial::Refused("the signature is wrong"))?;
        let name = host.enrol(key, token)?;
        Ok(Membership {
            certificate: authority.certify_site(&name, key, SystemTime::now() + CERTIFICATE_LIFETIME),
            name,
        })
    });
    match enrolled.await.unwrap_or_else(|cause| Err(Denial::Failed(cause.to_string()))) {
        Ok(membership) => Ok(membership.encode_to_vec().into_response()),
        Err(Denial::Refused(reason)) => {
            Err(shared.refusal(peer, StatusCode::FORBIDDEN, reason)).inspect_err(failed)
        }
        Err(Denial::Failed(cause)) => Err(storage_failure(cause)),
    }
}

async fn offer(
    State(shared): App,
    Extension(Site(site)): Extension<Site>,
    headers: header::HeaderMap,
) -> Response {
    let version =
        headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok()?.strip_prefix("fedra/"));
    shared.host.note(
        site,
        SiteEvent::Asked { version: version.map(|version| format!("{:.32}", printable(version))) },
    );
    let sites = shared.sites.load(Ordering::Relaxed);
    Offer { run: shared.setup.run.0.to_vec(), job: shared.setup.job.clone(), sites }
        .encode_to_vec()
        .into_response()
}

async fn poll(
    State(shared): App,
    Extension(Site(site)): Extension<Site>,
    Path(run): Path<Digest>,
    Query(seen): Query<Seen>,
) -> Outcome {
    shared.board_of(run)?;
    shared.check_not_behind(seen.entries)?;
    let news = news::poll(&shared, site, &seen).await;
    news.map_or(Ok(StatusCode::NO_CONTENT.into_response()), |news| shared.send_message(&news))
}

async fn record(State(shared): App, Path(run): Path<Digest>, Query(seen): Query<Seen>) -> Outcome {
    shared.board_of(run)?;
    shared.check_not_behind(seen.entries)?;
    let (record, _) = shared.record.lock().after(seen.entries);
    shared.send_message(&News { record, ..News::default() })
}

async fn latest(State(shared): App, Path(run): Path<Digest>) -> Outcome {
    shared.board_of(run)?;
    let model = shared.latest.read().clone();
    shared.send_model(&model.ok_or((StatusCode::SERVICE_UNAVAILABLE, "there is no model yet".into()))?)
}

async fn model(
    State(shared): App,
    Extension(Site(site)): Extension<Site>,
    Path((run, version)): Path<(Digest, u64)>,
) -> Outcome {
    let board = shared.board_of(run)?;
    let call = call_of(&board, &site).filter(|(call, _)| call.task.model_version == version);
    let model = call.and_then(|(call, _)| call.model.as_ref());
    shared.send_model(model.ok_or((StatusCode::CONFLICT, "this site has no task on that model".into()))?)
}

async fn model_file(State(shared): App, Path(run): Path<Digest>, Query(seen): Query<Seen>) -> Outcome {
    // After a restart, a site may know of the end a moment before the file is on the board again.
    let file = shared.board_of(run)?.model_file.clone();
    shared.check_not_behind(seen.entries)?;
    let file = file.ok_or((StatusCode::SERVICE_UNAVAILABLE, "the final model is not ready".into()))?;
    shared.send(file.len() as u64, file)
}

async fn reply(
    State(shared): App,
    Extension(peer): Extension<Peer>,
    Extension(Site(site)): Extension<Site>,
    Path((run, ticket)): Path<(Digest, u64)>,
    body: Body,
) -> Outcome {
    let (ticket, conflict) = (Ticket(ticket), |refusal: Refusal| (StatusCode::CONFLICT, refusal.to_string()));
    let standing = call_of(&*shared.board_of(run)?, &site).map(|(call, client)| (call.clone(), client));
    let (call, client) =
        standing.filter(|(call, _)| call.inbox.ticket() == ticket).ok_or(conflict(Refusal::Late))?;
    if !call.inbox.awaits(client) {
        return Err(conflict(Refusal::Repeated));
    }
    let allowance = Allowance::of(call.inbox.shapes()).total();
    let mut boards = shared.board.subscribe();
    let closed =
        async { _ = boards.wait_for(|board| !board.calls.iter().any(|now| Arc::ptr_eq(now, &call))).await };
    let in_memory = shared.receiving.clone().try_acquire_owned().ok();
    let spool_above = if in_memory.is_some() { limits::SPOOL_ABOVE } else { 0 };
    let spooled = tokio::select! {
        spooled = spool(&shared, peer, body, allowance, spool_above) => spooled?,
        () = closed => return Err(conflict(Refusal::Late)),
    };
    // The task goes on if the site hangs up, so that the coordinator always hears of a reply that counts.
    let task = shared.clone();
    let delivery = tokio::spawn(async move {
        let places = if allowance > limits::FOLD_ALONE_ABOVE { limits::FOLDS } else { 1 };
        let _in_memory = in_memory;
        let _places = task.folding.acquire_many(places as u32).await;
        let delivered = spawn_blocking(move || match spooled {
            Some(mut bytes) => call.inbox.deliver_bytes(client, ticket, &mut bytes),
            None => {
                let answer = Answer::Declined(Rejection::invalid(WireError::TooLarge.to_string()));
                call.inbox.deliver(client, Reply { ticket, answer })
            }
        });
        delivered.await.inspect(|_| task.host.note(site, SiteEvent::Answered))
    });
    match delivery.await.flatten().map_err(storage_failure)? {
        // A device uploads beside its poll, and a large fleet's second connections would only lie idle.
        Ok(()) if shared.board.borrow().pace.is_some() => {
            Ok((StatusCode::NO_CONTENT, [(header::CONNECTION, "close")]).into_response())
        }
        Ok(()) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(Refusal::Rejected(why)) if shared.setup.hides_participants => {
            Err((StatusCode::UNPROCESSABLE_ENTITY, why.reason))
        }
        Err(Refusal::Rejected(why)) => {
            Err(shared.refusal(peer, StatusCode::UNPROCESSABLE_ENTITY, &why.reason))
        }
        Err(refusal) => Err(conflict(refusal)),
    }
}

/// A whole body, or `None` if it is longer than allowed. One that breaks off may be sent again.
async fn spool(
    shared: &Shared,
    peer: Peer,
    body: Body,
    allowance: u64,
    spool_above: usize,
) -> Outcome<Option<SpooledTempFile>> {
    if axum::body::HttpBody::size_hint(&body).lower() > allowance {
        return Ok(None);
    }
    let mut file = tempfile::spooled_tempfile_in(spool_above, &shared.setup.spool);
    let (mut chunks, mut len) = (body.into_data_stream(), 0);
    let broken = || shared.refusal(peer, StatusCode::REQUEST_TIMEOUT, "the reply broke off or stalled");
    while let Some(chunk) = timeout(limits::STALL_TIMEOUT, chunks.next()).await.map_err(|_| broken())? {
        let chunk = chunk.map_err(|_| broken())?;
        shared.bytes_up.fetch_add(chunk.len() as u64, Ordering::Relaxed);
        len += chunk.len() as u64;
        if len > allowance {
            return Ok(None);
        }
        file.write_all(&chunk).map_err(storage_failure)?;
    }
    file.rewind().map_err(storage_failure)?;
    Ok(Some(file))
}

async fn farewell(
    State(shared): App,
    Extension(peer): Extension<Peer>,
    Extension(Site(site)): Extension<Site>,
    Path(run): Path<Digest>,
    body: Body,
) -> Outcome {
    shared.board_of(run)?;
    let Farewell { declined, is_waiting } = shared.small_message(peer, body).await?;
    let event = match declined {
        Some(_) if is_waiting => SiteEvent::Waiting,
        Some(reason) => SiteEvent::Declined(printable(&reason)),
        None => SiteEvent::Finished,
    };
    shared.host.note(site, event);
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// The cause names the coordinator's paths, so only its own log gets it.
fn storage_failure(cause: impl std::fmt::Display) -> (StatusCode, String) {
    tracing::error!(%cause, "cannot store what a site sent");
    (StatusCode::SERVICE_UNAVAILABLE, "the coordinator cannot store this now".into())
}
