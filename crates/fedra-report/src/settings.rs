//! The job as run, key by key.

use fedra_store::clock;
use maud::{Markup, html};

use crate::disclosure::Disclosure;
use crate::keys::{flatten, shortened};
use crate::page;
use crate::page::table;
use crate::run_data::RunData;
use crate::words::{capitalised, count, counted};

/// A job may declare thousands of columns and categories.
const MAX_KEYS: usize = 200;

/// What identifies the run, and the data that it used.
fn facts(run: &RunData) -> impl Iterator<Item = Vec<String>> {
    let (notes, encoding) = (&run.notes, run.model.as_ref().and_then(|(built, _)| built.encoding()));
    let features = encoding.map(|encoding| Vec::from_iter(encoding.feature_names().map(String::from)));
    let features = features.or(notes.features.clone());
    let Disclosure { columns, shaping, .. } =
        Disclosure::of(&run.job, features.as_deref(), None, Default::default());
    let more = notes.site_count.saturating_sub(notes.sites.len());
    let sites = match more {
        _ if notes.sites.first().is_some_and(|first| first == "client-0") => count(notes.site_count),
        0 => notes.sites.join(", "),
        _ => format!("{} and {} more", notes.sites.join(", "), count(more)),
    };
    let resumed = run.summary.iter().flat_map(|summary| &summary.resumed_after).map(|&round| count(round));
    let facts = [
        ("Began", notes.began.map(|time| clock::text(time).replace('T', " ").replace('Z', " UTC"))),
        ("Job’s hash", notes.job.map(|hash| hash.to_string())),
        (&*format!("{}s", capitalised(run.party())), Some(sites)),
        ("Columns used", columns.map(|columns| columns.join(", "))),
        ("Rows and new columns", Some(shaping.join(" "))),
        ("Restarted after round", Some(Vec::from_iter(resumed).join(", "))),
    ]
    .map(|(name, value)| Some(vec![name.to_owned(), value.filter(|it| !it.is_empty())?]));
    facts.into_iter().flatten()
}

pub fn section(run: &RunData) -> Markup {
    let keys = flatten(&run.job);
    let rows = keys.iter().take(MAX_KEYS).map(|(key, value)| vec![shortened(key), shortened(value)]);
    let warnings = run.summary.as_ref().map_or(&[][..], |summary| &summary.warnings);
    let body = html! {
        div.words.facts { (table(std::iter::once(vec![String::new(); 2]).chain(facts(run)))) }
        // A simulation's warnings may quote a site's cells, which no coordinator would see.
        @if run.job.plan.is_simulated && !warnings.is_empty() {
            p { "The run gave " (counted(warnings.len(), "warning")) ", which summary.json lists." }
        } @else if !warnings.is_empty() {
            details { summary { (counted(warnings.len(), "warning")) } ul { @for warning in warnings { li { (shortened(warning)) } } } }
        }
        details.words {
            summary { "The job’s settings" }
            (table(std::iter::once(vec!["Key".into(), "Value".into()]).chain(rows)))
            @if keys.len() > MAX_KEYS { p.note { "job.toml has the rest." } }
        }
    };
    page::section("settings", "For the record", body)
}
