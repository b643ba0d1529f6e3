//! The files of a run's folder. They are part of its format.

pub const MODEL: &str = "model.safetensors";
/// At a site, the model with the site's own tensors and tuning.
pub const PERSONAL_MODEL: &str = "personal.safetensors";
pub const JOB: &str = "job.toml";
pub const SUMMARY: &str = "summary.json";
pub const RECORD: &str = "record.jsonl";
/// The log of what a site sent. A folder that has one is a site's.
pub const SENT: &str = "sent.jsonl";
/// The folder of a coordinator's store.
pub const STATE: &str = "state";

pub const LEDGER: &str = "ledger.jsonl";
/// A folder that has one is a site's home.
pub const ENROLMENT: &str = "site.json";
/// In a site's home.
pub const POLICY: &str = "policy.toml";

pub const ROUNDS: &str = "rounds.jsonl";
/// The records of the runs that this one extends, one after another.
pub const EARLIER_RECORD: &str = "earlier-record.jsonl";
pub const CHECKPOINTS: &str = "checkpoints";
pub const NOTES: &str = "run.json";
pub const CLIENTS: &str = "clients.jsonl";
pub const OUTCOMES: &str = "outcomes.json";
/// The folder of a study's tables.
pub const RESULTS: &str = "results";
pub const REPORT: &str = "report.html";

pub const AUDIT: &str = "audit.json";
pub const AUDIT_PICTURE: &str = "reconstructions.png";
pub const AUDIT_TABLE: &str = "reconstructions.csv";
