//! Who a table's rows are, as keyed hashes that only the site can work out.

use fedra_core::Group;
use fedra_data::{Flow, Table, column_key};
use fedra_job::Job;
use fedra_privacy::KeyedHash;

/// The site that judges a job, and what its policy says.
#[derive(Clone, Copy)]
pub struct Scrutiny<'a> {
    pub site: &'a str,
    /// The site's name for the table, where it offers several.
    pub table: &'a str,
    pub secret: &'a KeyedHash,
    pub min_count: usize,
    pub shares_metrics: bool,
    pub relies_on_noise: bool,
}

pub struct People<'a> {
    job: &'a Job,
    /// Images have none.
    table: Option<&'a Table>,
    scrutiny: Scrutiny<'a>,
}

impl<'a> People<'a> {
    pub fn new(job: &'a Job, table: Option<&'a Table>, scrutiny: Scrutiny<'a>) -> People<'a> {
        People { job, table, scrutiny }
    }

    pub fn members(&self, name: &str, rows: &[u32]) -> Group {
        Group::of_members(name, self.bases(rows))
    }

    /// The sets that are counted for the flow: all rows, and those that each condition removes and leaves.
    pub fn flow(&self, flow: &Flow) -> Vec<Group> {
        let group = |name: String, test: &dyn Fn(usize) -> bool| {
            Group::of_members(&name, self.bases_of(&flow.rows_where(test)))
        };
        let steps = self.job.settings.data.include.0.iter().enumerate().flat_map(|(at, condition)| {
            let removed = group(format!("rows that `{condition}` removes"), &|passed| passed == at);
            [removed, group(format!("rows that are left after `{condition}`"), &|passed| passed > at)]
        });
        steps.chain([group("rows before any condition".into(), &|_| true)]).collect()
    }

    /// How the job's conditions and expressions could aim at a few people, where they leave so many of the file's rows.
    pub fn aims(&self, rows: usize, file_rows: usize) -> Vec<String> {
        // A site that went on with nobody, and held a job for one person, would tell the two apart.
        let is_emptied = rows == 0 && file_rows > 0;
        let derived = self.job.settings.data.derive.iter();
        let derived = derived.map(|(name, it)| {
            format!("It derives `{name}` as `{it}`, and an expression can aim at one person.")
        });
        let weights = self.job.settings.data.weights.iter();
        let weights = weights.map(|name| {
            format!("It weighs rows by `{name}`, and one large weight makes a sum one person's.")
        });
        is_emptied
            .then(|| "Its conditions leave nobody.".into())
            .into_iter()
            .chain(derived)
            .chain(weights)
            .collect()
    }

    pub(crate) fn bases(&self, rows: &[u32]) -> Vec<(String, Vec<u64>)> {
        let place = |&row: &u32| self.table.map_or((row, None), |it| (it.line(row), it.subject(row)));
        self.bases_of(&Vec::from_iter(rows.iter().map(place)))
    }

    /// Each row's person: by its line and, if the job has one, by its subject. The last is the one that counts.
    fn bases_of(&self, rows: &[(u32, Option<&str>)]) -> Vec<(String, Vec<u64>)> {
        let Scrutiny { table, secret, .. } = self.scrutiny;
        let by_line = rows.iter().map(|(line, _)| secret.of("line", &line.to_le_bytes()).short());
        let by_subject =
            rows.iter().map(|(_, subject)| secret.of("subject", subject.unwrap_or("").as_bytes()).short());
        // A job with a subject must also be comparable with one that has none.
        let lines = if table.is_empty() { String::new() } else { format!("lines of {table}") };
        let mut bases = vec![(lines, by_line.collect())];
        bases.extend(
            self.job.settings.data.subject.as_deref().map(|name| (column_key(name), by_subject.collect())),
        );
        bases
    }
}

/// For the steward: how many rows each of the job's conditions leaves at this site.
pub fn describe_flow(job: &Job, flow: &[u64]) -> Vec<String> {
    let steps = job.settings.data.include.0.iter().zip(flow.windows(2));
    steps.map(|(condition, rows)| format!("`{condition}` leaves {} of {} rows.", rows[1], rows[0])).collect()
}
