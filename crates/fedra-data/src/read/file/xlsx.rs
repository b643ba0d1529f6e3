//! Excel workbooks, read cell by cell so that a sheet's claimed size allocates nothing.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::ControlFlow;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxFormulaMetadata};

use super::collect::Collector;
use crate::cell::text::column_key;
use crate::error::{DataError, Result, fault, list, quote};
use crate::limits;
use crate::read::file::row::Row;
use crate::read::file::{EXPANDED_BYTES, HEAD_ROWS, ROW_BYTES};
use crate::read::header::Request;
use crate::read::raw::{Cells, RawTable, too_many_columns};

struct Workbook {
    xlsx: Xlsx<BufReader<File>>,
    /// Whether the program that wrote it left its formulas for a spreadsheet to work out. It then saves 0 for each.
    is_uncalculated: bool,
}

pub fn read(file: File, request: &Request) -> Result<RawTable> {
    let mut archive = check_expansion(BufReader::new(file))?;
    let mut settings = String::new();
    let _ = archive
        .by_name("xl/workbook.xml")
        .map(|part| part.take(ROW_BYTES as u64).read_to_string(&mut settings));
    let is_uncalculated =
        ["fullCalcOnLoad=\"1\"", "fullCalcOnLoad=\"true\""].iter().any(|mark| settings.contains(mark));
    let mut workbook =
        Workbook { xlsx: Xlsx::new(archive.into_inner()).map_err(not_a_workbook)?, is_uncalculated };
    let sheet = choose_sheet(&mut workbook, request)?;
    let mut collector = Collector::new(request, true);
    for_each_row(&mut workbook, &sheet, |row| collector.push(row).map(ControlFlow::Continue))?;
    collector.finish()
}

/// Inflates the archive once into nothing, because the sizes it declares may be false.
fn check_expansion(file: BufReader<File>) -> Result<zip::ZipArchive<BufReader<File>>> {
    let too_large = || DataError::new("expands to over 4 GiB").with_help("save the sheet as CSV or Parquet");
    let mut archive = zip::ZipArchive::new(file).map_err(not_a_workbook)?;
    let mut room = EXPANDED_BYTES;
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(not_a_workbook)?;
        let declared = entry.size();
        room = room.checked_sub(declared).ok_or_else(too_large)?;
        if io::copy(&mut entry.take(declared + 1), &mut io::sink()).map_err(not_a_workbook)? > declared {
            return Err(not_a_workbook("a part is larger than it claims"));
        }
    }
    Ok(archive)
}

fn choose_sheet(workbook: &mut Workbook, request: &Request) -> Result<String> {
    let sheets: Vec<_> =
        workbook.xlsx.sheets_metadata().iter().filter(|s| s.typ == SheetType::WorkSheet).cloned().collect();
    let names = || list(sheets.iter().map(|sheet| &sheet.name));
    if let Some(wanted) = &request.spec.sheet {
        let found = sheets.iter().find(|sheet| column_key(&sheet.name) == column_key(wanted));
        return found.map(|sheet| sheet.name.clone()).ok_or_else(|| {
            fault!("has no sheet {}", quote(wanted)).with_help(format!("its sheets are {}", names()))
        });
    }
    let mut merits = Vec::new();
    for sheet in sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        let (mut rows, mut matches) = (0, 0);
        for_each_row(workbook, &sheet.name, |row| {
            (rows, matches) = (rows + 1, matches.max(request.matches(row)));
            Ok(if rows < HEAD_ROWS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        merits.extend((rows > 0).then_some((matches, &sheet.name)));
    }
    let best = merits.iter().map(|(matches, _)| *matches).max().ok_or_else(|| DataError::new("is empty"))?;
    merits.retain(|(matches, _)| *matches == best);
    match merits[..] {
        [(_, name)] => Ok(name.clone()),
        _ => Err(fault!("could hold the table in any of the sheets {}", list(merits.iter().map(|m| m.1)))
            .with_help("name the one to read in `sheet`")),
    }
}

fn for_each_row(
    workbook: &mut Workbook,
    sheet: &str,
    mut visit: impl FnMut(&Row) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut reader = workbook.xlsx.worksheet_cells_reader(sheet).map_err(not_a_workbook)?;
    let mut row = Row::default();
    while let Some(cell) = reader.next_cell_with_formula_metadata().map_err(not_a_workbook)? {
        if cell.value == DataRef::Empty && cell.formula.is_none() {
            continue;
        }
        let (line, column) = (cell.pos.0.saturating_add(1), cell.pos.1 as usize);
        if line > row.line {
            if row.cells.len() > 0 && visit(&row)?.is_break() {
                return Ok(());
            }
            (row.line, row.is_summary) = (line, false);
            row.cells.clear();
        }
        if column >= limits::COLUMNS {
            return Err(too_many_columns().at_line(line));
        }
        if line < row.line || column < row.cells.len() {
            return Err(not_a_workbook("its cells are out of order").at_line(line));
        }
        (row.cells.len()..column).for_each(|_| row.cells.push_text(""));
        row.is_summary |= matches!(&cell.formula, Some(XlsxFormulaMetadata::Normal { formula }) if formula.trim_start_matches('=').starts_with("SUBTOTAL(1"));
        let is_zero = matches!(cell.value, DataRef::Int(0) | DataRef::Float(0.0))
            || matches!(&cell.value, DataRef::DateTime(it) if it.as_f64() == 0.0);
        let is_stand_in = workbook.is_uncalculated && cell.formula.is_some() && is_zero;
        push_value(&mut row.cells, if is_stand_in { &DataRef::Empty } else { &cell.value });
        if row.cells.bytes() > ROW_BYTES {
            return Err(DataError::new("a row is over 16 MiB").at_line(line));
        }
    }
    if row.cells.len() > 0 { visit(&row).map(drop) } else { Ok(()) }
}

fn push_value(cells: &mut Cells, value: &DataRef) {
    match value {
        DataRef::Int(number) => cells.push_typed(number),
        DataRef::Float(number) => cells.push_typed(number),
        DataRef::Bool(truth) => cells.push_typed(truth),
        DataRef::String(text) | DataRef::DurationIso(text) => cells.push_text(text),
        DataRef::SharedString(text) => cells.push_text(text),
        DataRef::DateTime(moment) => cells.push_typed(moment_text(moment)),
        DataRef::DateTimeIso(text) => cells.push_typed(text),
        DataRef::Error(error) => cells.push_text(&error.to_string()),
        // A formula that no spreadsheet has evaluated yet, which is not a missing value.
        DataRef::Empty => cells.push_text("#NOT-CALCULATED!"),
    }
}

/// A date, a time of day or a duration, as a CSV export would write it.
fn moment_text(moment: &ExcelDateTime) -> String {
    if moment.is_duration() || moment.as_f64() < 1.0 {
        let seconds = (moment.as_f64() * 86_400.0).round() as i64;
        return format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    match moment.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day, hour, minute, second, _) => {
            format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}")
        }
    }
}

pub fn not_a_workbook(cause: impl std::fmt::Display) -> DataError {
    fault!("is not a readable .xlsx workbook: {cause}").with_help("save it again as .xlsx or CSV UTF-8")
}
