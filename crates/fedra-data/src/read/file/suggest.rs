//! Proposes a spec from the files themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::cell::text::{column_key, natural_order};
use crate::cell::{Kind, date, truth};
use crate::column::{Categories, Values};
use crate::error::{DataError, Result, fault, list, quote};
use crate::limits;
use crate::read::header::Request;
use crate::read::raw::RawTable;
use crate::read::read_raw;
use crate::read::typing::Typist;
use crate::spec::{Declarations, TableSpec, Task, keys};
use crate::survey::likeness::{MAX_COMPARED, compare};
use crate::table::Table;
use crate::table::agree::{agree, are_yes_no};

/// Whole-number labels with more values than this are quantities.
const MOST_GRADES: usize = 12;
/// Text with more common values than this is likelier to name people or places than kinds.
const MOST_LEVELS: usize = 100;
const PERSON_WORDS: [&str; 8] =
    ["patient", "subject", "person", "participant", "mrn", "user", "customer", "pid"];
const IDENTIFIER_WORDS: [&str; 11] =
    ["id", "uuid", "guid", "mrn", "ssn", "name", "surname", "email", "phone", "address", "identifier"];

/// A spec that reads some files as they are.
#[derive(Clone, Debug, PartialEq)]
pub struct Suggestion {
    /// The spec. Its categories are only those that `min_count` people share in one file.
    pub spec: TableSpec,
    /// Round bounds for the numbers and dates, which a private job needs.
    pub ranges: std::collections::BTreeMap<String, [f64; 2]>,
    /// What was guessed or left out, and why. A note quotes no cell, so it can go into a job file.
    pub notes: Vec<String>,
    /// What the files' owner should know about them. These may quote cells.
    pub warnings: Vec<String>,
    /// Of all the files.
    pub rows: usize,
}

pub(super) struct Site<'a> {
    path: &'a Path,
    raw: &'a RawTable,
    typist: Typist<'a>,
    people: Option<Vec<u32>>,
}

impl Site<'_> {
    fn has_leading_zeros(&self, key: &str) -> bool {
        let is_padded = |text: &str| {
            text.len() > 1 && text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
        };
        self.raw.columns[key].forms.iter().any(|cell| is_padded(cell.text.trim()))
    }

    fn categories(&self, key: &str) -> Result<Categories> {
        self.typist.column(key).categories().map_err(|error| error.in_file(self.path))
    }
}

/// Proposes how to predict `label` from the other columns that all the files have.
pub fn suggest(paths: &[PathBuf], label: &str) -> Result<Suggestion> {
    let spec = TableSpec::new(Task::Binary, label);
    spec.validate()?;
    let files = read_all(paths, &spec)?;
    let (label, declarations) = (column_key(label), Declarations::default());
    let typists = files.iter().map(|raw| {
        let mut typist = Typist::new(raw, &spec, &declarations);
        typist.keep_rows_with(&label);
        typist
    });
    let (mut suggestion, sites, columns) =
        begin(TableSpec::new(Task::Binary, &files[0].columns[&label].name), &files, typists, &label);
    suggestion.choose_task(&sites, &label)?;
    suggestion.spec.features = Some(suggestion.admit_all(&sites, columns)?);
    drop(sites);
    drop(files);
    let tables =
        paths.iter().map(|path| Table::read(path, &suggestion.spec)).collect::<Result<Vec<_>, _>>()?;
    agree(&tables.iter().collect::<Vec<_>>())?;
    suggestion.note_doubts(&tables);
    suggestion.ranges = crate::survey::declared::draft_ranges(&tables).collect();
    Ok(suggestion)
}

/// Every column of each file, of which there must be one.
pub(super) fn read_all(paths: &[PathBuf], spec: &TableSpec) -> Result<Vec<RawTable>> {
    if paths.is_empty() {
        return Err(DataError::new("no file was given"));
    }
    let required = keys(spec.roles().map(|(_, name)| name));
    let request = Request { all_except: Some(BTreeSet::new()), ..Request::only(spec, required) };
    paths.iter().map(|path| read_raw(path, &request)).collect()
}

/// The key and the name of a column.
type Named<'a> = (&'a str, &'a str);

