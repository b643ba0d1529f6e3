//! Parquet and Feather, of which only the wanted columns are decoded.

use std::fs::File;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rayon::prelude::*;

use super::arrays::append;
use super::progress::Progress;
use super::source::contain_panics;
use crate::cell::text::{clean, column_key};
use crate::error::{DataError, Result, fault};
use crate::limits;
use crate::read::header::Request;
use crate::read::raw::{Cell, RawColumn, RawTable, check_size, too_many_columns};

const BATCH_ROWS: usize = 8192;
const MAX_FOLDER_DEPTH: usize = 16;

/// One file of a table, with the columns that its folders' names give, as in `year=2024`.
pub struct Part {
    path: PathBuf,
    partitions: Vec<(String, String)>,
}

impl Part {
    pub fn whole(path: &Path) -> Part {
        Part { path: path.to_owned(), partitions: Vec::new() }
    }

    /// The files of a folder as Spark or Hive writes it, in the order of their paths.
    pub fn all_in(folder: &Path, partitions: &[(String, String)], depth: usize) -> Result<Vec<Part>> {
        let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let (mut paths, mut parts): (Vec<PathBuf>, _) = (entries.map_err(DataError::unreadable)?, Vec::new());
        paths.sort();
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            // A lake's folder also holds the files of rows that were since changed or deleted.
            if ["_delta_log", ".hoodie"].contains(&&*name) || (name == "metadata" && path.is_dir()) {
                return Err(DataError::new("is a Delta, Hudi or Iceberg table")
                    .with_help("export its current rows as Parquet"));
            }
            let partition = name.split_once('=').filter(|_| path.is_dir()).map(|(column, value)| {
                let value = if value == "__HIVE_DEFAULT_PARTITION__" { "" } else { value };
                [column, value]
                    .map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned())
                    .into()
            });
            if name.starts_with(['.', '_']) && partition.is_none() {
                continue;
            } else if !path.is_dir() {
                parts.push(Part { path, partitions: partitions.to_vec() });
            } else if depth == MAX_FOLDER_DEPTH {
                return Err(fault!("has folders over {MAX_FOLDER_DEPTH} deep"));
            } else {
                parts.extend(Part::all_in(&path, &[partitions, partition.as_slice()].concat(), depth + 1)?);
            }
        }
        Ok(parts)
    }

    pub fn is_parquet(&self) -> bool {
        super::source::open(&self.path).is_ok_and(|(magic, _)| magic.starts_with(b"PAR1"))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

pub fn read_parquet(path: &Path, parts: &[Part], request: &Request) -> Result<RawTable> {
    let mut gathering = Gathering::new(path, request);
    for part in parts {
        let read = || {
            let file = File::open(&part.path).map_err(DataError::unreadable)?;
            let reader = ParquetRecordBatchReaderBuilder::try_new(file).map_err(damaged)?;
            let wanted = gathering.begin(reader.schema(), &part.partitions)?;
            let groups = reader.metadata().row_groups().iter();
            gathering.check_room(
                groups.map(|group| group.num_rows().unsigned_abs()).fold(0, u64::saturating_add),
            )?;
            let mask = ProjectionMask::roots(reader.parquet_schema(), wanted);
            let batches =
                reader.with_projection(mask).with_batch_size(BATCH_ROWS).build().map_err(damaged)?;
            gathering.add(batches, &part.partitions)
        };
        contain_panics(read).map_err(|error| error.in_file(&part.path))?;
    }
    Ok(gathering.table)
}

pub fn read_feather(path: &Path, file: File, request: &Request) -> Result<RawTable> {
    let open = |wanted| arrow_ipc::reader::FileReader::try_new_buffered(&file, wanted).map_err(damaged);
    let mut gathering = Gathering::new(path, request);
    let wanted = gathering.begin(&open(None)?.schema(), &[])?;
    gathering.add(open(Some(wanted))?, &[]).map(|()| gathering.table)
}

struct Gathering<'a> {
    request: &'a Request<'a>,
    table: RawTable,
    progress: Progress<'a>,
}

