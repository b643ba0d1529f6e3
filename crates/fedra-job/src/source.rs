//! A job's text and overrides: turns them into settings, and a key back into its place.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use fedra_core::rules::Conflict;
use fedra_core::{Error, ErrorKind, Result, closest, one_line, printable};
use fedra_store::names;
use serde::de::DeserializeOwned;
use toml::de::{DeArray, DeTable};
use toml::{Table, Value};

use crate::settings::Settings;

const MAX_BYTES: usize = 4 << 20;
const MAX_QUOTED_CHARS: usize = 120;
const MAX_KEY_DEPTH: usize = 16;

#[derive(Clone, Debug)]
pub struct Source {
    /// What errors call it, such as its path.
    pub name: String,
    pub text: String,
    /// Each is `table.key=value`.
    pub overrides: Vec<String>,
}

impl Source {
    /// The name of a text that a program made. Its reader has seen only keys, so errors quote no line.
    pub const GENERATED: &str = "the job";

    pub fn read(path: &Path, overrides: Vec<String>) -> Result<Source> {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| {
                encoding_rs_io::DecodeReaderBytes::new(file)
                    .take(MAX_BYTES as u64 + 1)
                    .read_to_string(&mut text)
            })
            .map_err(Error::cannot("read", path))?;
        Ok(Source { name: path.display().to_string(), text, overrides })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        typed(self.tables()?)
            .map_err(|error| self.explain(&error.path().to_string(), error.inner().message()))
    }

    /// The keys that are written or overridden, without defaults.
    pub(crate) fn tables(&self) -> Result<Table> {
        if self.text.len() > MAX_BYTES {
            return Err(mistake(format!(
                "{} is over {} MiB, too large for a job",
                self.name,
                MAX_BYTES >> 20
            )));
        }
        let mut table: Table = self.text.parse().map_err(|error: toml::de::Error| {
            let error = self.error_at(error.span().map(|span| span.start), error.message().trim());
            error.help("a job is TOML: text goes in quotes, and each key and table appears once")
        })?;
        for assignment in &self.overrides {
            apply(&mut table, assignment).map_err(|problem| {
                mistake(format!("--set {assignment}: {problem}")).help("write it as --set training.rounds=50")
            })?;
        }
        Ok(table)
    }

    /// An error about the dotted `key`, pointing at its line, or at its table's if it is absent.
    pub fn error(&self, key: &str, problem: impl Display) -> Error {
        let message = format!("`{key}` {problem}");
        let within = |outer: &str, inner: &str| inner == outer || inner.starts_with(&format!("{outer}."));
        let set = self.overrides.iter().rfind(|assignment| {
            let set = assignment.split('=').next().unwrap_or_default().trim();
            within(set, key) || within(key, set)
        });
        match set {
            Some(assignment) if self.name != Self::GENERATED => {
                mistake(format!("--set {assignment}: {message}"))
            }
            _ => self.error_at(self.offset_of(key), message),
        }
    }

    pub fn locate(&self, Conflict { key, problem, help }: Conflict) -> Error {
        self.error(&key, problem).help(one_line(&help))
    }

    fn offset_of(&self, key: &str) -> Option<usize> {
        let document = DeTable::parse(&self.text).ok()?;
        let (mut table, mut list, mut offset) = (Some(document.get_ref()), None::<&DeArray>, None);
        for part in key.split(['.', '[']) {
            let place = part.strip_suffix(']').and_then(|place| place.parse::<usize>().ok());
            let item = list.take().zip(place).and_then(|(list, place)| list.get(place));
            if let Some(item) = item.filter(|item| item.get_ref().is_table()) {
                (table, offset) = (item.get_ref().as_table(), Some(item.span().start));
                continue;
            }
            let Some((name, value)) =
                table.and_then(|table| table.iter().find(|(name, _)| name.get_ref() == part))
            else {
                break;
            };
            (table, list, offset) =
                (value.get_ref().as_table(), value.get_ref().as_array(), Some(name.span().start));
        }
        offset
    }

    fn error_at(&self, offset: Option<usize>, message: impl Display) -> Error {
        let message = one_line(&message.to_string());
        let Some(before) = offset
            .filter(|_| self.name != Self::GENERATED)
            .and_then(|offset| self.text.as_bytes().get(..offset))
        else {
            return mistake(format!("{}: {message}", self.name));
        };
        let index = before.iter().filter(|&&byte| byte == b'\n').count();
        let line = printable(self.text.lines().nth(index).unwrap_or_default());
        mistake(format!("{}:{1}: {message}\n  {1} | {line:.MAX_QUOTED_CHARS$}", self.name, index + 1))
    }

    /// Puts a deserialiser's complaint in a user's words. It quotes the stray word, then the choices.
    fn explain(&self, key: &str, complaint: &str) -> Error {
        if let Some(number) = number_taken_for_text(complaint) {
            return self.error(key, "is text, but must be a number").help(format!("write {number:?}"));
        }
        let mut quoted = complaint.split('`').skip(1).step_by(2);
        let is_key = complaint.starts_with("unknown field");
        let Some(stray) = quoted.next().filter(|_| is_key || complaint.starts_with("unknown variant")) else {
            let complaint =
                (complaint.replace("f64", "a number").replace("a sequence", "a list in [brackets]"))
                    .replace("usize", WHOLE)
                    .replace("u8", WHOLE)
                    .replace("i16", "a year")
                    .replace("u32", WHOLE)
                    .replace("u64", WHOLE);
            let error = self.error(key, format!("is wrong: {complaint}"));
            let is_a_list = complaint.starts_with("invalid type: string")
                && complaint.split("\", expected").next().is_some_and(|it| it.contains(','));
            return if is_a_list { error.help("to try several values, use `fedra sweep`") } else { error };
        };
        let choices: Vec<&str> = quoted.collect();
        let help = match (
            home_of(stray)
                .filter(|_| is_key && !key.starts_with("analysis[") && !self.name.ends_with(names::POLICY)),
            closest(stray, choices.iter().copied()),
        ) {
            (Some(table), _) => format!("`{stray}` belongs under [{table}]"),
            (None, Some(meant)) => format!("did you mean `{meant}`?"),
            (None, None) => format!("the choices are {}", choices.join(", ")),
        };
        self.error(key, if is_key { "is not a known key".into() } else { format!("cannot be `{stray}`") })
            .help(help)
    }
}

