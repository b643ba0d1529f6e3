//! The consent text as one page, for a steward to print and sign.

use std::path::Path;

use fedra_core::Result;
use fedra_job::Job;
use fedra_privacy::Digest;
use maud::html;

use crate::Disclosure;
use crate::page::{page, save, section, with_code};

pub fn write_consent(job: &Job, disclosure: &Disclosure, path: &Path) -> Result<()> {
    let text = job.for_sites()?;
    let list = |items: &[String]| html! { @if !items.is_empty() { ul { @for item in items { li { (with_code(item)) } } } } };
    let guarantee = disclosure.privacy.as_ref().map(|privacy| privacy.paragraphs());
    let main = html! {
        header {
            p.kind { "What this job takes from a site" }
            h1 { (job.short_name()) }
            p { "Its hash is " code.hash { (Digest::of([text.as_bytes()])) } "." }
            p.note { "Any change to the job changes the hash. A site sees it with " code { "fedra review" }
                     ", and accepts exactly this job with " code { "fedra approve" } " or " code { "fedra join --job" } "." }
        }
        (section("columns", "Columns used", html! { @if let Some(columns) = &disclosure.columns { p { (columns.join(", ")) "." } } }))
        (section("shaping", "Rows and new columns", list(&disclosure.shaping)))
        (section("leaves", "What leaves a site", list(&disclosure.leaves)))
        (section("protection", "Who learns what", list(&disclosure.protection)))
        (section("guarantee", "The guarantee", list(guarantee.as_ref().map_or(&[], |it| it))))
        (section("decision", "Decision", html! {
            div.signatures { @for field in ["Site", "Approved or rejected", "Name", "Date", "Signature"] { p { (field) } } }
        }))
        (section("job", "The job, as sites receive it", html! { pre.job { (text) } }))
    };
    save(page("Consent", main), path)
}
