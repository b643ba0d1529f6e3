//! Sorts a file's columns by how safe they look, for a first draft of a site's policy.

use std::collections::BTreeSet;
use std::path::Path;

use super::suggest::{is_identifier_name, is_person_name};
use crate::column::{Categories, Values};
use crate::error::{DataError, Result};
use crate::read::header::{NO_HEADER, Request, is_data};
use crate::read::read_raw;
use crate::read::typing::Typist;
use crate::spec::{Declarations, TableSpec};

/// Names of columns, in the file's order.
#[derive(Debug, Default)]
pub struct Outline {
    pub ordinary: Vec<String>,
    /// Those whose name or whose many values suggest that they tell who somebody is.
    pub identifying: Vec<String>,
    /// The one that seems to have an identifier for every row's person.
    pub subject: Option<String>,
}

pub fn outline(path: &Path) -> Result<Outline> {
    let (spec, declarations) = (TableSpec::default(), Declarations::default());
    let request = Request { all_except: Some(BTreeSet::new()), ..Request::only(&spec, BTreeSet::new()) };
    let no_header = || {
        let help = "give the file a header, or list its columns in `file_columns` and leave out --data";
        DataError::new("seems to have no header").with_help(help).in_file(path)
    };
    let raw = read_raw(&path, &request)
        .map_err(|error| if error.help() == Some(NO_HEADER) { no_header() } else { error })?;
    if is_data(&raw.header) {
        return Err(no_header());
    }
    let (typist, mut outline) = (Typist::new(&raw, &spec, &declarations), Outline::default());
    let mut columns = Vec::from_iter(&raw.columns);
    columns.sort_by_key(|(_, column)| column.position);
    for (key, column) in columns {
        let is_filled =
            || typist.column(key).categories().is_ok_and(|it| !it.codes.contains(&Categories::MISSING));
        let is_varied_text = || match typist.column(key).convert(None).map(|column| column.values) {
            Ok(Values::Categories(Categories { levels, codes })) => {
                levels.len() >= 10 && 4 * levels.len() > codes.len()
            }
            _ => false,
        };
        if outline.subject.is_none() && is_person_name(key) && is_filled() {
            outline.subject = Some(column.name.clone());
        } else if is_identifier_name(&column.name) || is_person_name(key) || is_varied_text() {
            outline.identifying.push(column.name.clone());
        } else {
            outline.ordinary.push(column.name.clone());
        }
    }
    Ok(outline)
}
