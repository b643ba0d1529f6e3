//! Decides what a column holds and converts it. A cell that does not fit is an error, never a guess.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};

use super::raw::{Cell, RawColumn, RawTable};
use crate::cell::number::{Mark, Readings, unit_of};
use crate::cell::text::{cell_key, clean, is_spreadsheet_error, means_missing, spelling};
use crate::cell::{Kind, date};
use crate::column::{Categories, Column, Level, Values};
use crate::error::{DataError, Result, fault, quote};
use crate::limits;
use crate::spec::{Declarations, Declared, TableSpec};

/// Some rows of a file, and what holds for all its columns.
pub struct Typist<'a> {
    raw: &'a RawTable,
    /// Indices into the raw columns. Everywhere else, a row is an index into this.
    rows: Vec<u32>,
    declarations: &'a Declarations,
    declared_mark: Option<Mark>,
    proven_mark: OnceCell<Option<Mark>>,
    isolates_rows: bool,
}

impl<'a> Typist<'a> {
    pub fn new(raw: &'a RawTable, spec: &TableSpec, declarations: &'a Declarations) -> Self {
        let rows = (0..raw.lines.len() as u32).collect();
        let declared_mark = spec.decimal.and_then(Mark::from_char);
        Self {
            raw,
            rows,
            declarations,
            declared_mark,
            proven_mark: OnceCell::new(),
            isolates_rows: spec.isolates_rows,
        }
    }

    /// Drops the rows that have no value in a column.
    pub fn keep_rows_with(&mut self, key: &str) {
        let kept = self.column(key).values().map(|value| self.rows[value.row]).collect();
        self.rows = kept;
    }

    /// Keeps the rows whose index among the file's passes the test.
    pub fn keep_rows(&mut self, test: impl Fn(usize) -> bool) {
        self.rows.retain(|&row| test(row as usize));
    }

    pub fn lines(&self) -> Vec<u32> {
        self.rows.iter().map(|&row| self.raw.lines[row as usize]).collect()
    }

    /// A column that was requested, and so is there.
    pub fn column<'b>(&'b self, key: &'b str) -> Untyped<'b> {
        Untyped {
            typist: self,
            key,
            raw: &self.raw.columns[key],
            declared: self.declarations.of(key),
            mark: OnceCell::new(),
        }
    }

    /// The decimal mark that the file's columns of numbers agree on.
    fn proven_mark(&self) -> Option<Mark> {
        *self.proven_mark.get_or_init(|| {
            let columns = self.raw.columns.keys().map(|key| self.column(key));
            let numeric = columns.filter(|column| {
                column.declared.kind != Some(Kind::Category) && column.evidence().all(Readings::is_number)
            });
            let mut marks = numeric.filter_map(|column| column.own_mark());
            marks.next().filter(|first| marks.all(|mark| mark == *first))
        })
    }
}

/// A cell that is not missing.
struct Value<'a> {
    row: usize,
    text: Cow<'a, str>,
    typed: bool,
}

impl Value<'_> {
    fn readings(&self) -> Readings {
        let readings = Readings::of(&self.text);
        if self.typed { Readings { comma: readings.point, ..readings } } else { readings }
    }

    fn kind(&self) -> Kind {
        if self.readings().is_number() {
            Kind::Number
        } else if date::looks_like_date(&self.text) {
            Kind::Date
        } else {
            Kind::Category
        }
    }
}

pub struct Untyped<'a> {
    typist: &'a Typist<'a>,
    key: &'a str,
    raw: &'a RawColumn,
    declared: &'a Declared,
    mark: OnceCell<Option<Mark>>,
}

impl<'a> Untyped<'a> {
    /// Converts the column to `kind`, or else to the kind that is declared or that it holds.
    pub fn convert(&self, kind: Option<Kind>) -> Result<Column> {
        let values = match kind.or(self.declared.kind) {
            Some(kind) => self.values_of(kind)?,
            // Most columns are numbers, and then need no other pass.
            None => match self.numbers() {
                Ok(numbers) if numbers.iter().all(|number| number.is_nan()) => Values::Empty,
                Ok(numbers) => Values::Numbers(numbers),
                Err(_) => self.values_of(self.infer_kind()?)?,
            },
        };
        Ok(Column { key: self.key.to_owned(), name: self.raw.name.clone(), values })
    }

