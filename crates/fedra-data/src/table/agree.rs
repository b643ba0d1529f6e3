//! Checks that tables can be trained on together.

use super::Table;
use crate::cell::{Kind, truth};
use crate::column::{Column, Values};
use crate::error::{DataError, Misfit, Result, closest, fault, list, quote};
use crate::labels::BinaryRule;
use crate::spec::Task;

/// Checks that tables on one machine have the same features, of the same kinds, and the same
/// negative label. The survey finds the same faults, but cannot say where they are.
pub fn agree(tables: &[&Table]) -> Result<()> {
    let Some(first) = tables.first() else { return Ok(()) };
    let names: Vec<&str> = first.features.iter().map(|column| column.key.as_str()).collect();
    for table in tables {
        same_features(table, &names, &first.path.display().to_string())?;
    }
    same_kinds(tables)?;
    if first.spec.task == Task::Binary {
        let rule = BinaryRule::new(&first.spec);
        let levels = tables.iter().flat_map(|table| table.label_levels());
        let negative = levels.filter(|level| !rule.is_positive(&level.key)).max_by_key(|level| level.rows);
        let rule = rule.or_negative(negative.map(|level| level.key.to_string()).as_ref());
        tables.iter().try_for_each(|table| table.check_binary(&rule))?;
    }
    Ok(())
}

/// The tables must have the same features.
pub(crate) fn same_kinds(tables: &[&Table]) -> Result<()> {
    for index in 0..tables.first().map_or(0, |first| first.features.len()) {
        let kind_in = |table: &Table| table.features[index].values.kind();
        // Text where others hold numbers is likelier to be the mistake than the reverse.
        let filled = tables.iter().filter(|table| kind_in(table) != Kind::Empty);
        let Some(model) = filled.min_by_key(|table| kind_in(table) == Kind::Category) else { continue };
        let columns = || tables.iter().map(|table| &table.features[index].values);
        if are_yes_no(columns()) {
            continue;
        }
        let place = format!("in {}", model.path.display());
        for table in tables {
            same_kind(table, &table.features[index], kind_in(model), &place)?;
        }
    }
    Ok(())
}

pub(super) fn same_features(table: &Table, names: &[&str], other: &str) -> Result<()> {
    let own: Vec<&str> = table.features.iter().map(|column| column.key.as_str()).collect();
    if own == names {
        return Ok(());
    }
    let lacking: Vec<&str> = names.iter().copied().filter(|name| own.binary_search(name).is_err()).collect();
    let extra: Vec<&str> = own.iter().copied().filter(|name| names.binary_search(name).is_err()).collect();
    let message = match (lacking.is_empty(), extra.is_empty()) {
        (false, false) => format!("has {} and lacks {}, unlike {other}", list(&extra), list(&lacking)),
        (false, true) => format!("lacks {}, unlike {other}", list(&lacking)),
        (true, _) => format!("has {}, unlike {other}", list(&extra)),
    };
    let renamed = lacking.first().and_then(|name| Some((closest(name, extra.iter().copied())?, name)));
    let help = match renamed {
        Some((from, to)) => format!("rename {} to {}", quote(from), quote(to)),
        None => "list the columns that every site has in `features`, or the others in `ignore`".to_owned(),
    };
    Err(DataError::new(message).with_help(help).in_file(&table.path))
}

pub(crate) fn same_kind(table: &Table, column: &Column, kind: Kind, place: &str) -> Result<()> {
    let own = column.values.kind();
    if own == kind || own == Kind::Empty || kind == Kind::Empty {
        return Ok(());
    }
    let row = column.values.first_row();
    let level = column.values.categories().zip(row).and_then(|(values, row)| values.level(row as u32));
    let example = level.map_or(String::new(), |level| format!(" such as {}", quote(level.shown())));
    let error = fault!("holds {}{example} here, but {} {place}", own.plural(), kind.plural())
        .with_help("write it the same way in every file, or convert it in a table file; words that stand for no value belong in `missing`");
    Err(table.locate(error, column, row).with_misfit(Misfit::OtherKind(column.key.clone())))
}

/// Whether some of these columns say yes or no in words, and the others as 1 or 0.
pub(crate) fn are_yes_no<'a>(columns: impl Iterator<Item = &'a Values> + Clone) -> bool {
    let words =
        columns.clone().filter_map(Values::categories).flat_map(|it| &it.levels).map(|level| &*level.key);
    truth::is_column(words)
        && columns.filter(|it| it.categories().is_none() && it.kind() != Kind::Empty).all(Values::is_yes_no)
}
