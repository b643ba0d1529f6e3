//! A site's rows, with the columns that a study uses.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::schema::{Agreed, Schema, place_among};
use super::{Reading, StudySpec, Use};
use crate::cell::Kind;
use crate::column::{Categories, Column, MISSING, STRAY, Series, Values};
use crate::error::{DataError, Result, fault, list, quote};
use crate::limits;
use crate::survey::fact::Fact;
use crate::table::Table;
use crate::table::agree::same_kind;

pub struct Frame {
    /// Its features are the columns of `uses`, in that order, and it has no label.
    pub table: Table,
    pub(crate) uses: Vec<Use>,
}

impl Frame {
    /// What each undeclared column holds, and the undeclared levels that at least `min_count` people share.
    pub fn declare(&self) -> BTreeSet<String> {
        let (table, mut facts) = (&self.table, Vec::new());
        for (Use(column, reading), values) in self.columns().filter(|(it, _)| it.1 != Reading::Strata) {
            let (declared, kind) = (table.declarations.of(column), values.values.kind());
            if declared.kind.is_none() && kind != Kind::Empty && *reading == Reading::Plain {
                facts.push(Fact::Kind { column, kind });
            }
            if let Some(categories) = values.values.categories().filter(|_| declared.levels.is_none()) {
                let rows = 0..table.rows() as u32;
                let common = categories.common_levels(rows, table.people.as_deref(), table.spec.min_count);
                // So many are identifiers or prose. None is sent, and every value is then a stray.
                let named = common.iter().filter(|_| common.len() <= limits::LEVELS);
                facts.extend(named.map(|level| Fact::Level { column, key: level.shown() }));
            }
        }
        facts.into_iter().map(Fact::write).collect()
    }

    /// The levels that [`Frame::declare`] names, by column.
    pub fn declared_values(&self) -> Vec<(String, Vec<String>)> {
        let mut values = std::collections::BTreeMap::<String, Vec<String>>::new();
        for fact in &self.declare() {
            if let Some(Fact::Level { column, key }) = Fact::read(fact) {
                values.entry(column.into()).or_default().push(key.into());
            }
        }
        values.into_iter().collect()
    }

    /// The schema that this site would have alone, with every level however rare. It stays at the site.
    pub fn own_schema(&self) -> Schema {
        let mut schema = Schema::default();
        for (Use(key, reading), Column { values, .. }) in self.columns() {
            let agreed =
                schema.0.entry(key.clone()).or_insert(Agreed { kind: Kind::Empty, levels: Vec::new() });
            if *reading == Reading::Plain {
                agreed.kind = values.kind();
            }
            if let Some(categories) = values.categories() {
                agreed.levels = categories.levels.iter().map(|level| level.shown().to_owned()).collect();
            }
        }
        schema
    }

    /// A column that the spec uses. Strata have the site's own codes.
    pub fn series(&self, wanted: &Use, schema: &Schema) -> Result<Series> {
        let (column, rows) = (self.column(wanted), self.table.rows());
        if let (Reading::Strata, Some(categories)) = (wanted.1, column.values.categories()) {
            return Ok(Series::Codes(categories.codes.clone().into()));
        }
        let Some(levels) = schema.levels(wanted) else {
            let kind = if schema.has_dates(wanted) { Kind::Date } else { Kind::Number };
            same_kind(&self.table, column, kind, "at the other sites")?;
            return Ok(Series::Numbers(match &column.values {
                Values::Numbers(numbers) | Values::Dates(numbers) => numbers.clone(),
                _ => vec![f64::NAN; rows].into(),
            }));
        };
        let place = place_among(levels);
        let code = |value: &str| place(value).map_or(STRAY, |place| place as u32);
        Ok(Series::Codes(Arc::new(match &column.values {
            Values::Categories(Categories { levels, codes }) => {
                let places = Vec::from_iter(levels.iter().map(|level| code(&level.key)));
                codes.iter().map(|&own| places.get(own as usize).copied().unwrap_or(MISSING)).collect()
            }
            Values::Numbers(numbers) if column.values.is_yes_no() => {
                let places = ["0", "1"].map(code);
                numbers.iter().map(|&it| if it.is_nan() { MISSING } else { places[it as usize] }).collect()
            }
            _ => same_kind(&self.table, column, Kind::Category, "at the other sites")
                .map(|()| vec![MISSING; rows])?,
        })))
    }

    /// The error about the first of `rows` whose value is not among the levels. It quotes that value.
    pub fn stray(
        &self,
        wanted: &Use,
        schema: &Schema,
        rows: impl IntoIterator<Item = u32>,
    ) -> Option<DataError> {
        let (column, levels) = (self.column(wanted), schema.levels(wanted)?);
        let Series::Codes(codes) = self.series(wanted, schema).ok()? else { return None };
        let row = rows.into_iter().find(|&row| codes[row as usize] == STRAY)?;
        let value = match column.values.categories() {
            Some(categories) => categories.level(row)?.shown().to_owned(),
            None => column.values.number(row)?.to_string(),
        };
        let known = if levels.is_empty() { String::new() } else { format!(" ({})", list(levels)) };
        let error = fault!("{} is not among the agreed levels{known}", quote(&value));
        Some(self.table.locate(error, column, Some(row as usize)))
    }

    /// Checks that frames on one machine hold the same kinds. The sites would find the same, but not where.
    pub fn agree(frames: &[Frame]) -> Result<()> {
        crate::table::agree::same_kinds(&Vec::from_iter(frames.iter().map(|frame| &frame.table)))
    }

    /// The frame of a simulated site that holds these rows. The file's flow and warnings stay with this one.
    pub fn of_rows(&self, rows: &[u32]) -> Frame {
        Frame { table: self.table.of_rows(rows), uses: self.uses.clone() }
    }

    fn columns(&self) -> impl Iterator<Item = (&Use, &Column)> {
        self.uses.iter().zip(&self.table.features)
    }

    fn column(&self, wanted: &Use) -> &Column {
        &self.table.features[self.uses.binary_search(wanted).expect("the spec has this use")]
    }
}

impl StudySpec {
    /// The spec by which a fitted model reads new rows: only these columns, and every row.
    pub fn for_prediction(&self, uses: impl IntoIterator<Item = Use>) -> StudySpec {
        let table = crate::TableSpec {
            include: Vec::new(),
            subject: None,
            partition_by: Vec::new(),
            ..self.table.clone()
        };
        StudySpec { table, uses: uses.into_iter().collect() }
    }
}
