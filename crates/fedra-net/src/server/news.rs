//! A site's poll: what it is told, how long it is held, and when a device is sent away instead.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use fedra_core::{Call, ClientId};
use tokio::time::{Instant, timeout_at};

use super::{Board, Pace, Shared, SiteEvent};
use crate::messages::{Ability, Announcement, News};

/// What a site knows already.
#[derive(serde::Deserialize)]
pub struct Seen {
    #[serde(default)]
    ticket: u64,
    pub entries: usize,
    /// Its abilities, with commas between them. Those of a later version are ignored.
    #[serde(default)]
    can: String,
    #[serde(default)]
    data: u32,
}

impl Seen {
    fn announcement(&self) -> Announcement {
        let is_named = |ability: &Ability| self.can.split(',').any(|name| name == ability.to_string());
        Announcement {
            abilities: Ability::ALL.into_iter().filter(is_named).collect(),
            data_edition: self.data,
        }
    }
}

/// Tells the host when a poll ends. The server drops a handler when its peer hangs up.
struct Poll<'a> {
    shared: &'a Shared,
    site: Arc<str>,
    hung_up: bool,
}

impl Drop for Poll<'_> {
    fn drop(&mut self) {
        self.shared.waiting.fetch_sub(1, Ordering::Relaxed);
        self.shared.host.note(self.site.clone(), SiteEvent::PollEnded { hung_up: self.hung_up });
    }
}

/// The site's news, or `None` if there has been none for as long as a poll is held.
pub async fn poll(shared: &Shared, site: Arc<str>, seen: &Seen) -> Option<News> {
    let (mut boards, deadline) = (shared.board.subscribe(), Instant::now() + shared.setup.hold);
    let turned_away = defer(shared, &boards.borrow(), &site, |pace| pace.pool);
    if turned_away.is_some() {
        return turned_away;
    }
    shared.waiting.fetch_add(1, Ordering::Relaxed);
    shared.host.note(site.clone(), SiteEvent::Polling(seen.announcement()));
    let mut poll = Poll { shared, site, hung_up: true };
    let news = loop {
        let board = boards.borrow_and_update().clone();
        // A device that has had its turn makes way for others, unless too few wait to take its place.
        let done = (seen.ticket != 0).then(|| defer(shared, &board, &poll.site, |pace| pace.pool / 2));
        let news = done.flatten().or_else(|| news_for(shared, &board, &poll.site, seen));
        // A held poll must not keep an old model in memory.
        drop(board);
        if news.is_some() || timeout_at(deadline, boards.changed()).await.is_err() {
            break news;
        }
    };
    poll.hung_up = false;
    news
}

/// Sends away a device that has no task, if at least `enough` are waiting.
fn defer(shared: &Shared, board: &Board, site: &Arc<str>, enough: fn(&Pace) -> usize) -> Option<News> {
    let pace = board.pace.filter(|pace| shared.waiting.load(Ordering::Relaxed) >= enough(pace))?;
    if call_of(board, site).is_some() {
        return None;
    }
    shared.host.note(site.clone(), SiteEvent::Deferred);
    let jitter = 0.5 + f64::from(u16::from_le_bytes(fedra_privacy::random_bytes())) / 65536.0;
    Some(News { come_back_ms: Some(pace.wait.mul_f64(jitter).as_millis() as u64), ..News::default() })
}

fn news_for(shared: &Shared, board: &Board, site: &str, seen: &Seen) -> Option<News> {
    let call = call_of(board, site);
    let ticket = call.map_or(0, |(call, _)| call.inbox.ticket().0);
    let has_last_lines = || board.model_file.is_some() && seen.entries < shared.record.lock().entries();
    if ticket == seen.ticket && board.failure.is_none() && !has_last_lines() {
        return None;
    }
    let (record, is_all) = shared.record.lock().after(seen.entries);
    if !is_all {
        // The site needs the whole record before it works, so the instruction waits for the last portion.
        return Some(News { ticket: seen.ticket, record, ..News::default() });
    }
    let instruction =
        call.and_then(|(call, client)| call.instruction(client)).map(|instruction| instruction.to_bytes());
    Some(News { ticket, instruction, record, failure: board.failure.clone(), come_back_ms: None })
}

/// The newest standing call that includes this site.
pub fn call_of<'a>(board: &'a Board, site: &str) -> Option<(&'a Arc<Call>, ClientId)> {
    let client = *board.clients.get(site)?;
    Some((board.calls.iter().find(|call| call.inbox.asked(client))?, client))
}
