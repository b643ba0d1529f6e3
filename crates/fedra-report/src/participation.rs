//! Who was asked, who answered, and whose answers were not used.

use std::collections::BTreeMap;

use fedra_core::Round;
use fedra_learn::IN_EVALUATION;
use maud::{Markup, html};

use crate::chart::{Chart, Kind, MAX_POINTS, Series};
use crate::page;
use crate::page::table;
use crate::run_data::RunData;
use crate::words::{capitalised, count, counted};

const MAX_ROWS: usize = 8;

pub fn section(run: &RunData) -> Markup {
    let total = |figure: fn(&Round) -> usize| run.rounds.iter().map(figure).fold(0, usize::saturating_add);
    let (asked, used) = (total(|round| round.selected), total(|round| round.reported));
    let body = html! {
        @if run.job.plan.samples_secretly() {
            p { "Who was drawn for each round, and how many, is secret. The privacy guarantee counts on that." }
        } @else if asked > 0 {
            p {
                (counted(asked, "update")) @if asked == 1 { " was" } @else { " were" } " asked for, and " @if used == asked { "all were used." } @else {
                    (count(used)) " were used. " (count(total(lost))) " never came or came too late, and "
                    (count(total(rejected))) " were rejected."
                }
            }
            (absences(run))
        @if run.rounds.len() > 1 && run.rounds.iter().any(|round| round.reported != run.rounds[0].selected) { (chart(run)) }
            (rejections(run))
        }
    };
    page::section("participation", "Who took part", body)
}

/// The log also lists the answers that an evaluation rejected, which were no updates.
fn rejected(round: &Round) -> usize {
    let updates = round.rejected.iter().filter(|it| !it.reason.starts_with(IN_EVALUATION));
    updates.count()
}

fn lost(round: &Round) -> usize {
    round.selected.saturating_sub(round.reported).saturating_sub(rejected(round))
}

/// A long run is averaged over stretches of rounds, since skipping some would hide their dropouts.
fn chart(run: &RunData) -> Chart {
    let series = |name, colour, figure: fn(&Round) -> usize| {
        let stretches = run.rounds.chunks(run.rounds.len().div_ceil(MAX_POINTS));
        let mean = |rounds: &[Round]| {
            rounds.iter().map(|round| figure(round) as f64).sum::<f64>() / rounds.len() as f64
        };
        Series::new(name, colour, stretches.map(|rounds| [rounds[0].round.into(), mean(rounds)]))
    };
    let series = [
        series("Used", 0, |round| round.reported),
        series("Dropped out", 1, lost),
        series("Rejected", 3, rejected),
    ];
    Chart::new(Kind::Areas, "Updates in each round", ["rounds", &format!("{}s", run.party())], series)
        .by_round()
}

fn absences(run: &RunData) -> Markup {
    let rounds = |stretches: &[[u32; 2]]| {
        stretches.iter().map(|[first, last]| u64::from(last.saturating_sub(*first)) + 1).sum::<u64>()
    };
    let mut missed = Vec::from_iter(&run.notes.missed);
    missed.sort_by_key(|(_, stretches)| std::cmp::Reverse(rounds(stretches)));
    let rows = missed.iter().take(MAX_ROWS).map(|&(site, stretches)| {
        let shown = stretches.iter().take(5).map(|&[first, last]| {
            if first == last { count(first) } else { format!("{} to {}", count(first), count(last)) }
        });
        let which = Vec::from_iter(shown).join("; ") + if stretches.len() > 5 { " and more" } else { "" };
        let is_rejected = run.rounds.iter().flat_map(|round| &round.rejected).any(|it| it.client == *site);
        let otherwise = match (is_rejected, run.rounds.iter().any(|round| round.missing.contains(site))) {
            (true, true) => "some answers were rejected, and others did not come in time",
            (true, false) => "its answers were rejected",
            (false, _) => "it did not answer in time",
        };
        vec![
            site.clone(),
            count(rounds(stretches)),
            which,
            run.notes.absences.get(site).map_or(otherwise, String::as_str).into(),
        ]
    });
    let header = [&capitalised(run.party()), "Rounds missed", "Which", "Why"].map(String::from).to_vec();
    html! {
        @if !missed.is_empty() {
            div #absences { (table(std::iter::once(header).chain(rows))) }
            @if missed.len() > MAX_ROWS { p.note { "Others missed rounds too. The run’s folder lists up to 100." } }
        }
    }
}

fn rejections(run: &RunData) -> Markup {
    let rejected =
        run.rounds.iter().flat_map(|round| &round.rejected).map(|it| (&it.client, it.reason.clone()));
    most_frequent([&capitalised(run.party()), "Answers rejected", "Latest reason"], rejected)
}

/// A table of the clients with the most `events`: how many, and what the latest one says.
fn most_frequent<'a>(header: [&str; 3], events: impl Iterator<Item = (&'a String, String)>) -> Markup {
    let mut by_client = BTreeMap::<&String, (usize, String)>::new();
    for (client, detail) in events {
        let (times, latest) = by_client.entry(client).or_default();
        (*times, *latest) = (*times + 1, detail);
    }
    let mut rows = Vec::from_iter(by_client);
    rows.sort_by_key(|(_, (times, _))| std::cmp::Reverse(*times));
    let shown = rows
        .iter()
        .take(MAX_ROWS)
        .map(|(it, (times, latest))| [it.to_string(), count(*times), latest.clone()]);
    let more = rows.len().saturating_sub(MAX_ROWS);
    html! {
        @if !rows.is_empty() { div {
            (table(std::iter::once(header.map(String::from)).chain(shown).map(Vec::from)))
            @if more > 0 { p.note { "And " (count(more)) " more, in rounds.jsonl." } }
        } }
    }
}