/// Finds the columns that all `files` have beside the `label`, and takes out the one that identifies people.
pub(super) fn begin<'a>(
    spec: TableSpec,
    files: &'a [RawTable],
    typists: impl Iterator<Item = Typist<'a>>,
    label: &str,
) -> (Suggestion, Vec<Site<'a>>, Vec<Named<'a>>) {
    let sites =
        files.iter().zip(typists).map(|(raw, typist)| Site { path: &raw.path, raw, typist, people: None });
    let (mut sites, (ranges, notes, warnings)) = (Vec::from_iter(sites), Default::default());
    let mut suggestion =
        Suggestion { spec, ranges, notes, warnings, rows: files.iter().map(|file| file.lines.len()).sum() };
    let mut columns = suggestion.shared_columns(files, label);
    if let Some(subject) = columns.iter().position(|(key, _)| identify_people(&mut sites, key)) {
        let (_, name) = columns.remove(subject);
        suggestion
            .notes
            .push(format!("{} seems to identify people, so each one's rows are kept together", quote(name)));
        suggestion.spec.subject = Some(name.to_owned());
    }
    (suggestion, sites, columns)
}

impl Suggestion {
    /// The names of the `columns` that can be used.
    pub(super) fn admit_all(&mut self, sites: &[Site], columns: Vec<Named>) -> Result<Vec<String>> {
        let mut features = Vec::new();
        for (key, name) in columns {
            match self.admit(sites, key, name) {
                Ok(()) => features.push(name.to_owned()),
                Err(reason) => self.notes.push(format!("{} is left out: {reason}", quote(name))),
            }
        }
        if features.is_empty() {
            return Err(DataError::new("no column can be used as a feature").with_help(self.notes.join("; ")));
        }
        Ok(features)
    }

    fn note_doubts(&mut self, tables: &[Table]) {
        for column in super::leaks::leaking_columns(tables) {
            self.notes.push(format!(
                "{} all but gives {} away; take it out of `features` unless it is known before the outcome is",
                quote(column),
                quote(&self.spec.label)
            ));
        }
        let profile = |table: &Table| {
            (table.path.display().to_string(), table.profile(&Vec::from_iter(0..table.rows() as u32)))
        };
        self.warnings = compare(&Vec::from_iter(tables.iter().take(MAX_COMPARED).map(profile)));
        self.warnings.extend(tables.iter().flat_map(Table::warnings).cloned());
    }

