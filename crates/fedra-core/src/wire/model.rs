//! A model as a frame.

use std::io::Read;
use std::sync::Arc;

use fedra_privacy::Digest;

use super::{
    Framed, MAX_MESSAGE_BYTES, WireError, read_end, read_head, read_packed, read_values, write_head,
};
use crate::error::Error;
use crate::model::{Blueprint, Coarse, Flat, Model};

#[derive(prost::Message)]
struct ModelHead {
    /// The blueprint, as JSON.
    #[prost(string, tag = "1")]
    blueprint: String,
    /// The width of a rounded model's levels, or zero.
    #[prost(uint32, tag = "2")]
    bits: u32,
    /// Whether the companion vector follows the values.
    #[prost(bool, tag = "3")]
    has_companion: bool,
}

impl Framed for Model {
    fn head(&self) -> Vec<u8> {
        let blueprint = serde_json::to_string(self.blueprint()).expect("a blueprint is plain data");
        write_head(&ModelHead {
            blueprint,
            has_companion: !self.companion.is_empty(),
            bits: self.coarse.as_ref().map_or(0, |coarse| coarse.levels.bits().into()),
        })
    }

    fn bulk(&self) -> Vec<&[u8]> {
        let wide = bytemuck::cast_slice(&self.values().wide);
        match &self.coarse {
            None => {
                vec![bytemuck::cast_slice(&self.values().narrow), wide, bytemuck::cast_slice(&self.companion)]
            }
            Some(Coarse { floats, levels }) => vec![bytemuck::cast_slice(floats), wide, levels.bytes()],
        }
    }
}

impl Model {
    /// The digest of this model's frame, by which records and masks name it.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| Digest::of([&self.head()[..]].into_iter().chain(self.bulk())))
    }

    /// Reads a frame. `admit` sees the blueprint before any memory is taken for the values.
    pub fn read(
        from: &mut impl Read,
        admit: impl FnOnce(&Blueprint) -> Result<(), Error>,
    ) -> Result<Model, WireError> {
        let ModelHead { blueprint, bits, has_companion } = read_head(from, MAX_MESSAGE_BYTES)?;
        let blueprint: Arc<Blueprint> = serde_json::from_str(&blueprint).map_err(WireError::malformed)?;
        admit(&blueprint).map_err(WireError::malformed)?;
        let layout = &blueprint.layout;
        let (floats, levels) = if bits == 0 { (layout.narrow_len(), 0) } else { Coarse::lens(layout) };
        let (floats, wide) =
            (read_values(from, floats as u64)?, read_values(from, layout.wide_len() as u64)?);
        let model = match bits {
            0 => {
                let companion = read_values(from, if has_companion { floats.len() as u64 } else { 0 })?;
                Model::new(blueprint, Flat { narrow: floats, wide }).map(|mut model| {
                    model.companion = companion;
                    model
                })
            }
            _ => {
                Coarse { floats, levels: read_packed(from, bits, levels as u64)? }.into_model(blueprint, wide)
            }
        };
        read_end(from)?;
        model.map_err(WireError::malformed)
    }
}
