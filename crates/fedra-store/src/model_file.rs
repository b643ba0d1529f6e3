//! `model.safetensors`: the weights as PyTorch names them, with Fedra's description as metadata.

use std::collections::HashMap;
use std::path::Path;

use fedra_core::{Dtype, Error, Model, Result, Weights, error, printable, tensor_from_bytes};
use safetensors::tensor::TensorView;
use safetensors::{Dtype as Stored, SafeTensors};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{files, names};

const FORMAT: u32 = 1;
/// The only metadata key, because the library writes several in an order that varies.
const METADATA_KEY: &str = "fedra";

const DTYPES: [(Dtype, Stored); 10] = [
    (Dtype::F32, Stored::F32),
    (Dtype::F64, Stored::F64),
    (Dtype::F16, Stored::F16),
    (Dtype::Bf16, Stored::BF16),
    (Dtype::I8, Stored::I8),
    (Dtype::I16, Stored::I16),
    (Dtype::I32, Stored::I32),
    (Dtype::I64, Stored::I64),
    (Dtype::U8, Stored::U8),
    (Dtype::Bool, Stored::BOOL),
];

#[derive(Serialize, Deserialize)]
struct Metadata<'a> {
    format: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lacks_personal: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    untrained: Option<Vec<u32>>,
    /// Of the tensors, in a file of state. The record vouches for a model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    checksum: Option<u32>,
    #[serde(borrow)]
    model: Option<&'a RawValue>,
}

pub struct ModelFile {
    pub weights: Weights,
    /// The description of a built-in model, if the file has one.
    pub description: Option<String>,
    pub marks: Marks,
}

/// What a file says about the parts of its model that were not trained.
#[derive(Default)]
pub struct Marks {
    /// Whether some tensors are untrained, because each client kept its own.
    pub lacks_personal: bool,
    /// A table's inputs that no training row switched on, in ascending order, if they are known.
    pub untrained: Option<Vec<u32>>,
}

/// The model in `folder` to predict with.
pub fn to_use(folder: &Path) -> std::path::PathBuf {
    Some(folder.join(names::PERSONAL_MODEL))
        .filter(|personal| personal.exists())
        .unwrap_or_else(|| folder.join(names::MODEL))
}

pub fn write(path: &Path, model: &Model, marks: Marks) -> Result<()> {
    write_tensors(
        path,
        views(&model.to_weights()),
        Some(metadata(&model.blueprint().description, marks, None)),
    )
}

/// The bytes of a file of these tensors, without a description.
pub fn to_bytes(weights: &Weights) -> Vec<u8> {
    safetensors::serialize(views(weights), Some(metadata("", Marks::default(), Some(checksum(weights)))))
        .expect("tensors fit their shapes")
}

fn metadata(
    description: &str,
    Marks { lacks_personal, untrained }: Marks,
    checksum: Option<u32>,
) -> HashMap<String, String> {
    let metadata = Metadata {
        format: FORMAT,
        lacks_personal,
        untrained,
        checksum,
        model: serde_json::from_str(description).ok(),
    };
    HashMap::from([(METADATA_KEY.to_owned(), serde_json::to_string(&metadata).expect("plain data"))])
}

fn checksum(weights: &Weights) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    for (name, tensor) in weights {
        sum.update(format!("{name} {} {:?}", tensor.dtype(), tensor.shape()).as_bytes());
        sum.update(tensor.bytes());
    }
    sum.finalize()
}

fn views(weights: &Weights) -> impl Iterator<Item = (&String, TensorView<'_>)> {
    weights.iter().map(|(name, tensor)| {
        let (_, stored) =
            DTYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()).expect("every type is listed");
        (
            name,
            TensorView::new(*stored, tensor.shape().to_vec(), tensor.bytes())
                .expect("a tensor fits its shape"),
        )
    })
}

pub fn write_tensors<'a>(
    path: &Path,
    views: impl IntoIterator<Item = (impl AsRef<str> + Ord + std::fmt::Display, TensorView<'a>)>,
    metadata: Option<HashMap<String, String>>,
) -> Result<()> {
    files::replace(path, |draft| {
        // The library's file is private to its owner, unlike any other that the user creates.
        let usual = std::fs::File::create(draft)?.metadata()?.permissions();
        safetensors::serialize_to_file(views, metadata, draft).map_err(std::io::Error::other)?;
        std::fs::set_permissions(draft, usual)
    })
}

pub fn read(path: &Path) -> Result<ModelFile> {
    from_bytes(&std::fs::read(path).map_err(Error::cannot("read", path))?, path)
}

/// Errors name the `path`.
pub fn from_bytes(bytes: &[u8], path: &Path) -> Result<ModelFile> {
    let damaged = |cause: &dyn std::fmt::Display| {
        error!("{} is not a model that Fedra can read: {}", path.display(), printable(&cause.to_string()))
    };
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(|cause| damaged(&cause))?;
    let (mut description, mut marks, mut stated) = (None, Marks::default(), None);
    if let Some(text) = header.metadata().as_ref().and_then(|all| all.get(METADATA_KEY)) {
        let metadata: Metadata = serde_json::from_str(text).map_err(|cause| damaged(&cause))?;
        if metadata.format > FORMAT {
            return Err(damaged(&format!("it has format {}", metadata.format)).help("upgrade Fedra"));
        }
        (marks.lacks_personal, marks.untrained, stated) =
            (metadata.lacks_personal, metadata.untrained, metadata.checksum);
        description = metadata.model.map(|raw| raw.get().to_owned());
    }
    let mut weights = Weights::new();
    for (name, view) in SafeTensors::deserialize(bytes).map_err(|cause| damaged(&cause))?.iter() {
        let known = DTYPES.iter().find(|(_, stored)| *stored == view.dtype());
        let (dtype, _) =
            known.ok_or_else(|| damaged(&format!("tensor `{name}` has type {}", view.dtype())))?;
        weights.insert(name.to_owned(), tensor_from_bytes(*dtype, view.shape(), view.data()));
    }
    if stated.is_some_and(|stated| stated != checksum(&weights)) {
        return Err(files::damaged(path));
    }
    Ok(ModelFile { weights, description, marks })
}
