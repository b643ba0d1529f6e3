//! CSV and its relatives.

use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::mpsc;

use encoding_rs::Encoding;

use super::collect::Collector;
use super::progress::Progress;
use super::source::refuse_other_formats;
use super::text::{Guess, decoded};
use crate::error::{DataError, Result, fault, quote};
use crate::limits;
use crate::read::file::row::Row;
use crate::read::file::{HEAD_ROWS, PROSE_BYTES, ROW_BYTES};
use crate::read::header::Request;
use crate::read::raw::RawTable;

/// On a tie the later one wins: commas also occur inside numbers and text, and tabs do not.
const SEPARATORS: [u8; 4] = *b",|;\t";
const SAMPLE_BYTES: u64 = 1 << 20;

/// The rows, or the bytes of them, that go from the parser's thread to the collector's at a time.
const BATCH_ROWS: usize = 2048;
const BATCH_BYTES: usize = 1 << 20;

pub fn read(
    path: &Path,
    mut bytes: impl Read,
    encoding: Option<&'static Encoding>,
    request: &Request,
) -> Result<RawTable> {
    let (mut start, guess) = (Vec::new(), Guess::default());
    bytes.by_ref().take(32).read_to_end(&mut start).map_err(DataError::unreadable)?;
    if encoding.is_none() && Encoding::for_bom(&start).is_none() {
        refuse_other_formats(&start)?;
    }
    let mut text = decoded(start.as_slice().chain(bytes), encoding, &guess);
    let mut sample = Vec::new();
    let sample_bytes = if request.is_prose { PROSE_BYTES } else { SAMPLE_BYTES };
    text.by_ref().take(sample_bytes).read_to_end(&mut sample).map_err(DataError::unreadable)?;
    let separator = choose_separator(&sample, request);
    let quoting =
        !request.is_prose || separator != b'\t' || (!request.spec.isolates_rows && quotes_its_cells(&sample));

    let mut rows = Rows::new(Cursor::new(sample).chain(text), separator, quoting);
    rows.has_free_commas = request.is_prose && separator == b',';
    let mut table = RawTable {
        is_comma_separated: separator == b',',
        ..collect(&mut rows, Progress::new(path), request)?
    };
    guess.get().map_or(Ok(()), |encoding| note_guess(&mut table, encoding, request.spec.isolates_rows))?;
    Ok(table)
}

/// Parses on this thread, and collects on another. Batches go back and forth, so that no row is allocated twice.
fn collect(rows: &mut Rows<impl Read>, mut progress: Progress, request: &Request) -> Result<RawTable> {
    let ((parsed, batches), (spent, spares)) = (mpsc::sync_channel::<(Vec<Row>, usize)>(2), mpsc::channel());
    std::thread::scope(|scope| {
        let collecting = scope.spawn(move || {
            let mut collector = Collector::new(request, false);
            for (batch, filled) in batches {
                batch[..filled].iter().try_for_each(|row| collector.push(row))?;
                let _ = spent.send(batch);
            }
            Ok(collector)
        });
        let (mut total, mut has_more) = (0, Ok(true));
        while has_more == Ok(true) {
            let (mut batch, mut filled, mut bytes) =
                (spares.try_recv().unwrap_or_else(|_| vec![Row::default(); BATCH_ROWS]), 0, 0);
            while filled < BATCH_ROWS && bytes < BATCH_BYTES && has_more == Ok(true) {
                has_more = rows.next(&mut batch[filled]);
                (bytes, filled) =
                    (bytes + batch[filled].cells.bytes(), filled + usize::from(has_more == Ok(true)));
            }
            if parsed.send((batch, filled)).is_err() {
                break;
            }
            total += filled;
            progress.note(total);
        }
        drop(parsed);
        // The collector's error is about an earlier row than the parser's.
        let collector: Result<Collector> =
            collecting.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause));
        collector.and_then(|collector| has_more.and_then(|_| collector.finish()))
    })
}

/// A guess at the encoding matters only if a cell that is used depends on it.
fn note_guess(table: &mut RawTable, encoding: &'static Encoding, isolates_rows: bool) -> Result<()> {
    let cells = table.columns.values().flat_map(|column| column.forms.iter());
    let Some(example) = cells.map(|cell| cell.text).find(|text| !text.is_ascii()) else { return Ok(()) };
    let doubt = format!("is not UTF-8 text, and seems to be {}, as in {}", encoding.name(), quote(example));
    if isolates_rows {
        return Err(fault!("{doubt}").with_help(
            "under privacy nothing is guessed: save it as UTF-8, or state `encoding` in a table file",
        ));
    }
    table.warnings.push(format!("it {doubt}; if that is wrong, state `encoding` in a table file"));
    Ok(())
}

/// Whether tab-separated text has quotes, and all of them where a CSV writer would put them. Much is
/// written with no quoting at all, and its quotes are then part of the text.
fn quotes_its_cells(sample: &[u8]) -> bool {
    let is_edge = |byte: Option<&u8>| byte.is_none_or(|byte| b"\t\r\n".contains(byte));
    let mut pieces = sample.split(|&byte| byte == b'"');
    let mut before = pieces.next().unwrap_or_default();
    while let Some(inside) = pieces.next() {
        // The last quote may stay open only because the sample ends.
        let Some(after) = pieces.next() else { return sample.len() as u64 == PROSE_BYTES };
        let spans_rows = inside.contains(&b'\t') && inside.contains(&b'\n');
        if spans_rows || !is_edge(before.last()) || !is_edge(after.first()) {
            return false;
        }
        before = after;
    }
    before.len() < sample.len()
}

