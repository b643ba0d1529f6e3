//! An audit's verdicts and its picture.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fedra_core::Result;
use fedra_store::{files, names};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::page;

/// What one attack found, in a line.
#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub attack: String,
    pub found: String,
}

#[derive(Deserialize)]
pub struct Audited {
    verdicts: Vec<Verdict>,
    #[serde(skip)]
    pub picture: Option<Vec<u8>>,
}

impl Audited {
    pub fn read(folder: &Path) -> Result<Option<Audited>> {
        let audit: Option<Audited> = files::read_json(&folder.join(names::AUDIT))?;
        Ok(audit
            .map(|audit| Audited { picture: std::fs::read(folder.join(names::AUDIT_PICTURE)).ok(), ..audit }))
    }

    pub fn section(&self) -> Markup {
        let rows = self.verdicts.iter().map(|verdict| vec![verdict.attack.clone(), verdict.found.clone()]);
        let body = html! {
            p { "These attacks were made on a simulation. One that succeeds shows a leak. One that fails proves nothing." }
            div.words { (page::table(std::iter::once(vec!["Attack".into(), "Found".into()]).chain(rows))) }
            @if let Some(picture) = &self.picture {
                p.caution { "This picture holds real records. Guard this page as you do the data." }
                figure {
                    figcaption { "For each update that was attacked, in the table’s order: originals above reconstructions" }
                    img alt="Originals and their reconstructions" src={ "data:image/png;base64," (BASE64_STANDARD.encode(picture)) };
                }
            }
        };
        page::section("audit", "What an attacker gets", body)
    }
}

/// Writes the page of an audit that has no run beside it.
pub fn write_audit(audit: &Audited, path: &Path) -> Result<()> {
    page::save(page::page("Audit", html! { header { h1 { "Audit" } } (audit.section()) }), path)
}
