//! The ε that was spent, and who learns what.

use fedra_core::Company;
use fedra_job::rounded_up;
use maud::{Markup, html};

use crate::disclosure::Disclosure;
use crate::page;
use crate::page::with_code;
use crate::run_data::RunData;
use crate::words::capitalised;

pub fn section(run: &RunData) -> Markup {
    let Disclosure { leaves, protection, privacy: planned, .. } =
        Disclosure::of(&run.job.deployed(), None, None, Company::default());
    let spent = run.spent();
    let spent = spent.as_ref();
    // The ε of an extension takes in the earlier runs', while its budget and its attempts are its own.
    let is_extension = run.job.settings.extends.is_some();
    let budget = run.job.plan.privacy.as_ref().and_then(|privacy| privacy.epsilon).filter(|_| !is_extension);
    let releases = spent.and_then(|spent| spent.releases).filter(|_| !is_extension);
    let has_accounts =
        !run.notes.site_accounts.is_empty() || run.notes.spending.iter().any(|it| !it.accounts.is_empty());
    let is_only_a_bound = run.summary.is_none() && !has_accounts;
    let list =
        |items: &[String]| html! { ul { @for item in items { li { (with_code(&capitalised(item))) } } } };
    let body = html! {
        @if let Some(epsilon) = spent.and_then(|spent| spent.epsilon) {
            p.budget {
                @if let Some(budget) = budget.filter(|_| !is_only_a_bound) { progress value=(epsilon) max=(budget) {} }
                "At most ε = " (rounded_up(epsilon)) " spent"
                @if run.summary.is_none() { " so far" }
                @if let Some(budget) = budget { ", of a budget of " (budget) }
                @if is_extension { ", by this run and those that it extends" }
                @if let Some(releases) = releases { ", in " (crate::words::counted(releases, "charged attempt")) }
            }
            @if is_only_a_bound {
                p.note {
                    "Each site set its own noise so that all the rounds together meet the budget, and so has spent less by now. "
                    code { "fedra status" } " at a site gives its exact figure."
                }
            }
        }
        @if let Some(guarantee) = spent.or(planned.as_ref()) { p { (with_code(&guarantee.statement)) } p { (with_code(&guarantee.trust)) } }
        div.grid.pairs.prose {
            div { h3 { "What leaves a site" } (list(&leaves)) }
            div { h3 { "Who learns what" } (list(&protection)) }
        }
        @if let Some(guarantee) = spent.or(planned.as_ref()) {
            h3 { "What the guarantee does not cover" }
            (list(&guarantee.unprotected))
        }
    };
    page::section("privacy", "Privacy", body)
}
