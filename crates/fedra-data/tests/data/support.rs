use std::io::Write;
use std::path::{Path, PathBuf};

use fedra_data::{DataError, Draft, Encoded, Encoding, Table, TableSpec, Task};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde_json::Value;
use tempfile::NamedTempFile;

pub fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// A binary task on `y` that hides nothing, with some fields replaced.
pub fn spec(changes: Value) -> TableSpec {
    let mut spec =
        serde_json::to_value(TableSpec { min_count: 1, ..TableSpec::new(Task::Binary, "y") }).unwrap();
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    serde_json::from_value(spec).unwrap()
}

pub fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn hospitals() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/hospitals");
    ["cleveland", "hungary", "long-beach", "switzerland"]
        .map(|name| folder.join(format!("{name}.csv")))
        .into()
}

pub fn read(content: impl AsRef<[u8]>, spec: &TableSpec) -> Result<Table, DataError> {
    Table::read(&file(content).path(), spec)
}

pub fn all_rows(table: &Table) -> Vec<u32> {
    (0..table.rows() as u32).collect()
}

#[derive(Debug)]
pub struct Federation {
    pub encoding: Encoding,
    pub warnings: Vec<String>,
    pub sites: Vec<Encoded>,
}

impl Federation {
    /// Surveys the tables, training on all their rows, and encodes them.
    pub fn of(tables: &[Table], spec: &TableSpec) -> Result<Self, DataError> {
        let facts = tables.iter().flat_map(|table| table.describe(&all_rows(table))).collect();
        let draft = Draft::new(spec, &tables[0].feature_names(), &facts)?;
        let mut totals = vec![0.0; draft.figures()];
        for table in tables {
            let figures = table.measure(&all_rows(table), &draft)?;
            assert_eq!(figures.len(), totals.len());
            totals.iter_mut().zip(figures).for_each(|(total, figure)| *total += figure);
        }
        let (encoding, warnings) = draft.finish(&totals)?;
        let sites = tables.iter().map(|table| table.encode(&encoding)).collect::<Result<_, _>>()?;
        Ok(Self { encoding, warnings, sites })
    }

    pub fn inputs(&self, site: usize) -> Vec<f32> {
        dense(&self.sites[site], &self.encoding)
    }

    /// Everything that decides the model.
    pub fn outcome(&self) -> (String, Vec<[Vec<f32>; 2]>) {
        let rows = self.sites.iter().map(|site| [dense(site, &self.encoding), site.targets.clone()]);
        (serde_json::to_string(&self.encoding).unwrap(), rows.collect())
    }
}

pub fn federate(files: &[impl AsRef<[u8]>], spec: &TableSpec) -> Result<Federation, DataError> {
    Federation::of(&files.iter().map(|content| read(content, spec)).collect::<Result<Vec<_>, _>>()?, spec)
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, phrases: &[&str]) {
    let text = text.to_string();
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in: {text}");
    }
}

/// Every input of every row.
pub fn dense(Encoded { inputs, .. }: &Encoded, encoding: &Encoding) -> Vec<f32> {
    let mut values = vec![0.0; inputs.rows() * encoding.width()];
    for (row, cells) in values.chunks_mut(encoding.width()).zip(inputs.cells.chunks(inputs.places.len())) {
        for (&cell, place) in cells.iter().zip(&inputs.places) {
            row[place.unwrap_or(cell) as usize] = place.map_or(1.0, |_| f32::from_bits(cell));
        }
    }
    values
}