    /// The key and name of each column that every file has, in the first file's order.
    fn shared_columns<'a>(&mut self, files: &'a [RawTable], label: &str) -> Vec<(&'a str, &'a str)> {
        let is_shared = |key: &String| files.iter().all(|file| file.columns.contains_key(key));
        let others: BTreeSet<_> =
            files.iter().flat_map(|file| file.columns.keys()).filter(|key| !is_shared(key)).collect();
        if !others.is_empty() {
            self.notes.push(format!("left out because not every file has them: {}", list(others)));
        }
        let mut shared: Vec<_> =
            files[0].columns.iter().filter(|(key, _)| is_shared(key) && *key != label).collect();
        shared.sort_by_key(|(_, column)| column.position);
        shared.into_iter().map(|(key, column)| (key.as_str(), column.name.as_str())).collect()
    }

    fn choose_task(&mut self, sites: &[Site], label: &str) -> Result<()> {
        let columns = sites.iter().map(|site| site.categories(label)).collect::<Result<Vec<_>, _>>()?;
        let mut rows = BTreeMap::<&str, u64>::new();
        for level in columns.iter().flat_map(|column| &column.levels) {
            *rows.entry(&level.key).or_default() += u64::from(level.rows);
        }
        let name = quote(&self.spec.label);
        let numbers: Vec<f64> = rows.keys().filter_map(|key| key.parse().ok()).collect();
        let are_grades = numbers.len() <= MOST_GRADES && numbers.iter().all(|number| number.fract() == 0.0);
        let shown = |key: &str| {
            columns.iter().find_map(|column| column.find(key)).map_or(key, |level| level.shown()).to_owned()
        };
        let is_usual = |key: &str, side: usize| truth::of(key) == Some(side == 1);
        if rows.len() < 2 {
            return Err(DataError::new(
                "has fewer than two different values, so there is nothing to predict",
            )
            .in_column(&self.spec.label));
        } else if truth::is_column(rows.keys().copied()) {
            let side = |side| rows.keys().filter(|key| is_usual(key, side)).map(|key| shown(key)).collect();
            (self.spec.negative, self.spec.positive) = (side(0), side(1));
        } else if let [one, other] = rows.keys().copied().collect::<Vec<_>>()[..] {
            let reassures = |key: &str| {
                let words = [
                    "0", "-1", "n", "no", "not", "non", "neg", "negative", "normal", "benign", "healthy",
                    "absent",
                ];
                words.contains(&key.split([' ', '_']).next().unwrap_or(key))
            };
            let is_first_negative = (reassures(one), rows[one]) >= (reassures(other), rows[other]);
            let (negative, positive) = if is_first_negative { (one, other) } else { (other, one) };
            (self.spec.negative, self.spec.positive) = (vec![shown(negative)], vec![shown(positive)]);
            self.notes.push(format!(
                "which value of {name} is positive is a guess; swap `positive` and `negative` if it is wrong"
            ));
        } else if 2 * numbers.len() > rows.len() && !are_grades {
            self.spec.task = Task::Regression;
        } else {
            let mut classes = self.common_values(sites, &columns);
            if !(2..=limits::LEVELS).contains(&classes.len()) {
                return Err(fault!(
                    "has {} classes shared by {} people in a file",
                    classes.len(),
                    self.spec.min_count
                )
                .in_column(&self.spec.label)
                .with_help(format!(
                    "choose a label with 2 to {} common values, or a quantity",
                    limits::LEVELS
                )));
            }
            if classes.len() < rows.len() {
                self.notes.push(format!("{name} has values too rare to list, whose rows are skipped unless you add them to `levels`"));
            }
            if numbers.len() == rows.len() {
                self.notes.push(format!(
                    "{name} looks like a grade, and each value is taken as a class; to predict yes or no, set \
                     `task = \"binary\"` and move its values from `levels` to `positive` and `negative`"
                ));
            }
            classes.sort_by(|a, b| natural_order(a, b));
            self.spec.task = Task::Multiclass;
            self.spec.levels.insert(self.spec.label.clone(), classes);
        }
        Ok(())
    }

    /// Declares what a feature needs, or says why the column cannot be one.
    fn admit(&mut self, sites: &[Site], key: &str, name: &str) -> Result<(), String> {
        if is_identifier_name(name) {
            return Err("its name suggests an identifier".to_owned());
        }
        let convert = |site: &Site| {
            site.typist.column(key).convert(None).map(|column| column.values).map_err(|error| {
                let (file, line) = (site.path.display(), error.line().unwrap_or(1));
                format!(
                    "{file}:{line} cannot be read as it stands ({})",
                    error.help().unwrap_or("correct it")
                )
            })
        };
        let columns = sites.iter().map(convert).collect::<Result<Vec<_>, _>>()?;
        let mut kinds = columns.iter().map(Values::kind).filter(|kind| *kind != Kind::Empty);
        let kind = kinds.next().ok_or("it is empty")?;
        let spellings =
            columns.iter().filter_map(Values::categories).flat_map(|it| &it.levels).map(|level| &level.key);
        if are_yes_no(columns.iter())
            && (BTreeSet::from_iter(spellings).len() > 2 || kinds.clone().any(|other| other != kind))
        {
            self.spec.levels.insert(name.to_owned(), truth::LEVELS.map(str::to_owned).into());
            return Ok(());
        }
        if let Some(other) = kinds.find(|other| *other != kind) {
            return Err(format!("it holds {} in one file and {} in another", kind.plural(), other.plural()));
        }
        match kind {
            Kind::Category => self.admit_text(sites, columns, name),
            Kind::Date => {
                let formats =
                    sites.iter().filter_map(|site| Some(site.typist.column(key).dates().ok()?.1.to_owned()));
                let formats: Vec<String> = formats.filter(|format| *format != date::ISO).collect();
                if let Some(format) =
                    formats.first().filter(|first| formats.iter().all(|format| format == *first))
                {
                    self.spec.dates.insert(name.to_owned(), format.to_string());
                }
                Ok(())
            }
            _ if sites.iter().any(|site| site.has_leading_zeros(key)) => self.admit_codes(sites, key, name),
            _ => self.admit_numbers(&columns, name),
        }
    }

    fn admit_codes(&mut self, sites: &[Site], key: &str, name: &str) -> Result<(), String> {
        let columns = sites.iter().map(|site| site.categories(key).map(Values::Categories));
        let columns = columns.collect::<Result<_, _>>().map_err(|_| "it cannot be read as codes")?;
        self.admit_text(sites, columns, name)
            .map_err(|reason| format!("its leading zeros suggest codes, and {reason}"))?;
        self.spec.categorical.push(name.to_owned());
        self.notes.push(format!("{} has leading zeros, so its numbers are taken as codes", quote(name)));
        Ok(())
    }

    fn admit_text(&mut self, sites: &[Site], columns: Vec<Values>, name: &str) -> Result<(), String> {
        let categories =
            |values| if let Values::Categories(found) = values { found } else { Categories::default() };
        let columns: Vec<Categories> = columns.into_iter().map(categories).collect();
        let common = self.common_values(sites, &columns);
        let listed = crate::spec::value_keys(&common);
        let levels = || columns.iter().flat_map(|column| &column.levels);
        let covered: u64 =
            levels().filter(|level| listed.contains(&*level.key)).map(|level| u64::from(level.rows)).sum();
        if 2 * covered < levels().map(|level| u64::from(level.rows)).sum() {
            return Err(format!(
                "most of its values are shared by under {} people, like names or free text",
                self.spec.min_count
            ));
        }
        if common.len() > MOST_LEVELS {
            return Err(format!(
                "it has over {MOST_LEVELS} categories; if they name nobody, add it to `features`, and perhaps to `commonest`"
            ));
        }
        self.spec.levels.insert(name.to_owned(), common);
        Ok(())
    }

    fn admit_numbers(&mut self, columns: &[Values], name: &str) -> Result<(), String> {
        let files = Vec::from_iter(columns.iter().map(Values::numbers).filter(|numbers| !numbers.is_empty()));
        let counts_up =
            |numbers: &&[f64]| numbers.len() >= 10 && numbers.windows(2).all(|pair| pair[1] - pair[0] == 1.0);
        if files.iter().all(counts_up) {
            return Err("it only numbers the rows".to_owned());
        }
        if files.iter().all(|numbers| are_serial_numbers(numbers, name)) {
            return Err("its whole numbers never repeat, like those of an identifier".to_owned());
        }
        let all = || files.iter().copied().flatten().copied();
        let positive = || all().filter(|&number| number > 0.0);
        let count = positive().count() as f64;
        let mean = positive().sum::<f64>() / count;
        let deviation = (positive().map(|number| (number - mean).powi(2)).sum::<f64>() / count).sqrt();
        if all().any(|number| number == 0.0) && mean > 10.0 && mean > 4.0 * deviation && deviation > 0.0 {
            let name = quote(name);
            self.notes.push(format!(
                "{name} has zeros far below its other values; if 0 means no value, list it in `missing`"
            ));
        }
        Ok(())
    }

    /// The values that `min_count` people share in some file, which are all that a job may list.
    fn common_values(&self, sites: &[Site], columns: &[Categories]) -> Vec<String> {
        let mut common = BTreeMap::new();
        for (site, column) in sites.iter().zip(columns) {
            for level in column.common_levels(
                0..column.codes.len() as u32,
                site.people.as_deref(),
                self.spec.min_count,
            ) {
                common.entry(&*level.key).or_insert(level.shown());
            }
        }
        common.into_values().map(str::to_owned).collect()
    }
}