impl<'a> Gathering<'a> {
    fn new(path: &'a Path, request: &'a Request) -> Self {
        Gathering { request, table: RawTable::default(), progress: Progress::new(path) }
    }

    /// Finds the wanted columns in the next file, and returns the places of those that it stores.
    fn begin(&mut self, schema: &Schema, partitions: &[(String, String)]) -> Result<Vec<usize>> {
        if schema.fields().len() > limits::COLUMNS {
            return Err(too_many_columns());
        }
        let stored = Vec::from_iter(schema.fields().iter().map(|field| clean(field.name()).into_owned()));
        let mut names = column_names(stored, self.request);
        let own = crate::spec::keys(&names);
        names.extend(
            partitions.iter().map(|(name, _)| name.clone()).filter(|name| !own.contains(&column_key(name))),
        );
        let found = self.request.select(&names)?;
        if self.table.header.is_empty() {
            (self.table.header, self.table.columns) =
                (names.iter().map(|name| column_key(name)).collect(), found);
        } else if found.keys().eq(self.table.columns.keys()) {
            self.table
                .columns
                .values_mut()
                .zip(found.values())
                .for_each(|(column, it)| column.position = it.position);
        } else {
            return Err(DataError::new("has other columns than the folder's first file")
                .with_help("list the `features`"));
        }
        let mut wanted = Vec::from_iter(self.table.columns.values().map(|column| column.position));
        wanted.retain(|&position| position < schema.fields().len());
        wanted.sort_unstable();
        Ok(wanted)
    }

    fn check_room(&self, more: u64) -> Result<()> {
        let rows = more.saturating_add(self.table.lines.len() as u64);
        check_size(rows, rows.saturating_mul(self.table.columns.len() as u64))
    }

    fn add(
        &mut self,
        batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>,
        partitions: &[(String, String)],
    ) -> Result<()> {
        for whole in batches {
            let whole = whole.map_err(damaged)?;
            self.check_room(whole.num_rows() as u64)?;
            for start in (0..whole.num_rows()).step_by(BATCH_ROWS) {
                self.add_batch(&whole.slice(start, BATCH_ROWS.min(whole.num_rows() - start)), partitions)?;
            }
        }
        Ok(())
    }

    fn add_batch(&mut self, batch: &RecordBatch, partitions: &[(String, String)]) -> Result<()> {
        let first = self.table.lines.len() as u32 + 1;
        let mut columns: Vec<&mut RawColumn> = self.table.columns.values_mut().collect();
        columns.sort_by_key(|column| column.position);
        let added = columns.into_par_iter().enumerate().map(|(at, column)| match batch.columns().get(at) {
            Some(array) => contain_panics(|| append(column, array, first)),
            None => {
                let partition =
                    partitions.iter().find(|(name, _)| column_key(name) == column_key(&column.name));
                let cell = Cell { text: partition.map_or("", |(_, value)| value), typed: true };
                (0..batch.num_rows()).try_for_each(|_| column.push(cell, first))
            }
        });
        added.collect::<Vec<_>>().into_iter().collect::<Result<()>>()?;
        self.table.lines.extend(first..first + batch.num_rows() as u32);
        self.progress.note(self.table.lines.len());
        Ok(())
    }
}

/// A table without a header is saved with its columns numbered, and `columns` then names them.
fn column_names(stored: Vec<String>, request: &Request) -> Vec<String> {
    let is_numbered = stored.iter().enumerate().all(|(index, name)| *name == index.to_string());
    request
        .spec
        .columns
        .clone()
        .filter(|listed| is_numbered && listed.len() == stored.len())
        .unwrap_or(stored)
}

fn damaged(cause: impl ToString) -> DataError {
    let cause: String = cause.to_string().chars().take(200).collect();
    fault!("is not a readable Parquet or Feather file: {cause}").with_help("export it again")
}