    fn values_of(&self, kind: Kind) -> Result<Values> {
        Ok(match kind {
            Kind::Empty => Values::Empty,
            Kind::Number => Values::Numbers(self.numbers()?),
            Kind::Date => Values::Dates(self.dates()?.0),
            Kind::Category => Values::Categories(self.categories()?),
        })
    }

    fn cells(&self) -> impl Iterator<Item = Cell<'a>> {
        self.typist.rows.iter().map(|&row| self.raw.cells.get(row as usize))
    }

    /// A cell, unless it is one of the usual words for "missing".
    fn written(&self, row: usize, cell: Cell<'a>) -> Option<Value<'a>> {
        let text = clean(cell.text);
        // A declared level such as NA, for Namibia or "not applicable", is a value.
        let is_level =
            || self.declared.levels.as_ref().is_some_and(|levels| levels.contains(&text.to_lowercase()));
        (!means_missing(&text) || is_level()).then_some(Value { row, text, typed: cell.typed })
    }

    fn value(&self, row: usize, cell: Cell<'a>) -> Option<Value<'a>> {
        let missing = &self.declared.missing;
        self.written(row, cell).filter(|value| missing.is_empty() || !missing.contains(&self.key_of(value)))
    }

    fn key_of(&self, value: &Value) -> String {
        cell_key(
            &value.text,
            if value.readings().is_ambiguous() {
                self.isolated_mark(value).or_else(|| self.mark())
            } else {
                None
            },
        )
    }

    /// The cells that can show which decimal mark is in use, found without knowing it.
    fn evidence(&self) -> impl Iterator<Item = Readings> {
        let written = self.cells().enumerate().filter_map(|(row, cell)| self.written(row, cell));
        let missing = &self.declared.missing;
        written
            .filter(|value| missing.is_empty() || !missing.contains(&cell_key(&value.text, None)))
            .map(|value| value.readings())
    }

    fn values(&self) -> impl Iterator<Item = Value<'a>> {
        self.cells().enumerate().filter_map(|(row, cell)| self.value(row, cell))
    }

    fn infer_kind(&self) -> Result<Kind> {
        let mut counts = [Kind::Category, Kind::Date, Kind::Number].map(|kind| (kind, 0));
        for kind in self.values().map(|value| value.kind()) {
            counts.iter_mut().filter(|(counted, _)| *counted == kind).for_each(|(_, count)| *count += 1);
        }
        let kind =
            counts.into_iter().max_by_key(|(_, count)| *count).map_or(Kind::Category, |(kind, _)| kind);
        if kind != Kind::Category {
            return Ok(kind);
        }
        if let Some(odd) = self.values().find(|value| value.kind() != kind) {
            let what = if odd.kind() == Kind::Date { "a date" } else { "a number" };
            return Err(self.fault(&odd, &format!("is {what}, but most of the column is text")).with_help(
                "correct it, or list the column in `categorical` if it holds codes, or in `ignore`",
            ));
        }
        if let Some(first) = self.values().next()
            && let Some(unit) = unit_of(&first.text)
            && self.values().all(|value| unit_of(&value.text) == Some(unit))
        {
            return Err(self.fault(&first, "is an amount with a unit").with_help(format!(
                "write the column's numbers without {}, or list it in `categorical` if they are categories",
                quote(unit),
            )));
        }
        Ok(kind)
    }

    fn own_mark(&self) -> Option<Mark> {
        self.evidence().find_map(Readings::proves)
    }

    /// The mark under which to read `1,234` and `1.234`. What a file proves outranks the job, which
    /// goes to sites with other habits too.
    fn mark(&self) -> Option<Mark> {
        *self.mark.get_or_init(|| {
            self.own_mark().or_else(|| self.typist.proven_mark()).or(self.typist.declared_mark)
        })
    }

    /// Where rows are isolated, the mark under which a cell is read whatever the others prove.
    fn isolated_mark(&self, value: &Value) -> Option<Mark> {
        let Typist { isolates_rows, declared_mark, raw, .. } = self.typist;
        let own = if value.text.contains(',') && !raw.is_comma_separated { Mark::Comma } else { Mark::Point };
        isolates_rows.then(|| declared_mark.unwrap_or(own))
    }

    /// A warning if `decimal` decides how some cells are read, against what another one proves.
    pub fn doubt_of_mark(&self) -> Option<String> {
        let declared = self.typist.declared_mark.filter(|_| self.typist.isolates_rows)?;
        let odd =
            self.values().find(|value| value.readings().proves().is_some_and(|mark| mark != declared))?;
        let open = self.values().find(|value| value.readings().is_ambiguous())?;
        Some(format!(
            "column {}: {} on line {} has another mark than the job's `decimal`, by which {} is read as {}",
            quote(&self.raw.name),
            quote(&odd.text),
            self.line(&odd),
            quote(&open.text),
            open.readings().preferring(declared)?
        ))
    }

    fn numbers(&self) -> Result<Vec<f32>> {
        let mut numbers = vec![f32::NAN; self.typist.rows.len()];
        let mut first_proof: Option<(Mark, Value)> = None;
        for value in self.values() {
            let readings = value.readings();
            let mark = if readings.is_ambiguous() { self.settle(&value)? } else { Mark::Point };
            let number = readings.preferring(mark).ok_or_else(|| self.not_a_number(&value))?;
            if number.abs() > limits::MAGNITUDE {
                return Err(self.fault(&value, "is too large; the limit is 1e15").with_help(
                    "list it in `missing` if it stands for no value, or the column in `ignore` if it identifies rows",
                ));
            }
            // Adding zero turns -0 into 0.
            numbers[value.row] = number as f32 + 0.0;
            match (readings.proves(), &first_proof) {
                (Some(proven), None) => first_proof = Some((proven, value)),
                (Some(proven), Some((first, proof))) if proven != *first && !self.typist.isolates_rows => {
                    let clash = format!(
                        "has another decimal mark than {} on line {}",
                        quote(&proof.text),
                        self.line(proof)
                    );
                    return Err(self
                        .fault(&value, &clash)
                        .with_help("write the whole column with one decimal mark"));
                }
                _ => {}
            }
        }
        Ok(numbers)
    }

    fn settle(&self, value: &Value) -> Result<Mark> {
        // Where commas separate cells, points are not used to group digits.
        let usual = (self.typist.raw.is_comma_separated && value.text.contains('.')).then_some(Mark::Point);
        let mark = match self.isolated_mark(value) {
            Some(mark) if self.typist.declared_mark.is_some() => Some(mark),
            // The other cells can only stop the reading, and never change it.
            Some(mark) => self.mark().or(usual).filter(|proven| *proven == mark),
            None => self.mark().or(usual),
        };
        mark.ok_or_else(|| {
            let [point, comma] =
                [Mark::Point, Mark::Comma].map(|mark| value.readings().preferring(mark).unwrap_or(0.0));
            self.fault(value, &format!("could be {point} or {comma}"))
                .with_help("set `decimal` to the mark that comes before a fraction: \".\" or \",\"")
        })
    }

    fn not_a_number(&self, value: &Value) -> DataError {
        if is_spreadsheet_error(&value.text) {
            return self.spreadsheet_error(value);
        }
        let help = match self.typist.rows[value.row] {
            0 if self.typist.raw.is_headerless => {
                "if this row is a header, delete it or make `columns` match it"
            }
            0 => {
                "correct it or list it in `missing`; if the row holds units or more of the header, delete it"
            }
            _ => {
                "correct it, list it in `missing` if it stands for no value, or list a column of codes in `categorical`"
            }
        };
        self.fault(value, "is not a number").with_help(help)
    }

    /// The column's dates, and the format that its text is written in.
    pub fn dates(&self) -> Result<(Vec<f32>, &'a str)> {
        if let Some(format) = &self.declared.date_format {
            // One job serves all sites, and ISO dates cannot be misread.
            return match self.dates_in(format) {
                Ok(days) => Ok((days, format)),
                Err(misfit) => self.dates_in(date::ISO).map(|days| (days, date::ISO)).map_err(|_| {
                    self.fault(&misfit, &format!("is not a date in the format {}", quote(format))).with_help(
                        "correct it, write the column as YYYY-MM-DD, or change the format in `dates`",
                    )
                }),
            };
        }
        let mut fitting: Option<(Vec<f32>, &str)> = None;
        let mut furthest: Option<Value> = None;
        for format in date::COMMON_FORMATS {
            match (self.dates_in(format), &fitting) {
                (Ok(days), None) if format == date::ISO => return Ok((days, format)),
                (Ok(days), None) => fitting = Some((days, format)),
                (Ok(days), Some((other_days, other))) => {
                    if let Some(value) = self.values().find(|value| days[value.row] != other_days[value.row])
                    {
                        return Err(self.fault(&value, "could have the day or the month first").with_help(format!(
                            "write the column as YYYY-MM-DD, or give its format in `dates`: \"{other}\" or \"{format}\""
                        )));
                    }
                }
                (Err(misfit), _) => furthest = furthest.filter(|far| far.row >= misfit.row).or(Some(misfit)),
            }
        }
        fitting.ok_or_else(|| {
            let error = furthest.map(|misfit| self.fault(&misfit, "is not a date in a known format that fits the column"));
            error.unwrap_or_else(|| DataError::new("holds no dates")).with_help(
                "correct it, or give the format in `dates`, such as \"%d/%m/%y\"; a column of codes belongs in `categorical`",
            )
        })
    }

    fn dates_in(&self, format: &str) -> Result<Vec<f32>, Value<'a>> {
        let mut days = vec![f32::NAN; self.typist.rows.len()];
        for value in self.values() {
            let stored = if value.typed { date::parse(date::ISO, &value.text) } else { None };
            let own_iso = || self.typist.isolates_rows.then(|| date::parse(date::ISO, &value.text))?;
            match stored.or_else(|| date::parse(format, &value.text)).or_else(own_iso) {
                Some(day) => days[value.row] = day as f32,
                None => return Err(value),
            }
        }
        Ok(days)
    }

    /// Fails if a column that is declared a category holds nothing but dates.
    pub fn refuse_dates(&self) -> Result<()> {
        let is_all_in = |format| self.values().all(|value| date::parse(format, &value.text).is_some());
        match self.values().next() {
            Some(first) if first.kind() == Kind::Date && date::COMMON_FORMATS.into_iter().any(is_all_in) => {
                Err(self
                    .fault(&first, "is a date, and dates are never categories")
                    .with_help("take the column out of `categorical` and `levels`"))
            }
            _ => Ok(()),
        }
    }

    pub fn categories(&self) -> Result<Categories> {
        // Each distinct cell, with its first row and its count, is normalised only once.
        let mut forms: Vec<(Cell, u32, u32)> = Vec::new();
        let mut form_of = HashMap::new();
        let mut codes = Vec::with_capacity(self.typist.rows.len());
        for (cell, row) in self.cells().zip(0..) {
            let form = *form_of.entry(cell).or_insert_with(|| {
                forms.push((cell, row, 0));
                forms.len() - 1
            });
            forms[form].2 += 1;
            codes.push(form as u32);
        }
        drop(form_of);

        let mut merged = BTreeMap::<String, Vec<usize>>::new();
        for (form, &(cell, row, _)) in forms.iter().enumerate() {
            let Some(value) = self.value(row as usize, cell) else { continue };
            if is_spreadsheet_error(&value.text) {
                return Err(self.spreadsheet_error(&value));
            }
            merged.entry(self.key_of(&value)).or_default().push(form);
        }
        let mut code_of = vec![Categories::MISSING; forms.len()];
        let mut levels = Vec::with_capacity(merged.len());
        for (key, members) in merged {
            members.iter().for_each(|&form| code_of[form] = levels.len() as u32);
            let commonest =
                members.iter().max_by_key(|&&form| forms[form].2).map_or("", |&form| forms[form].0.text);
            let written = clean(commonest);
            levels.push(Level {
                spelling: Some(spelling(&written, &key)).filter(|shown| *shown != key).map(Box::from),
                rows: members.iter().map(|&form| forms[form].2).sum(),
                first_row: forms[members[0]].1,
                key: key.into(),
            });
        }
        codes.iter_mut().for_each(|code| *code = code_of[*code as usize]);
        Ok(Categories { levels, codes })
    }

    fn spreadsheet_error(&self, value: &Value) -> DataError {
        self.fault(value, "is a spreadsheet's error, not a value")
            .with_help("repair or recalculate the sheet and save it again, or list the error in `missing`")
    }

    fn line(&self, value: &Value) -> u32 {
        self.typist.raw.lines[self.typist.rows[value.row] as usize]
    }

    fn fault(&self, value: &Value, what: &str) -> DataError {
        fault!("{} {what}", quote(&value.text)).at_line(self.line(value)).in_column(&self.raw.name)
    }
}
