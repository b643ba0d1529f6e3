//! `fedra policy`: a strict, commented policy for a site to start from.

use std::path::PathBuf;

use fedra_core::{Result, one_line};
use fedra_data::Outline;
use fedra_models::data_error;
use toml::Value;

use super::output;

#[derive(clap::Args)]
pub struct Options {
    /// This site's table, from which the columns are drafted
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
}

const RULES: &str = r#"
# Every new job waits until somebody here has run `fedra review` and `fedra approve`.
approval = "always"

# A job is held if it trains or reports on fewer people, or on a set that differs by fewer from an earlier job's.
# A job needs a `data.min_count` that is at least as high. Its default is 5, so tell the job's author of this figure.
min_count = 10

# The coordinator may see only totals over several sites.
require_secure_aggregation = true

# The largest model, the most steps in one turn, and the most memory.
max_parameters = 10_000_000
max_steps = 1_000_000
max_memory = "2 GiB"

# Only differential privacy bounds what a coordinator that cheats can learn. With this key the site takes no job
# without it, and spends at most this much over all jobs.
# max_epsilon = 3

# The only sites to share a secure sum with, so that the coordinator cannot bring its own. Ask each for its
# fingerprint from `fedra status`. If all set `min_clients` to their number, no sum can leave one of them out.
# min_clients = 3
# [peers]
# north = "d49a2d01..."
"#;

pub fn run(Options { data }: Options) -> Result<()> {
    let outline = data.map(|file| fedra_data::outline(&file).map_err(data_error)).transpose()?;
    let (columns, subject) =
        outline.map_or((r#"# columns = ["age", "sex", "outcome"]"#.into(), None), columns);
    let subject = match subject {
        Some(name) => format!("subject = {}", Value::from(name)),
        None => "# Without it each row counts as a person, so set it if anybody has several rows.\n# subject = \"patient\"".into(),
    };
    output::print(format!(
        "# Drafted by `fedra policy`. Read it through, and save it as policy.toml in the site's home.\n\n\
         # The only columns that a job may read. Take out any that your study does not need.\n{columns}\n\n\
         # The column that tells people apart. It binds every job, and is never a feature or a label.\n{subject}\n{}",
        RULES.trim_end()
    ))
}

/// The lines that list the columns, and the subject.
fn columns(Outline { ordinary, identifying, subject }: Outline) -> (String, Option<String>) {
    let mut lines =
        format!("columns = {}", Value::from(Vec::from_iter(subject.iter().cloned().chain(ordinary))));
    if !identifying.is_empty() {
        lines += &format!(
            "\n# Left out, since they seem to identify people: {}.",
            one_line(&identifying.join(", "))
        );
    }
    (lines, subject)
}
