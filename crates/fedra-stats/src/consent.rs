//! The forms of a study: all that it takes from a site.

use fedra_core::{Form, Forms, Purpose, Role};

use crate::study::{FACTS, FLOW, Study};
use crate::sums::lanes;

const PUBLISHED: &str = "Every site receives the results, and the estimates that lead to them. They carry no noise. \
    A table of descriptions hides its small totals, but a survival curve shows every step, even that of one person.";

pub fn study_forms(study: &Study) -> Forms {
    let min_count = study.spec.table.min_count;
    let names = format!(
        "for each column without declared `levels`, whether it holds numbers, dates or text, and each of its \
         categories that at least {min_count} people there share"
    );
    let flow = match study.flow_len() {
        1 => "how many rows it has",
        _ => "how many rows it has, and how many are left after each condition",
    };
    let mut all = vec![
        Form::new(Purpose::Survey, "Once").with(Role::Declaration, &[FACTS], names),
        Form::new(Purpose::Compute, "Once").with(Role::Statistic, &[FLOW], flow),
    ];
    for ((name, analysis), keys) in study.analyses.iter().zip(&study.job.settings.analysis) {
        let columns =
            || keys.columns.iter().flat_map(|it| &it.0).map(String::as_str).collect::<Vec<_>>().join(", ");
        let weights = study.job.settings.data.weights.as_ref().filter(|_| keys.errors.is_some());
        let weights = weights.map_or(String::new(), |name| format!(", weighted by {name}"));
        let subject = fedra_core::one_line(&(keys.formula.clone().unwrap_or_else(columns) + &weights));
        let (leaves, [counts, reals, figures, scores]) = (analysis.leaves(), lanes(name));
        let form = Form::new(Purpose::Compute, format!("For `{name}` ({subject})"));
        all.push(form.with(Role::Statistic, &[&counts, &reals, &figures], leaves.sums));
        let form = Form::new(Purpose::Compute, format!("To validate `{name}`"));
        all.extend(leaves.scores.map(|phrase| form.with(Role::Metric, &[&scores], phrase)));
    }
    Forms {
        all,
        unmasked: format!(
            "Names cannot be added up, so they are not masked. Unless the job declares them, the coordinator sees which \
             site has which kinds of column, and which categories at least {min_count} people there share. It counts \
             each group over all sites first, and asks nothing more of one with fewer than {min_count} people; a site \
             cannot check that it does so."
        ),
        small_sites: Some(format!(
            "A site with fewer than {min_count} people in a group still sends all that is listed above, unless its \
             policy has `min_count`: with one person, it can amount to their record."
        )),
        published: PUBLISHED.into(),
        withheld: Vec::new(),
    }
}
