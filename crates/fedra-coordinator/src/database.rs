//! Opening a SQLite database that carries a format version and a seal.
//!
//! SQLite checks its structure but not its values, so the seal holds the sum of a checksum of every row, which
//! triggers keep up to date. Only this module's connections have those. The triggers in the file itself just count
//! writes, so a write by another program voids the seal, and does not look like damage.

use std::path::Path;
use std::time::Duration;

use fedra_core::{Error, Result, error};
use fedra_store::files;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, TransactionBehavior};

/// Opens the database at `path`, giving a new one this `schema`. A commit survives a power cut.
pub fn open(path: &Path, format: u32, schema: &str) -> Result<Connection> {
    let prepare = || {
        let mut database = Connection::open(path)?;
        database.busy_timeout(Duration::from_secs(10))?;
        // On macOS only a full sync reaches the disk. Without recursive triggers, a row that is replaced would stay in the sum.
        database.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA recursive_triggers = ON",
        )?;
        database.create_scalar_function("checksum", -1, FunctionFlags::SQLITE_DETERMINISTIC, |row| {
            checksum(row)
        })?;
        let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let found: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if found == 0 {
            transaction.execute_batch(schema)?;
            transaction.pragma_update(None, "user_version", format)?;
        }
        let is_sound = found <= format && is_well_formed(&transaction)? && seal(&transaction)?;
        if is_sound { transaction.commit() } else { transaction.rollback() }?;
        Ok::<_, rusqlite::Error>((database, found, is_sound))
    };
    let (database, found, is_sound) = prepare().map_err(Error::cannot("open", path))?;
    if found > format {
        return Err(error!("{} has format {found}, from a later Fedra", path.display()).help("upgrade Fedra"));
    }
    if is_sound { Ok(database) } else { Err(files::damaged(path)) }
}

fn is_well_formed(database: &Connection) -> rusqlite::Result<bool> {
    database.query_row("PRAGMA integrity_check(1)", [], |row| Ok(row.get::<_, String>(0)? == "ok"))
}

/// Checks the seal, or makes one where none is valid, and has this connection keep it.
fn seal(database: &Connection) -> rusqlite::Result<bool> {
    database.execute_batch(
        "CREATE TABLE IF NOT EXISTS seal (sum INTEGER, writes INTEGER, sealed_writes INTEGER)",
    )?;
    let list =
        "SELECT t.name, group_concat('row.' || c.name) FROM sqlite_schema t, pragma_table_info(t.name) c
                WHERE t.type = 'table' AND t.name != 'seal' GROUP BY t.name";
    let mut query = database.prepare(list)?;
    let tables: Vec<(String, String)> =
        query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let mut sum = 0;
    for (table, columns) in tables {
        let of = |row: &str| format!("checksum('{table}', {})", columns.replace("row.", row));
        sum += database.query_row(&format!("SELECT ifnull(sum({}), 0) FROM {table}", of("")), [], |row| {
            row.get::<_, i64>(0)
        })?;
        let (added, removed) = (format!("+ {}", of("new.")), format!("- {}", of("old.")));
        for (event, change) in
            [("INSERT", &added), ("DELETE", &removed), ("UPDATE", &format!("{added} {removed}"))]
        {
            database.execute_batch(&format!(
                "CREATE TRIGGER IF NOT EXISTS count_{event}_{table} AFTER {event} ON {table}
                 BEGIN UPDATE seal SET writes = writes + 1; END;
                 CREATE TEMP TRIGGER seal_{event}_{table} AFTER {event} ON main.{table}
                 BEGIN UPDATE seal SET sum = sum {change}, sealed_writes = sealed_writes + 1; END"
            ))?;
        }
    }
    let mut valid = database.prepare("SELECT sum FROM seal WHERE writes = sealed_writes")?;
    match valid.query_map([], |row| row.get::<_, i64>(0))?.next() {
        Some(sealed) => Ok(sealed? == sum),
        None => database
            .execute_batch(&format!("DELETE FROM seal; INSERT INTO seal VALUES ({sum}, 0, 0)"))
            .map(|()| true),
    }
}

fn checksum(row: &Context) -> rusqlite::Result<u32> {
    let mut sum = crc32fast::Hasher::new();
    for value in (0..row.len()).map(|column| row.get_raw(column)) {
        match value {
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => sum.update(bytes),
            ValueRef::Integer(number) => sum.update(&number.to_le_bytes()),
            ValueRef::Real(number) => sum.update(&number.to_le_bytes()),
            ValueRef::Null => {}
        }
        sum.update(&[0]);
    }
    Ok(sum.finalize())
}