/// The separator that yields the columns the job names, or else the most columns.
fn choose_separator(sample: &[u8], request: &Request) -> u8 {
    let merit = |&separator: &u8| {
        let mut reader = csv_reader(sample, separator, true);
        let (mut matches, mut widths, mut row) = (0, Vec::new(), Row::default());
        for record in reader.byte_records().map_while(Result::ok).take(2 * HEAD_ROWS) {
            row.cells.clear();
            record
                .iter()
                .take(limits::COLUMNS)
                .for_each(|field| row.cells.push_text(&String::from_utf8_lossy(field)));
            if request.spec.columns.is_none() || request.is_header(&row) {
                matches = matches.max(request.matches(&row));
            }
            widths.push(record.len());
        }
        let listed = request.spec.columns.as_ref().map_or(0, Vec::len);
        let fitting =
            widths.iter().filter(|&&width| width > 1 && width.abs_diff(listed) <= 1 && listed > 0).count();
        // Free text is full of commas, so only its header's width says anything.
        widths.truncate(if request.is_prose { 1 } else { usize::MAX });
        widths.sort_unstable();
        let typical = widths.get(widths.len() / 2).copied().unwrap_or(0);
        // A single column has no separator to find, and any but the comma leaves `1,5` whole.
        (matches, fitting, if fitting > 0 { 0 } else { typical })
    };
    SEPARATORS.into_iter().max_by_key(merit).unwrap_or(b',')
}

fn csv_reader<R: Read>(text: R, separator: u8, quoting: bool) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .quoting(quoting)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(64 << 10)
        .from_reader(text)
}

struct Rows<R> {
    reader: csv::Reader<Lines<R>>,
    separator: char,
    /// Whether a cell may well have a row's worth of separators on each of its lines.
    has_free_commas: bool,
    record: csv::ByteRecord,
}

impl<R: Read> Rows<R> {
    fn new(text: R, separator: u8, quoting: bool) -> Self {
        let lines = Lines { text, previous: b'\n', since_row: 0, is_exhausted: false };
        Self {
            reader: csv_reader(lines, separator, quoting),
            separator: char::from(separator),
            has_free_commas: false,
            record: csv::ByteRecord::new(),
        }
    }

    /// Fills `row` with the next one, if there is one.
    fn next(&mut self, row: &mut Row) -> Result<bool> {
        let line_number = |line: u64| u32::try_from(line).unwrap_or(u32::MAX);
        let start = line_number(self.reader.position().line());
        self.reader.get_mut().since_row = 0;
        if !self
            .reader
            .read_byte_record(&mut self.record)
            .map_err(|error| DataError::unreadable(error).at_line(start))?
        {
            return Ok(false);
        }
        // Counted back from the row's end, because its start includes the blank lines before it.
        let breaks = self.record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
        let runs_to_the_end = self.reader.get_ref().is_exhausted;
        let line =
            line_number(self.reader.position().line().saturating_sub(breaks + u64::from(!runs_to_the_end)));
        if runs_to_the_end {
            return Err(unclosed_quote(line));
        }
        let not_text = || {
            DataError::new("is not UTF-8 text, unlike the lines above")
                .at_line(line)
                .with_help("save the whole file as \"CSV UTF-8\" or as .xlsx")
        };
        let ends = (0..self.record.len().min(limits::COLUMNS + 1))
            .filter_map(|field| Some(self.record.range(field)?.end));
        row.line = line;
        str::from_utf8(self.record.as_slice())
            .ok()
            .and_then(|text| row.cells.set(text, ends))
            .ok_or_else(not_text)?;
        if breaks > 0 && !self.has_free_commas && row.cells.iter().any(|cell| self.swallows_a_row(cell.text))
        {
            return Err(unclosed_quote(line));
        }
        Ok(true)
    }

    /// Two stray quotes, rows apart, make one valid cell out of everything between them.
    fn swallows_a_row(&self, cell: &str) -> bool {
        let separators = self.record.len() - 1;
        let breaks = cell.matches('\n').count();
        breaks > 0 && separators > 0 && cell.matches(self.separator).count() == breaks * separators
    }
}

fn unclosed_quote(line: u32) -> DataError {
    DataError::new("opens a quote that is not closed, so the rows after it would be lost")
        .at_line(line)
        .with_help("remove the stray \" or close it; a \" inside a quoted value is written \"\"")
}

/// Ends every line, the last included, with one `\n`, so that lines can be counted and only an
/// open quote reads past the end. It also bounds what one row can make the parser buffer.
struct Lines<R> {
    text: R,
    previous: u8,
    since_row: usize,
    is_exhausted: bool,
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.since_row > ROW_BYTES {
            return Err(io::Error::other("a row is over 16 MiB; is a quote left open?"));
        }
        let mut kept = 0;
        while kept == 0 && !buffer.is_empty() {
            let read = self.text.read(buffer)?;
            if read == 0 {
                self.is_exhausted = matches!(self.previous, b'\n' | b'\r');
                (buffer[0], self.previous) = (b'\n', b'\n');
                return Ok(usize::from(!self.is_exhausted));
            }
            if self.previous != b'\r' && !buffer[..read].contains(&b'\r') {
                (self.previous, kept) = (buffer[read - 1], read);
                break;
            }
            for index in 0..read {
                let byte = buffer[index];
                if (self.previous, byte) != (b'\r', b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.previous = byte;
            }
        }
        self.since_row += kept;
        Ok(kept)
    }
}
