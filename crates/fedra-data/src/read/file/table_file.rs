//! A site's table file: where its rows are, how they are written, and how its columns become the job's.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use serde::Deserialize;

use super::database::Query;
use super::read_file;
use crate::cell::text::{column_key, value_key};
use crate::error::{DataError, Result, fault, quote};
use crate::expression::Expression;
use crate::read::derive::{compute, keep_wanted};
use crate::read::header::{Request, no_such_column};
use crate::read::raw::{RawColumn, RawTable};
use crate::read::typing::Typist;
use crate::spec::{Declarations, TableSpec, keys};

const MAX_BYTES: u64 = 4 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TableFile {
    file: Option<PathBuf>,
    postgres: Option<String>,
    query: Option<String>,
    certificate: Option<PathBuf>,
    encoding: Option<String>,
    sheet: Option<String>,
    file_columns: Option<Vec<String>>,
    decimal: Option<char>,
    first_year: Option<i16>,
    dates: BTreeMap<String, String>,
    missing: BTreeMap<String, toml::Value>,
    columns: BTreeMap<String, String>,
}

pub fn is_table_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

pub fn read(path: &Path, request: &Request) -> Result<RawTable> {
    let table = TableFile::open(path)?;
    let parse = |(name, text): (&String, &String)| {
        let expression =
            Expression::parse(text).map_err(|problem| DataError::new(problem).in_column(name))?;
        Ok((name.clone(), expression))
    };
    let mut mapped: Vec<_> = table.columns.iter().map(parse).collect::<Result<_>>()?;
    // A column with a new name is gone, so that no job gets past the policy by its old one.
    let renamed = BTreeSet::from_iter(mapped.iter().filter_map(|(_, it)| it.as_column()).map(str::to_owned));
    table.check_missing(&mapped)?;
    mapped.retain(|(name, _)| request.wants(&column_key(name)));

    let mut required = &request.required - &keys(table.columns.keys());
    required.extend(mapped.iter().flat_map(|(_, expression)| expression.reads()));
    let spec = table.spec(request.spec);
    let mut raw = table.rows(path, &Request { spec: &spec, required, ..request.clone() })?;
    table.check_names(&raw)?;
    table.declare(&mut raw);

    let declarations = Declarations::default();
    let typist = Typist::new(&raw, &spec, &declarations);
    let columns = mapped.iter().map(|(name, it)| Ok((column_key(name), compute(name, it, &raw, &typist)?)));
    let columns: Vec<_> = columns.collect::<Result<_>>().map_err(|error| error.in_file(&raw.path))?;
    let converted = mapped.iter().zip(&columns).filter(|((_, it), _)| it.as_column().is_none());
    let doubts =
        converted.filter_map(|((_, it), (_, column))| converted_placeholder(it, column, &raw, request.spec));
    raw.warnings.extend(Vec::from_iter(doubts));
    // A job that takes every column does not get those that went into another.
    let used_up = mapped.iter().flat_map(|(_, it)| it.reads()).filter(|key| !request.required.contains(key));
    let gone = &BTreeSet::from_iter(used_up) | &renamed;
    let all_except = request.all_except.as_ref().map(|except| except | &gone);
    keep_wanted(
        &mut raw,
        &Request { spec: &spec, required: &request.required - &gone, all_except, ..request.clone() },
    );
    raw.columns.extend(columns);
    raw.header.retain(|key| !renamed.contains(key));
    raw.header.extend(keys(table.columns.keys()));
    table.declare(&mut raw);
    match request.required.iter().find(|key| !raw.columns.contains_key(*key)) {
        Some(key) => {
            Err(no_such_column(&format!("{}, since it renames that one", quote(key)), key, &raw.header))
        }
        None => Ok(raw),
    }
}

/// A warning if the `expression` of a `column` makes a real value of one that the `job` takes for missing in it.
///
/// The site's own columns may mean anything by that value, and a refusal would tell the coordinator that a row has it.
fn converted_placeholder(
    expression: &Expression,
    column: &RawColumn,
    raw: &RawTable,
    job: &TableSpec,
) -> Option<String> {
    let (_, placeholders) =
        job.missing.iter().find(|(name, _)| column_key(name) == column_key(&column.name))?;
    let (_, results) = column.stored.as_ref()?;
    let is_real =
        |row: usize| !results[row].is_nan() && !placeholders.iter().any(|it| it.parse() == Ok(results[row]));
    expression.reads().into_iter().find_map(|source| {
        let filled = |values: &[String]| {
            let missing = [(source.clone(), values.to_vec())].into();
            let declarations = TableSpec { missing, ..TableSpec::default() }.declarations();
            Typist::new(raw, job, &declarations).column(&source).filled()
        };
        let (as_read, as_declared) = (filled(&[]), filled(placeholders));
        let row = (0..results.len()).find(|&row| as_read[row] && !as_declared[row] && is_real(row))?;
        Some(format!(
            "column {}: line {} has a value that the job takes for missing in {}, and the table file's expression turns \
             it into {}; if it means missing, give it under the table file's `missing`",
            quote(&raw.columns[&source].name),
            raw.lines[row],
            quote(&column.name),
            results[row]
        ))
    })
}

