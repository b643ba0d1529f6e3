//! Opening a SQLite database that carries a format version.

use std::path::Path;
use std::time::Duration;

use fedra_core::{Error, Result, error};
use rusqlite::{Connection, TransactionBehavior};

/// Opens the database at `path`, giving a new one this `schema`. A commit survives a power cut.
pub fn open(path: &Path, format: u32, schema: &str) -> Result<Connection> {
    let prepare = || {
        let mut database = Connection::open(path)?;
        database.busy_timeout(Duration::from_secs(10))?;
        database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let found: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if found == 0 {
            transaction.execute_batch(schema)?;
            transaction.pragma_update(None, "user_version", format)?;
        }
        transaction.commit()?;
        Ok::<_, rusqlite::Error>((database, found))
    };
    let (database, found) = prepare().map_err(Error::cannot("open", path))?;
    if found > format {
        return Err(error!("{} has format {found}, from a later Fedra", path.display()).help("upgrade Fedra"));
    }
    Ok(database)
}
