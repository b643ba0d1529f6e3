//! Reads new rows for a trained model, with nothing but its encoding.

use std::path::Path;

use super::header::Request;
use super::typing::Typist;
use super::{Origin, read_raw};
use crate::cell::Kind;
use crate::encoding::{Encoded, Encoding, Feature, Strays};
use crate::error::{DataError, Result, counted, located};
use crate::misfit;
use crate::spec::{TableSpec, keys};
#[cfg(feature = "tables")]
use crate::table::Table;

#[derive(Clone, Debug, PartialEq)]
pub struct Scoring {
    /// The inputs of every row that is not blank, and no targets.
    pub encoded: Encoded,
    /// For each requested column, its text in each row.
    pub kept: Vec<Vec<String>>,
}

/// Reads the model's features and the `keep` columns, and ignores all others, the label included.
pub fn read_for_prediction(origin: &dyn Origin, encoding: &Encoding, keep: &[String]) -> Result<Scoring> {
    encoding.validate()?;
    let spec = &TableSpec { include: Vec::new(), ..encoding.spec().clone() };
    let required = keys(encoding.features.iter().map(|feature| &feature.name).chain(keep));
    let raw = read_raw(origin, &Request::only(spec, required))?;
    let path = &raw.path;
    let encode = || {
        if raw.lines.is_empty() {
            return Err(DataError::new("has no rows under its header"));
        }
        let declarations = spec.declarations();
        let typist = Typist::new(&raw, spec, &declarations);
        let convert = |feature: &Feature| typist.column(&feature.name).convert(Some(kind_to_read(feature)));
        let columns = encoding.features.iter().map(convert).collect::<Result<Vec<_>, _>>()?;
        let (encoded, strays) = encoding.inputs(&columns, raw.lines.len());
        let mut warnings = Vec::from_iter(located(path, &raw.warnings).chain(unseen(path, &strays)));

        warnings
            .extend(located(path, encoding.features.iter().flat_map(|it| typist.column(&it.name).doubts())));
        warnings.extend(misfit::of_new_rows(path, encoding, &columns, raw.lines.len()));
        Ok(Encoded { warnings, ..encoded })
    };
    let kept = keep.iter().map(|name| raw.text_of(name)).collect();
    Ok(Scoring { encoded: encode().map_err(|error: DataError| error.in_file(path))?, kept })
}

/// Reads the model's features and the label. Rows without a label are dropped, with a warning.
#[cfg(feature = "tables")]
pub fn read_for_evaluation(path: &Path, encoding: &Encoding) -> Result<Encoded> {
    encoding.validate()?;
    let spec = TableSpec {
        subject: None,
        split: None,
        weights: None,
        partition_by: Vec::new(),
        ..encoding.spec().clone()
    };
    let required = keys(encoding.features.iter().map(|feature| &feature.name).chain([&spec.label]));
    let raw = read_raw(&path, &Request::only(&spec, required))?;
    let path = &raw.path;
    let encode = || {
        let features: Vec<_> =
            encoding.features.iter().map(|f| (f.name.as_str(), Some(kind_to_read(f)))).collect();
        let table = Table::labelled(path, &spec, &raw, &features, false)?;
        let (encoded, strays) = encoding.inputs(&table.features, table.rows());
        let mut warnings: Vec<String> = table.warnings.iter().cloned().chain(unseen(path, &strays)).collect();

        warnings.extend(misfit::of_new_rows(path, encoding, &table.features, table.rows()));
        if let [all, .., left] = table.flow.counts()[..]
            && left < all
        {
            let rows = counted((all - left) as usize, "row");
            warnings.extend(located(path, [format!("skipped {rows} that the job's `include` leaves out")]));
        }
        let targets = table.targets(encoding, &mut warnings)?;
        Ok(Encoded { targets, warnings, ..encoded })
    };
    encode().map_err(|error: DataError| error.in_file(path))
}

/// A column that the model does not use may hold anything.
fn kind_to_read(feature: &Feature) -> Kind {
    if feature.kind == Kind::Category || feature.scale.is_some() { feature.kind } else { Kind::Empty }
}

/// One warning, however many categories are new.
fn unseen(path: &Path, strays: &[Strays]) -> Option<String> {
    let mut details: Vec<String> = strays.iter().take(5).map(Strays::to_string).collect();
    if strays.len() > details.len() {
        details.push(format!("and {}", counted(strays.len() - details.len(), "more column")));
    }
    (!details.is_empty())
        .then(|| format!("{}: some categories are new to the model; {}", path.display(), details.join("; ")))
}
