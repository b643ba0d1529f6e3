//! The consent text: what a job takes from a site and what protects it, from its forms and its plan.

use std::fmt;

use fedra_core::{Company, Spending, one_line, printable};
use fedra_job::{Guarantee, Job};
use fedra_learn::external_forms;
use fedra_models::{builtin_forms, columns_read};
use fedra_stats::{Study, study_forms};

/// What leaves a site under a job, and who can learn what from it.
#[derive(serde::Serialize)]
pub struct Disclosure {
    pub columns: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shaping: Vec<String>,
    pub leaves: Vec<String>,
    pub protection: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub privacy: Option<Guarantee>,
}

impl Disclosure {
    /// `features` are those of a file at hand, for a job that does not list its own.
    pub fn of(
        job: &Job,
        features: Option<&[String]>,
        spending: Option<&Spending>,
        company: Company,
    ) -> Disclosure {
        let data = &job.settings.data;
        let features =
            features.map(<[String]>::to_vec).or_else(|| data.features.clone().map(|names| names.0));
        let features = features.or(data.text.as_ref().map(|_| Vec::new()));
        let forms = match Study::of(job) {
            Some(study) => study_forms(&study),
            None if job.is_external() => external_forms(&job.training, &job.plan),
            None => builtin_forms(job, features.as_deref()),
        };
        let others = [&data.label, &data.text, &data.subject, &data.split, &data.weights]
            .into_iter()
            .flatten()
            .cloned();
        let conditions =
            data.include.0.iter().map(|condition| format!("A row is used only if `{condition}`."));
        let mut protection = forms.protection(&job.plan, company);
        let exposed = job.singles_out_sites().filter(|_| job.plan.secure.is_some());
        protection.extend(
            exposed.map(|why| format!("In this job the masks may not hide a site's own figures: {why}.")),
        );
        Disclosure {
            columns: match data.include.0.is_empty() && data.derive.is_empty() && !job.is_study() {
                true => features.map(|features| features.into_iter().chain(others).collect()),
                false => columns_read(job, features.as_deref()),
            },
            shaping: conditions
                .chain(data.derive.iter().map(|(name, it)| format!("`{name}` is derived as `{it}`.")))
                .collect(),
            leaves: forms.leaves(),
            protection,
            privacy: job.planned_guarantee(spending),
        }
    }
}

impl fmt::Display for Disclosure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(columns) = &self.columns {
            let names: Vec<_> = columns.iter().map(|name| printable(name)).collect();
            writeln!(f, "Columns used: {}.\n", names.join(", "))?;
        }
        let list = |items: &[String]| items.iter().map(|item| format!("\n  - {item}")).collect::<String>();
        if !self.shaping.is_empty() {
            writeln!(
                f,
                "Rows and new columns:{}\n",
                list(&Vec::from_iter(self.shaping.iter().map(|it| one_line(it))))
            )?;
        }
        write!(f, "What leaves a site:{}\n\nWho learns what:{}", list(&self.leaves), list(&self.protection))?;
        self.privacy
            .iter()
            .try_for_each(|privacy| write!(f, "\n\nThe guarantee:{}", list(&privacy.paragraphs())))
    }
}
