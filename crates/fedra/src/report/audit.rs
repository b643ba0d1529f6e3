//! An audit's verdicts and its picture.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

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
    /// The audit in `folder`, if there is one.
    #[cfg(feature = "cli")]
    pub fn read(folder: &std::path::Path) -> crate::error::Result<Option<Audited>> {
        let audit: Option<Audited> = crate::files::read_json(&folder.join(crate::names::AUDIT))?;
        Ok(audit.map(|audit| Audited {
            picture: std::fs::read(folder.join(crate::names::AUDIT_PICTURE)).ok(),
            ..audit
        }))
    }

    pub(super) fn section(&self) -> Markup {
        let rows = self.verdicts.iter().map(|verdict| vec![verdict.attack.clone(), verdict.found.clone()]);
        let body = html! {
            p { "These attacks were made on a simulation. One that succeeds shows a leak. One that fails proves nothing." }
            div.words { (super::table(std::iter::once(vec!["Attack".into(), "Found".into()]).chain(rows))) }
            @if let Some(picture) = &self.picture {
                p.caution { "This picture holds real records. Guard this page as you do the data." }
                figure {
                    figcaption { "For each update that was attacked, in the table’s order: originals above reconstructions" }
                    img alt="Originals and their reconstructions" src={ "data:image/png;base64," (BASE64_STANDARD.encode(picture)) };
                }
            }
        };
        super::section("audit", "What an attacker gets", body)
    }
}
