//! Decides what a column holds and converts it. A cell that does not fit is an error, never a guess.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::raw::{Cell, RawColumn, RawTable};
use crate::cell::number::{Mark, Readings};
use crate::cell::text::{cell_key, clean, is_spreadsheet_error, means_missing, spelling};
use crate::cell::unit::unit_of_column;
use crate::cell::{Kind, date, truth};
use crate::column::{Categories, Column, Level, Values, picked};
use crate::error::{DataError, Misfit, Result, fault, quote};
use crate::limits;
use crate::spec::{Declarations, Declared, TableSpec};

/// Some rows of a file, and what holds for all its columns.
pub struct Typist<'a> {
    raw: &'a RawTable,
    /// Indices into the raw columns. Everywhere else, a row is an index into this.
    rows: Vec<u32>,
    declarations: &'a Declarations,
    declared_mark: Option<Mark>,
    first_year: Option<i16>,
    proven_mark: OnceLock<Option<Mark>>,
    isolates_rows: bool,
}

impl<'a> Typist<'a> {
    pub fn new(raw: &'a RawTable, spec: &TableSpec, declarations: &'a Declarations) -> Self {
        let rows = (0..raw.lines.len() as u32).collect();
        let declared_mark = raw.decimal.or(spec.decimal).and_then(Mark::from_char);
        Self {
            raw,
            rows,
            declarations,
            declared_mark,
            first_year: raw.first_year.or(spec.first_year),
            proven_mark: OnceLock::new(),
            isolates_rows: spec.isolates_rows,
        }
    }

    /// Drops the rows that have no value in a column.
    pub fn keep_rows_with(&mut self, key: &str) {
        let filled = self.column(key).filled();
        let kept =
            self.rows.iter().zip(filled).filter_map(|(&row, is_filled)| is_filled.then_some(row)).collect();
        self.rows = kept;
    }

    /// Keeps the rows whose index among the file's passes the test.
    pub fn keep_rows(&mut self, test: impl Fn(usize) -> bool) {
        self.rows.retain(|&row| test(row as usize));
    }

    pub fn lines(&self) -> Vec<u32> {
        picked(&self.raw.lines, &self.rows)
    }

    /// Where its rows are among the file's.
    pub fn rows(&self) -> &[u32] {
        &self.rows
    }