/// Whether numbers are whole and distinct, and by their name or their order seem to have been handed out.
fn are_serial_numbers(numbers: &[f64], name: &str) -> bool {
    let name = name.to_lowercase();
    let is_named = ["id", "no", "nr", "num", "number", "nummer", "key", "#"]
        .iter()
        .any(|end| name.trim_end_matches('.').ends_with(end));
    let mut seen = std::collections::HashSet::new();
    numbers.len() >= 20
        && (is_named || numbers.is_sorted())
        && numbers.iter().all(|number| number.fract() == 0.0 && seen.insert(number.to_bits()))
}

/// Takes a column as the subject if it is named like one, is always filled, and some people recur.
fn identify_people(sites: &mut [Site], key: &str) -> bool {
    if !is_person_name(key) {
        return false;
    }
    let Ok(columns) = sites.iter().map(|site| site.categories(key)).collect::<Result<Vec<_>, _>>() else {
        return false;
    };
    let is_subject =
        columns.iter().all(|column| column.levels.len() > 2 && !column.codes.contains(&Categories::MISSING))
            && columns.iter().any(|column| column.levels.len() < column.codes.len());
    if is_subject {
        sites.iter_mut().zip(columns).for_each(|(site, column)| site.people = Some(column.codes));
    }
    is_subject
}

/// Whether a column's key is one such as `id`, `patient` or `subject_no`.
pub(super) fn is_person_name(key: &str) -> bool {
    let rest = PERSON_WORDS.iter().find_map(|word| key.strip_prefix(word)).or((key == "id").then_some(""));
    rest.is_some_and(|rest| {
        ["", "id", "no", "nr", "num", "number", "code", "name"]
            .contains(&rest.trim_matches([' ', '_', '-', '#', '.']))
    })
}

/// Whether a name is, or ends in, a word such as `id`: `patient_id`, `Last Name`, `VisitID`.
pub fn is_identifier_name(name: &str) -> bool {
    let key = name.to_lowercase();
    let last_word = key.rsplit(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty()).unwrap_or("");
    let has_suffix =
        |suffix| name.strip_suffix(suffix).is_some_and(|stem| stem.ends_with(char::is_lowercase));
    IDENTIFIER_WORDS.contains(&last_word)
        || [&key, key.trim_end_matches("id").trim_end_matches('#')]
            .iter()
            .any(|word| PERSON_WORDS.contains(word))
        || ["patid", "subjid", "usubjid", "ptid", "caseid"].contains(&&*key)
        || ["ID", "Id", "Name"].into_iter().any(has_suffix)
}