/// Every table is read through here, since a second deserialiser would add 0.3 MB to a device's app.
pub(crate) fn typed<T: DeserializeOwned>(
    table: Table,
) -> Result<T, serde_path_to_error::Error<toml::de::Error>> {
    serde_path_to_error::deserialize(table)
}

const WHOLE: &str = "a whole number, not negative";

/// The table that has this key, for one that was written under another.
fn home_of(key: &str) -> Option<String> {
    let tables = Table::try_from(Settings::default()).ok()?;
    tables
        .into_iter()
        .filter(|(name, value)| !matches!(&**name, "config" | "sites") && value.is_table())
        .map(|(name, _)| name)
        .find(|name| {
            let probe = Table::from_iter([(key.to_owned(), Value::Boolean(true))]);
            let outcome = typed::<Settings>(Table::from_iter([(name.clone(), Value::Table(probe))]));
            !outcome.is_err_and(|error| error.inner().message().starts_with("unknown field"))
        })
}

fn apply(root: &mut Table, assignment: &str) -> Result<(), String> {
    let (key, value) = assignment.split_once('=').ok_or("there is no `=`")?;
    // TOML's own parser splits the key, so that a quoted part may hold a dot.
    let mut nested = Value::Table(format!("{key}=0").parse().map_err(|_| format!("`{key}` is not a key"))?);
    let mut path = Vec::new();
    while let Value::Table(table) = nested {
        let (part, inner) = table.into_iter().next().ok_or("there is no key")?;
        path.push(part);
        nested = inner;
    }
    let (last, parents) =
        path.split_last().filter(|_| path.len() <= MAX_KEY_DEPTH).ok_or("the key is too deep")?;
    let value = value.trim();
    let mut table = root;
    for part in parents {
        if value.is_empty() && !table.contains_key(part) {
            return Err(nothing_to_remove(key, part, table));
        }
        let inner = table.entry(part).or_insert_with(|| Table::new().into());
        table = inner.as_table_mut().ok_or_else(|| format!("`{part}` is not a table"))?;
    }
    if value.is_empty() {
        return table.remove(last).map(drop).ok_or_else(|| nothing_to_remove(key, last, table));
    }
    table.insert(last.clone(), parse_value(value)?);
    Ok(())
}

fn nothing_to_remove(key: &str, absent: &str, table: &Table) -> String {
    let meant = closest(absent, table.keys().map(String::as_str));
    let hint = meant.map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
    format!("the job has no `{key}` to remove{hint}")
}

/// The number in a complaint about text such as `.1`, which only TOML does not take for one.
fn number_taken_for_text(complaint: &str) -> Option<f64> {
    let (text, expected) = complaint.strip_prefix("invalid type: string \"")?.split_once('"')?;
    text.parse().ok().filter(|_| expected.ends_with("f64"))
}

/// A TOML value in which bare words are strings, since a shell eats the quotes.
fn parse_value(text: &str) -> Result<Value, String> {
    if let Ok(value) = text.parse() {
        return Ok(value);
    }
    if !text.starts_with(['[', '{', '"', '\'']) {
        return Ok(text.into());
    }
    let quoted = text.split_inclusive(['[', ']', '{', '}', ',', '=']).map(|piece| {
        let word = piece.trim_end_matches(['[', ']', '{', '}', ',', '=']);
        let is_bare =
            !piece.ends_with('=') && !word.trim().is_empty() && word.trim().parse::<Value>().is_err();
        if is_bare {
            format!("{}{}", Value::from(word.trim()), &piece[word.len()..])
        } else {
            piece.to_owned()
        }
    });
    quoted.collect::<String>().parse().map_err(|error: toml::de::Error| error.message().trim().to_owned())
}

fn mistake(message: String) -> Error {
    Error::of(ErrorKind::InvalidSettings, message)
}