impl TableFile {
    /// No error quotes a line or a value of the file, which may hold a password.
    fn open(path: &Path) -> Result<TableFile> {
        let (file, mut text) = (std::fs::File::open(path).map_err(DataError::unreadable)?, String::new());
        let decoded = encoding_rs_io::DecodeReaderBytes::new(file);
        decoded.take(MAX_BYTES + 1).read_to_string(&mut text).map_err(DataError::unreadable)?;
        if text.len() as u64 > MAX_BYTES {
            return Err(DataError::new("is over 4 MiB, too large for a table file"));
        }
        let table: TableFile = toml::from_str(&text).map_err(|error: toml::de::Error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start).min(text.len())];
            let problem = match error.message().split_once("\", expected") {
                Some((_, expected)) => format!("expected{expected}"),
                None => error.message().trim().to_owned(),
            };
            fault!("is not a sound table file: {problem}")
                .at_line(1 + before.iter().filter(|&&byte| byte == b'\n').count() as u32)
        })?;
        let of_file = table.encoding.is_some() || table.sheet.is_some() || table.file_columns.is_some();
        let problem = match (&table.file, &table.postgres, &table.query) {
            (Some(file), None, None) if is_table_file(file) => "names another table file",
            (Some(_), None, None) if table.certificate.is_some() => {
                "has `certificate`, which only `postgres` takes"
            }
            (None, Some(_), Some(_)) if of_file => {
                "has `encoding`, `sheet` or `file_columns`, which only `file` takes"
            }
            (Some(_), None, None) | (None, Some(_), Some(_))
                if keys(table.columns.keys()).len() < table.columns.len() =>
            {
                "has a name twice under [columns]"
            }
            (Some(_), None, None) | (None, Some(_), Some(_)) => "",
            _ => "needs either `file`, or `postgres` with `query`, above any [table]",
        };
        if !problem.is_empty() {
            return Err(DataError::new(problem));
        }
        let (dates, decimal, first_year) = (table.dates.clone(), table.decimal, table.first_year);
        TableSpec { dates, decimal, first_year, ..TableSpec::new(Default::default(), "(label)") }
            .validate()?;
        Ok(table)
    }

    /// The job's way to read a file, but for what the site knows better.
    fn spec(&self, job: &TableSpec) -> TableSpec {
        TableSpec {
            columns: self
                .file_columns
                .clone()
                .or_else(|| job.columns.clone().filter(|_| self.columns.is_empty())),
            sheet: self.sheet.clone().or_else(|| job.sheet.clone()),
            decimal: job.decimal,
            first_year: job.first_year,
            isolates_rows: job.isolates_rows,
            ..TableSpec::default()
        }
    }

    fn rows(&self, path: &Path, request: &Request) -> Result<RawTable> {
        let beside = |file: &PathBuf| path.with_file_name("").join(file);
        let (path, raw) = match (&self.file, &self.postgres, &self.query) {
            (_, Some(connection), Some(text)) => {
                let query = Query { connection, text, certificate: self.certificate.as_ref().map(beside) };
                (path.to_owned(), query.read(path, request))
            }
            (file, ..) => {
                let known = |label: &String| {
                    Encoding::for_label(label.as_bytes()).ok_or_else(|| {
                        fault!("has the unknown `encoding` {}", quote(label))
                            .with_help("use a name such as windows-1252 or shift_jis")
                    })
                };
                let (file, encoding) = (
                    file.as_ref().map(beside).unwrap_or_default(),
                    self.encoding.as_ref().map(known).transpose()?,
                );
                let raw = read_file(&file, encoding, request);
                (file, raw)
            }
        };
        let raw = raw.map_err(|error| error.in_file(&path))?;
        Ok(RawTable { path, decimal: self.decimal, first_year: self.first_year, ..raw })
    }

    fn check_names(&self, raw: &RawTable) -> Result<()> {
        let known = keys(raw.header.iter().chain(self.columns.keys()));
        match self.dates.keys().chain(self.missing.keys()).find(|name| !known.contains(&column_key(name))) {
            Some(name) => Err(no_such_column(
                &format!("{}, which `dates` or `missing` names", quote(name)),
                &column_key(name),
                &raw.header,
            )),
            None => Ok(()),
        }
    }

    /// A placeholder comes out of an expression as some other value, and would then pass for a real one.
    fn check_missing(&self, mapped: &[(String, Expression)]) -> Result<()> {
        let named = keys(self.missing.keys());
        let worked_out = mapped.iter().find(|(name, expression)| {
            let key = column_key(name);
            named.contains(&key)
                && expression.as_column().is_none()
                && !expression.reads().into_iter().any(|it| it == key)
        });
        let Some((name, _)) = worked_out else { return Ok(()) };
        Err(fault!("has `missing` for {}, which an expression works out", quote(name))
            .with_help("name the site's own column, and the values as it has them"))
    }

    /// `dates` and `missing` may go by the site's name for a column or by the job's.
    fn declare(&self, raw: &mut RawTable) {
        for (name, format) in &self.dates {
            raw.columns
                .get_mut(&column_key(name))
                .into_iter()
                .for_each(|it| it.declared.date_format = Some(format.clone()));
        }
        for (name, values) in &self.missing {
            let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
            let values = values
                .iter()
                .map(|value| value_key(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
            raw.columns
                .get_mut(&column_key(name))
                .into_iter()
                .for_each(|it| it.declared.missing.extend(values.clone()));
        }
    }
}