    /// A column that was requested, and so is there.
    pub fn column<'b>(&'b self, key: &'b str) -> Untyped<'b> {
        let (raw, mut declared) = (&self.raw.columns[key], Cow::Borrowed(self.declarations.of(key)));
        if let Some(format) = &raw.declared.date_format {
            (declared.to_mut().kind, declared.to_mut().date_format) =
                (Some(Kind::Date), Some(format.clone()));
        }
        raw.declared.missing.iter().for_each(|value| _ = declared.to_mut().missing.insert(value.clone()));
        Untyped { typist: self, key, raw, declared, forms: OnceCell::new(), mark: OnceCell::new() }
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

/// A distinct cell, with the first row that has it and the number that do.
#[derive(Clone, Copy)]
struct Form {
    code: u32,
    row: u32,
    rows: u32,
}

/// A distinct cell that is not missing.
struct Value<'a> {
    form: Form,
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
    declared: Cow<'a, Declared>,
    /// The column as text, and the forms that the typist's rows have, in the order of those rows.
    forms: OnceCell<(Cow<'a, RawColumn>, Vec<Form>)>,
    mark: OnceCell<Option<Mark>>,
}

impl<'a> Untyped<'a> {
    /// Converts the column to `kind`, or else to the kind that is declared or that it holds.
    pub fn convert(&self, kind: Option<Kind>) -> Result<Column> {
        let values = self.values_as(kind.or(self.declared.kind));
        let values = values.map_err(|error| error.with_misfit(Misfit::OtherKind(self.key.to_owned())))?;
        Ok(Column { key: self.key.to_owned(), name: self.raw.name.clone(), values })
    }

    fn values_as(&self, kind: Option<Kind>) -> Result<Values> {
        let has_range = self.declared.range.is_some();
        let is_given =
            |kind| self.raw.computed == Some(kind) || self.raw.stored.as_ref().is_some_and(|it| it.0 == kind);
        // This fails whatever the rows hold, since an expression can choose the rows that have a value.
        if let Some((own, kind @ (Kind::Number | Kind::Date))) = self.raw.computed.zip(kind)
            && ![kind, Kind::Empty].contains(&own)
            && !(own == Kind::Date && has_range)
        {
            return Err(fault!("its expression gives {}, not {}", own.plural(), kind.plural())
                .in_column(&self.raw.name));
        }
        let unless_empty = |values: Values| if values.first_row().is_some() { values } else { Values::Empty };
        Ok(match kind {
            Some(Kind::Empty) => Values::Empty,
            // A range alone does not say that its column holds dates.
            Some(Kind::Number) if has_range && is_given(Kind::Date) => Values::Numbers(self.dates()?.0),
            Some(Kind::Number) => Values::Numbers(self.numbers().or_else(|error| {
                has_range.then(|| self.dates().ok()).flatten().map(|(days, _)| days).ok_or(error)
            })?),
            Some(Kind::Date) => Values::Dates(self.dates()?.0),
            Some(Kind::Category) => Values::Categories(self.categories()?),
            None if let Some(kind) = [Kind::Date, Kind::Category].into_iter().find(|&it| is_given(it)) => {
                unless_empty(self.values_as(Some(kind))?)
            }
            // Most columns are numbers, and then need no other pass.
            None => match self.numbers() {
                Ok(numbers) => unless_empty(Values::Numbers(numbers)),
                Err(_) => self.values_as(Some(self.infer_kind()?))?,
            },
        })
    }

    /// Whether each row has a value.
    pub fn filled(&self) -> Vec<bool> {
        if let Some(numbers) = self.stored(Kind::Number).or_else(|| self.stored(Kind::Date)) {
            return numbers.iter().map(|number| !number.is_nan()).collect();
        }
        let mut filled = self.for_each_form(false);
        self.values().for_each(|value| filled[value.form.code as usize] = true);
        self.by_row(&filled)
    }

    /// The rows' values, if the file stores them as this kind and they need no reading.
    fn stored(&self, kind: Kind) -> Option<Arc<Vec<f64>>> {
        let (_, all) = self.raw.stored.as_ref().filter(|(own, _)| *own == kind)?;
        let (rows, missing) = (&self.typist.rows, &self.declared.missing);
        let mut numbers = if rows.len() == all.len() { all.clone() } else { picked(all, rows).into() };
        if !missing.is_empty() {
            let read = |key: &String| {
                if kind == Kind::Date {
                    date::parse(date::ISO, &key.to_uppercase())
                } else {
                    key.parse().ok()
                }
            };
            let missing: Vec<f64> = missing.iter().filter_map(read).collect();
            Arc::make_mut(&mut numbers)
                .iter_mut()
                .filter(|it| missing.contains(it))
                .for_each(|it| *it = f64::NAN);
        }
        (!numbers.iter().fold(false, |any, number| any | (number.abs() > limits::MAGNITUDE)))
            .then_some(numbers)
    }

    fn forms(&self) -> &(Cow<'a, RawColumn>, Vec<Form>) {
        self.forms.get_or_init(|| {
            let text = self.raw.as_text();
            let (mut rows, mut forms) = (vec![0; text.forms.len()], Vec::new());
            for (&in_file, row) in self.typist.rows.iter().zip(0..) {
                let code = text.codes[in_file as usize];
                forms.extend((rows[code as usize] == 0).then_some(Form { code, row, rows: 0 }));
                rows[code as usize] += 1;
            }
            forms.iter_mut().for_each(|form| form.rows = rows[form.code as usize]);
            (text, forms)
        })
    }

    fn for_each_form<T: Clone>(&self, blank: T) -> Vec<T> {
        vec![blank; self.forms().0.forms.len()]
    }

    /// Gives each row what its form has.
    fn by_row<T: Copy>(&self, by_form: &[T]) -> Vec<T> {
        let codes = &self.forms().0.codes;
        self.typist.rows.iter().map(|&row| by_form[codes[row as usize] as usize]).collect()
    }

    /// The distinct cells, but for the usual words for "missing".
    fn written(&self) -> impl Iterator<Item = Value<'_>> {
        let (column, forms) = self.forms();
        forms.iter().filter_map(|&form| {
            let Cell { text, typed } = column.forms.get(form.code as usize);
            let text = clean(text);
            // A declared level such as NA, for Namibia or "not applicable", is a value.
            let is_level =
                || self.declared.levels.as_ref().is_some_and(|levels| levels.contains(&text.to_lowercase()));
            (!means_missing(&text) || is_level()).then_some(Value { form, text, typed })
        })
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
        // A stored number has no mark of its own.
        let written = self.raw.stored.is_none().then(|| self.written()).into_iter().flatten();
        let missing = &self.declared.missing;
        written
            .filter(|value| missing.is_empty() || !missing.contains(&cell_key(&value.text, None)))
            .map(|value| value.readings())
    }

    fn values(&self) -> impl Iterator<Item = Value<'_>> {
        let missing = &self.declared.missing;
        self.written().filter(|value| missing.is_empty() || !missing.contains(&self.key_of(value)))
    }

