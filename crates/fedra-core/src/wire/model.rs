//! A model as a frame.

use std::io::Read;
use std::sync::Arc;

use fedra_privacy::Digest;

use super::{Framed, WireError, read_end, read_head, read_values, write_head};
use crate::model::{Blueprint, Flat, Model};

#[derive(prost::Message)]
struct ModelHead {
    /// The blueprint, as JSON.
    #[prost(string, tag = "1")]
    blueprint: String,
}

impl Framed for Model {
    fn head(&self) -> Vec<u8> {
        let blueprint = serde_json::to_string(self.blueprint()).expect("a blueprint is plain data");
        write_head(&ModelHead { blueprint })
    }

    fn bulk(&self) -> Vec<&[u8]> {
        vec![bytemuck::cast_slice(&self.values().narrow), bytemuck::cast_slice(&self.values().wide)]
    }
}

impl Model {
    /// The digest of this model's frame, by which records name it.
    pub fn digest(&self) -> Digest {
        Digest::of([&self.head()[..]].into_iter().chain(self.bulk()))
    }

    /// Reads a frame. `admit` sees the blueprint before any memory is taken for the values.
    pub fn read(
        from: &mut impl Read,
        admit: impl FnOnce(&Blueprint) -> Result<(), String>,
    ) -> Result<Model, WireError> {
        let head: ModelHead = read_head(from, super::MAX_MESSAGE_BYTES)?;
        let blueprint: Blueprint = serde_json::from_str(&head.blueprint).map_err(WireError::malformed)?;
        admit(&blueprint).map_err(WireError::malformed)?;
        let narrow = read_values(from, blueprint.layout.narrow_len() as u64)?;
        let wide = read_values(from, blueprint.layout.wide_len() as u64)?;
        read_end(from)?;
        Model::new(Arc::new(blueprint), Flat { narrow, wide }).map_err(WireError::malformed)
    }
}
