//! The page of a run that is going on, with what each site is doing.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fedra_core::{Result, error};
use fedra_net::server::{Dashboard, DashboardPort, View};
use fedra_store::clock;
use maud::{Markup, html};
use parking_lot::Mutex;

use crate::page::page;
use crate::run_data::RunData;
use crate::run_page::{details, opening};
use crate::status::{SiteState, Status};
use crate::words::{capitalised, count};

const MAX_SITES: usize = 60;
/// A page asks every second, so after this long none is open.
const WATCHED_FOR: Duration = Duration::from_secs(3);

/// A dashboard. Dropping it gives an open page its last update, and closes the port.
pub struct Live {
    watch: Arc<Watch>,
    _dashboard: Dashboard,
}

struct Watch {
    folder: PathBuf,
    status: Box<dyn Fn() -> Status + Send + Sync>,
    /// Further lines for Prometheus.
    gauges: Box<dyn Fn() -> String + Send + Sync>,
    is_over: AtomicBool,
    /// When a page last asked, unless it has been told that there is no more.
    last_asked: Mutex<Option<Instant>>,
}

impl Live {
    pub fn start(
        port: DashboardPort,
        folder: PathBuf,
        status: impl Fn() -> Status + Send + Sync + 'static,
        gauges: impl Fn() -> String + Send + Sync + 'static,
    ) -> Result<Live> {
        let (status, gauges) = (Box::new(status), Box::new(gauges));
        let watch =
            Arc::new(Watch { folder, status, gauges, is_over: false.into(), last_asked: Mutex::default() });
        let dashboard = Dashboard::start(port, watch.clone());
        Ok(Live {
            watch,
            _dashboard: dashboard.map_err(|cause| error!("cannot start the dashboard: {cause}"))?,
        })
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.watch.is_over.store(true, Ordering::Relaxed);
        while self.watch.last_asked.lock().is_some_and(|asked| asked.elapsed() < WATCHED_FOR) {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Watch {
    /// The page's title and its sections.
    fn draw(&self) -> (String, Markup) {
        let is_over = self.is_over.load(Ordering::Relaxed);
        let drawn = match RunData::read(&self.folder) {
            Ok(run) => {
                let status = Status { rounds_done: run.rounds.len() as u32, ..(self.status)() };
                let now = now(&status, run.summary.is_some(), is_over);
                (run.name.clone(), html! { (opening(&run)) (now) (details(&run)) })
            }
            Err(error) => ("Run".into(), html! { section #now data-live { p.caution { (error) } } }),
        };
        *self.last_asked.lock() = (!is_over).then(Instant::now);
        drawn
    }
}

impl View for Watch {
    fn page(&self) -> String {
        let (title, main) = self.draw();
        page(&title, main).into_string()
    }

    fn sections(&self) -> String {
        self.draw().1.into_string()
    }

    fn has_failed(&self) -> bool {
        (self.status)().has_failed()
    }

    fn metrics(&self) -> String {
        (self.status)().to_prometheus() + &(self.gauges)()
    }
}

fn now(status: &Status, is_finished: bool, is_over: bool) -> Markup {
    let Status { rounds_done, rounds, phase, since, sites, declined, .. } = status;
    let with = |state| sites.iter().filter(move |(_, its)| **its == state).map(|(name, _)| name);
    let states = [
        SiteState::Missing,
        SiteState::Waiting,
        SiteState::Declined,
        SiteState::Working,
        SiteState::Idle,
        SiteState::Finished,
    ];
    // A few sites that a round waits for say more than the thousands that are away.
    let mut listed: Vec<_> = sites.iter().filter(|_| !is_over).collect();
    listed
        .sort_by_key(|(_, state)| (**state != SiteState::Working, states.iter().position(|it| it == *state)));
    html! {
        section #now data-live[!(is_over && is_finished)] data-stopped[is_over] {
            h2 {
                @if is_finished { "Finished" } @else if status.has_failed() { "Failed" } @else if is_over { "Stopped" }
                @else if *rounds == 0 { "Round " (count(rounds_done + 1)) }
                @else { "Round " (count((rounds_done + 1).min(*rounds))) " of " (count(*rounds)) }
            }
            @if !is_finished && *rounds > 0 { progress value=(rounds_done) max=(rounds) {} }
            @if is_over && is_finished { p { "This page is now report.html, in the run’s folder." } }
            @else if !is_over || status.has_failed() {
                p #phase { strong { (capitalised(phase)) } " (this phase has lasted " (count(clock::now().abs_diff(*since))) " s)" }
            }
            @if !listed.is_empty() {
                p.note {
                    @let counts = states.map(|state| (with(state).count(), state)).into_iter().filter(|(sites, _)| *sites > 0);
                    (Vec::from_iter(counts.map(|(sites, state)| format!("{} {}", count(sites), state.in_words()))).join(" · "))
                }
                ul.states { @for (name, state) in listed.iter().take(MAX_SITES) {
                    li.(state) { span { (name) } small { (state.in_words()) @if let Some(why) = declined.get(*name) { ": " (why) } } }
                } }
            }
        }
    }
}