    fn infer_kind(&self) -> Result<Kind> {
        let mut counts = [Kind::Category, Kind::Date, Kind::Number].map(|kind| (kind, 0));
        if self.is_yes_no() {
            return Ok(Kind::Category);
        }
        for (kind, rows) in self.values().map(|value| (value.kind(), value.form.rows)) {
            counts.iter_mut().filter(|(counted, _)| *counted == kind).for_each(|(_, count)| *count += rows);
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
        let values = Vec::from_iter(self.values());
        if let Some(unit) = unit_of_column(values.iter().map(|value| (&*value.text, value.form.rows)))
            && let Some(first) = values.iter().find(|value| value.text.to_lowercase().contains(&unit))
        {
            return Err(self.fault(first, "is an amount with a unit").with_help(format!(
                "write the column's numbers in one unit and without {}, or list it in `categorical` if they are categories",
                quote(&unit),
            )));
        }
        Ok(kind)
    }

    /// Whether its cells say yes or no, and not only as 1 and 0.
    pub fn is_yes_no(&self) -> bool {
        if self.raw.stored.is_some() {
            return false;
        }
        let keys =
            self.values().map(|value| Some(self.key_of(&value)).filter(|key| truth::of(key).is_some()));
        let keys: Vec<String> = keys.collect::<Option<_>>().unwrap_or_default();
        truth::is_column(keys.iter().map(String::as_str)) && keys.iter().any(|key| key.parse::<u8>().is_err())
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

    pub fn declared(&self) -> &Declared {
        &self.declared
    }

    /// Warnings about cells that may mean something else than they are read as.
    pub fn doubts(&self) -> Vec<String> {
        self.doubt_of_mark().into_iter().chain(self.doubt_of_century()).collect()
    }

    /// A warning if `decimal` decides how some cells are read, against what another one proves.
    fn doubt_of_mark(&self) -> Option<String> {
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

    /// A warning if two digits of a year are read without a word from anybody on their century.
    fn doubt_of_century(&self) -> Option<String> {
        let format = self.declared.date_format.as_ref().filter(|format| date::hides_century(format))?;
        (self.typist.first_year.is_none() && self.raw.stored.is_none()).then_some(())?;
        let days = self.values().filter_map(|value| Some((date::parse(format, &value.text)?, value)));
        let (latest, value) = days.max_by(|one, other| one.0.total_cmp(&other.0))?;
        Some(format!(
            "column {}: two digits mean a year from 1969 to 2068, so {} on line {} is read as {}; set `first_year` to settle it",
            quote(&self.raw.name),
            quote(&value.text),
            self.line(&value),
            date::text(latest)?
        ))
    }

    fn numbers(&self) -> Result<Arc<Vec<f64>>> {
        if let Some(numbers) = self.stored(Kind::Number) {
            return Ok(numbers);
        }
        let mut numbers = self.for_each_form(f64::NAN);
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
            numbers[value.form.code as usize] = number + 0.0;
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
        Ok(self.by_row(&numbers).into())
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
        let help = match self.typist.rows[value.form.row as usize] {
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
    pub fn dates(&self) -> Result<(Arc<Vec<f64>>, &str)> {
        match self.stored(Kind::Date) {
            Some(days) => Ok((days, date::ISO)),
            None => self.days_by_form().map(|(days, format)| (self.by_row(&days).into(), format)),
        }
    }

    fn days_by_form(&self) -> Result<(Vec<f64>, &str)> {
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
        let mut fitting: Option<(Vec<f64>, &str)> = None;
        let mut furthest: Option<Value> = None;
        for format in date::COMMON_FORMATS {
            match (self.dates_in(format), &fitting) {
                (Ok(days), None) if format == date::ISO => return Ok((days, format)),
                (Ok(days), None) => fitting = Some((days, format)),
                (Ok(days), Some((other_days, other))) => {
                    if let Some(value) = self
                        .values()
                        .find(|value| days[value.form.code as usize] != other_days[value.form.code as usize])
                    {
                        return Err(self.fault(&value, "could have the day or the month first").with_help(format!(
                            "write the column as YYYY-MM-DD, or give its format in `dates`: \"{other}\" or \"{format}\""
                        )));
                    }
                }
                (Err(misfit), _) => {
                    furthest = furthest.filter(|far| far.form.row >= misfit.form.row).or(Some(misfit))
                }
            }
        }
        fitting.ok_or_else(|| {
            let error = furthest.map(|misfit| self.fault(&misfit, "is not a date in a known format that fits the column"));
            error.unwrap_or_else(|| DataError::new("holds no dates")).with_help(
                "correct it, or give the format in `dates`, such as \"%d/%m/%y\"; a column of codes belongs in `categorical`",
            )
        })
    }

    fn dates_in(&self, format: &str) -> Result<Vec<f64>, Value<'_>> {
        let mut days = self.for_each_form(f64::NAN);
        for value in self.values() {
            let stored = if value.typed { date::parse(date::ISO, &value.text) } else { None };
            let own_iso = || self.typist.isolates_rows.then(|| date::parse(date::ISO, &value.text))?;
            match stored
                .or_else(|| date::parse_since(format, &value.text, self.typist.first_year))
                .or_else(own_iso)
            {
                Some(day) => days[value.form.code as usize] = day,
                None => return Err(value),
            }
        }
        Ok(days)
    }

    /// Fails if a column that is declared a category holds nothing but dates.
    pub fn refuse_dates(&self) -> Result<()> {
        let is_all_in = |format| self.values().all(|value| date::parse(format, &value.text).is_some());
        match self.values().next().filter(|_| self.raw.computed.is_none()) {
            Some(first) if first.kind() == Kind::Date && date::COMMON_FORMATS.into_iter().any(is_all_in) => {
                Err(self
                    .fault(&first, "is a date, and dates are never categories")
                    .with_help("take the column out of `categorical` and `levels`"))
            }
            _ => Ok(()),
        }
    }

    pub fn categories(&self) -> Result<Categories> {
        let mut merged = BTreeMap::<String, Vec<Value>>::new();
        for value in self.values() {
            if is_spreadsheet_error(&value.text) && self.raw.computed.is_none() {
                return Err(self.spreadsheet_error(&value));
            }
            merged.entry(self.key_of(&value)).or_insert_with(|| Vec::with_capacity(1)).push(value);
        }
        let (mut codes, mut levels) =
            (self.for_each_form(Categories::MISSING), Vec::with_capacity(merged.len()));
        for (key, members) in merged {
            members.iter().for_each(|value| codes[value.form.code as usize] = levels.len() as u32);
            let commonest =
                members.iter().max_by_key(|value| value.form.rows).map_or("", |value| &value.text);
            levels.push(Level {
                spelling: Some(spelling(commonest, &key)).filter(|shown| *shown != key).map(Box::from),
                rows: members.iter().map(|value| value.form.rows).sum(),
                first_row: members[0].form.row,
                key: key.into(),
            });
        }
        Ok(Categories { levels, codes: self.by_row(&codes) })
    }

    fn spreadsheet_error(&self, value: &Value) -> DataError {
        if value.text == "#NOT-CALCULATED!" {
            let error = DataError::new("is a formula whose result was never saved").at_line(self.line(value));
            return error
                .in_column(&self.raw.name)
                .with_help("open the file in a spreadsheet, let it recalculate, and save it again");
        }
        self.fault(value, "is a spreadsheet's error, not a value")
            .with_help("repair or recalculate the sheet and save it again, or list the error in `missing`")
    }

    fn line(&self, value: &Value) -> u32 {
        self.typist.raw.lines[self.typist.rows[value.form.row as usize] as usize]
    }

    fn fault(&self, value: &Value, what: &str) -> DataError {
        fault!("{} {what}", quote(&value.text)).at_line(self.line(value)).in_column(&self.raw.name)
    }
}
