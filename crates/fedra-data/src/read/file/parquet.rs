//! Parquet files, of which only the wanted columns are decoded.

use std::fs::File;

use parquet::basic::{LogicalType, Repetition, TimeUnit};
use parquet::data_type::Decimal;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;

use crate::cell::date::from_unix_seconds;
use crate::cell::text::{clean, column_key};
use crate::error::{DataError, Result, fault};
use crate::limits;
use crate::read::header::Request;
use crate::read::raw::{Cells, RawColumn, RawTable, append, check_size, too_many_columns};

pub fn read(file: File, request: &Request) -> Result<RawTable> {
    let reader = SerializedFileReader::new(file).map_err(damaged)?;
    let schema = reader.metadata().file_metadata().schema();
    let fields = schema.get_fields();
    if fields.len() > limits::COLUMNS {
        return Err(too_many_columns());
    }
    let names = column_names(fields.iter().map(|field| clean(field.name()).into_owned()).collect(), request);
    let header = names.iter().map(|name| column_key(name)).collect();
    let mut table = RawTable { header, columns: request.select(&names)?, ..RawTable::default() };

    let mut columns: Vec<&mut RawColumn> = table.columns.values_mut().collect();
    columns.sort_by_key(|column| column.position);
    let wanted: Vec<_> = columns.iter().map(|column| fields[column.position].clone()).collect();
    let is_nested =
        |field: &Type| field.is_group() || field.get_basic_info().repetition() == Repetition::REPEATED;
    if let Some(nested) = wanted.iter().find(|field| is_nested(field)) {
        return Err(DataError::new("holds lists or records")
            .in_column(nested.name())
            .with_help("add it to `ignore`"));
    }
    let groups = reader.metadata().row_groups().iter();
    let rows = groups.map(|group| group.num_rows().unsigned_abs()).fold(0, u64::saturating_add);
    check_size(rows, rows.saturating_mul(wanted.len() as u64))?;

    let projection =
        Type::group_type_builder(schema.name()).with_fields(wanted.clone()).build().map_err(damaged)?;
    let mut scratch = Cells::default();
    for (line, row) in (1..).zip(reader.get_row_iter(Some(projection)).map_err(damaged)?) {
        let row = row.map_err(|error| damaged(error).at_line(line))?;
        for (((_, value), column), field) in row.get_column_iter().zip(&mut columns).zip(&wanted) {
            scratch.clear();
            push_value(&mut scratch, value, field).ok_or_else(|| {
                DataError::new("holds a value that is no number, date or text")
                    .at_line(line)
                    .in_column(&column.name)
                    .with_help("add the column to `ignore`")
            })?;
            append(column, scratch.get(0), line)?;
        }
        table.lines.push(line);
    }
    Ok(table)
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

fn push_value(cells: &mut Cells, value: &Field, field: &Type) -> Option<()> {
    let moment = |ticks: i64, per_second: i64| from_unix_seconds(ticks.div_euclid(per_second));
    let clock = |seconds: i64| format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let in_nanoseconds = matches!(
        field.get_basic_info().logical_type_ref(),
        Some(LogicalType::Timestamp(timestamp)) if timestamp.unit == TimeUnit::NANOS
    );
    match value {
        Field::Null => cells.push_text(""),
        Field::Str(text) => push_bounded(cells, text),
        Field::Bytes(bytes) => push_bounded(cells, bytes.as_utf8().ok()?),
        Field::Bool(truth) => cells.push_typed(truth),
        Field::Long(ticks) if in_nanoseconds => cells.push_typed(moment(*ticks, 1_000_000_000)?),
        Field::Byte(_) | Field::Short(_) | Field::Int(_) | Field::Long(_) => cells.push_typed(value),
        Field::UByte(_) | Field::UShort(_) | Field::UInt(_) | Field::ULong(_) => cells.push_typed(value),
        // Printed in their own precision, so that the code 2.3 does not become 2.299999952.
        Field::Float16(number) => cells.push_typed(number),
        Field::Float(number) => cells.push_typed(number),
        Field::Double(number) => cells.push_typed(number),
        Field::Decimal(number) => cells.push_typed(decimal_text(number)?),
        Field::Date(days) => cells.push_typed(from_unix_seconds(i64::from(*days) * 86_400)?),
        Field::TimestampMillis(ticks) => cells.push_typed(moment(*ticks, 1_000)?),
        Field::TimestampMicros(ticks) => cells.push_typed(moment(*ticks, 1_000_000)?),
        Field::TimeMillis(ticks) => cells.push_typed(clock(i64::from(*ticks) / 1_000)),
        Field::TimeMicros(ticks) => cells.push_typed(clock(ticks / 1_000_000)),
        Field::Group(_) | Field::ListInternal(_) | Field::MapInternal(_) => return None,
    }
    Some(())
}

/// Copies no more of an oversized value than it takes to have it refused.
fn push_bounded(cells: &mut Cells, text: &str) {
    cells.push_text(&text[..text.ceil_char_boundary(limits::CELL_BYTES + 1)]);
}

fn decimal_text(number: &Decimal) -> Option<String> {
    let bytes = number.data();
    let sign = -i128::from(*bytes.first().filter(|_| bytes.len() <= 16)? >> 7);
    let unscaled = bytes.iter().fold(sign, |high, &byte| high << 8 | i128::from(byte));
    Some(match number.scale() {
        0 => unscaled.to_string(),
        scale => format!("{unscaled}e{}", -i64::from(scale)).parse::<f64>().ok()?.to_string(),
    })
}

fn damaged(cause: parquet::errors::ParquetError) -> DataError {
    let cause: String = cause.to_string().chars().take(200).collect();
    fault!("is not a readable Parquet file: {cause}")
        .with_help("export it again, compressed with snappy, zstd, gzip or lz4")
}
