//! A run's durable state: rounds in SQLite, and the latest tensors in a safetensors file beside it.
//!
//! A commit writes the tensors under a new name, then points the database at them in one
//! transaction. A crash or a full disk at any moment leaves the previous commit whole.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fedra_core::{Blueprint, Checkpoint, Error, Flat, Model, Moments, Progress, Result, Round};
use fedra_store::{files, model_file};
use rusqlite::{Connection, OptionalExtension};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::database;

pub const DATABASE: &str = "run.sqlite";
const FORMAT: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE rounds (round INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE record (entry INTEGER PRIMARY KEY, line TEXT NOT NULL);";

/// The latest commit, but for its tensors.
#[derive(Serialize, Deserialize)]
struct Head {
    /// Numbers the file of tensors.
    serial: u64,
    blueprint: Arc<Blueprint>,
    progress: Progress,
    has_best: bool,
    /// The best model's own, where it differs, as that of a forest with fewer trees does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    best_blueprint: Option<Arc<Blueprint>>,
    /// Of the file of tensors.
    #[serde(default)]
    checksum: Option<u32>,
}

pub struct Store {
    folder: PathBuf,
    database: Connection,
    _lock: File,
}

impl Store {
    /// Opens or creates the store in `folder`. `None` if another process has it.
    pub fn open(folder: &Path) -> Result<Option<Store>> {
        let run = folder.parent().unwrap_or(folder);
        fs::create_dir_all(run).map_err(Error::cannot("create", run))?;
        // It may hold the state of correlated noise, and simulated clients' own tensors.
        fedra_store::keys::create_private_folder(folder)?;
        let Some(lock) = files::lock(&folder.join("lock"))? else { return Ok(None) };
        let database = database::open(&folder.join(DATABASE), FORMAT, SCHEMA)?;
        Ok(Some(Store { folder: folder.to_owned(), database, _lock: lock }))
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let json = self.database.query_row("SELECT json FROM facts WHERE name = ?", [name], |row| row.get(0));
        let json: Option<String> = json.optional().map_err(self.cannot("read"))?;
        json.map(|json| serde_json::from_str(&json)).transpose().map_err(self.cannot("read"))
    }

    pub fn put(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value).expect("facts are plain data");
        let outcome = self.database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, json));
        outcome.map(drop).map_err(self.cannot("write"))
    }

    /// Forgets everything. Only for a run that has no round to lose.
    pub fn clear(&self) -> Result<()> {
        self.database.execute_batch("DELETE FROM record; DELETE FROM facts").map_err(self.cannot("write"))
    }

    pub fn progress(&self) -> Result<Option<Progress>> {
        Ok(self.get::<Head>("head")?.map(|head| head.progress))
    }

    pub fn rounds(&self) -> Result<Vec<Round>> {
        let lines = self.texts("SELECT json FROM rounds ORDER BY round")?;
        lines.iter().map(|line| serde_json::from_str(line).map_err(self.cannot("read"))).collect()
    }

    /// The lines of a deployed run's signed record.
    pub fn record(&self) -> Result<Vec<String>> {
        self.texts("SELECT line FROM record ORDER BY entry")
    }

    pub fn extend_record(&self, line: &str) -> Result<()> {
        self.database
            .execute("INSERT INTO record (line) VALUES (?)", [line])
            .map(drop)
            .map_err(self.cannot("write"))
    }

    fn texts(&self, query: &str) -> Result<Vec<String>> {
        let texts = self
            .database
            .prepare(query)
            .and_then(|mut query| query.query_map([], |row| row.get(0))?.collect());
        texts.map_err(self.cannot("read"))
    }

    /// Stores a checkpoint with the rounds since the last. What `also` writes is part of the commit.
    pub fn commit<'a>(
        &self,
        state: &Checkpoint,
        rounds: impl Iterator<Item = &'a Round>,
        also: impl FnOnce(&Store) -> Result<()>,
    ) -> Result<()> {
        let serial = self.get::<Head>("head")?.map_or(0, |head| head.serial + 1);
        let path = self.tensors_path(serial);
        let best = state.best.as_ref().map(|best| ("best", best.values()));
        let control = Flat { narrow: state.model.companion.clone(), wide: Vec::new() };
        let flats = [
            ("control", &control),
            ("model", state.model.values()),
            ("first", &state.moments.first),
            ("second", &state.moments.second),
        ];
        let noise = Some(Flat { narrow: Vec::new(), wide: state.moments.noise.clone() })
            .filter(|it| !it.wide.is_empty());
        let optional = best.into_iter().chain(noise.iter().map(|noise| ("noise", noise)));
        model_file::write_tensors(&path, flats.into_iter().chain(optional).flat_map(views), None)?;

        let checksum = Some(checksum(state));
        let transaction = self.database.unchecked_transaction().map_err(self.cannot("write"))?;
        for round in rounds {
            let json = serde_json::to_string(round).expect("a round is plain data");
            transaction
                .execute("INSERT INTO rounds VALUES (?, ?)", (round.round, json))
                .map_err(self.cannot("write"))?;
        }
        let (blueprint, progress) = (state.model.blueprint().clone(), state.progress.clone());
        let best_blueprint =
            state.best.as_ref().map(|best| best.blueprint().clone()).filter(|it| *it != blueprint);
        self.put(
            "head",
            &Head { serial, blueprint, progress, has_best: best.is_some(), best_blueprint, checksum },
        )?;
        also(self)?;
        transaction.commit().map_err(self.cannot("write"))?;

        self.remove_all_but(&path)
    }

    /// Whatever else is here was left by an earlier commit or a crash, and may hold noise that must be forgotten.
    fn remove_all_but(&self, path: &Path) -> Result<()> {
        let is_state = |file: &Path| {
            file.file_name()
                .is_some_and(|name| name == "lock" || name.to_string_lossy().starts_with(DATABASE))
        };
        for stale in files::children(&self.folder)?
            .into_iter()
            .filter(|file| *file != path && file.is_file() && !is_state(file))
        {
            let _ = fs::remove_file(stale);
        }
        Ok(())
    }

    pub fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        let Some(Head { serial, blueprint, progress, has_best, best_blueprint, checksum: stated }) =
            self.get("head")?
        else {
            return Ok(None);
        };
        let path = self.tensors_path(serial);
        let bytes = fs::read(&path).map_err(Error::cannot("read", &path))?;
        let tensors = SafeTensors::deserialize(&bytes).map_err(Error::cannot("read", &path))?;
        let bytes_of = |name: String| {
            tensors.tensor(&name).map(|view| view.data()).map_err(Error::cannot("read", &path))
        };
        let flat = |name: &str| -> Result<Flat> {
            Ok(Flat {
                narrow: bytemuck::pod_collect_to_vec(bytes_of(format!("{name}.narrow"))?),
                wide: bytemuck::pod_collect_to_vec(bytes_of(format!("{name}.wide"))?),
            })
        };
        let model =
            |name, blueprint| Model::new(blueprint, flat(name)?).map_err(Error::cannot("read", &path));
        let mut latest = model("model", blueprint.clone())?;
        latest.companion = flat("control")?.narrow;
        let checkpoint = Checkpoint {
            model: latest.into(),
            moments: Arc::new(Moments {
                first: flat("first")?,
                second: flat("second")?,
                noise: flat("noise").unwrap_or_default().wide,
            }),
            best: has_best
                .then(|| model("best", best_blueprint.unwrap_or(blueprint)))
                .transpose()?
                .map(Arc::new),
            progress,
        };
        if stated.is_some_and(|stated| stated != checksum(&checkpoint)) {
            return Err(files::damaged(&path));
        }
        self.remove_all_but(&path).map(|()| Some(checkpoint))
    }

    fn tensors_path(&self, serial: u64) -> PathBuf {
        self.folder.join(format!("checkpoint-{serial}.safetensors"))
    }

    fn cannot<E: std::error::Error + Send + Sync + 'static>(
        &self,
        verb: &'static str,
    ) -> impl Fn(E) -> Error {
        move |cause| Error::cannot(verb, &self.folder.join(DATABASE))(cause)
    }
}

fn checksum(Checkpoint { model, moments, best, .. }: &Checkpoint) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(bytemuck::cast_slice(&model.companion));
    sum.update(bytemuck::cast_slice(&moments.noise));
    for flat in [model.values(), &moments.first, &moments.second]
        .into_iter()
        .chain(best.as_deref().map(Model::values))
    {
        sum.update(bytemuck::cast_slice(&flat.narrow));
        sum.update(bytemuck::cast_slice(&flat.wide));
    }
    sum.finalize()
}

fn views<'a>((name, flat): (&str, &'a Flat)) -> [(String, TensorView<'a>); 2] {
    let view =
        |dtype, len, bytes| TensorView::new(dtype, vec![len], bytes).expect("the length is the slice's");
    [
        (format!("{name}.narrow"), view(Dtype::F32, flat.narrow.len(), bytemuck::cast_slice(&flat.narrow))),
        (format!("{name}.wide"), view(Dtype::F64, flat.wide.len(), bytemuck::cast_slice(&flat.wide))),
    ]
}
