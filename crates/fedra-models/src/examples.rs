//! Examples that a program holds in memory.

use std::sync::Arc;

use fedra_core::{Error, Result};
use fedra_data::{Images, Origin, Rows};
use fedra_privacy::Digest;

/// Examples in memory, for a built-in model to train on or to predict for.
pub struct Examples(pub(crate) Held);

pub(crate) enum Held {
    Rows(Rows),
    Images(Arc<Images>),
}

impl Examples {
    /// A table, or text. Each cell is written as in a CSV file, and is read as the job's `[data]` says.
    pub fn table(
        columns: impl IntoIterator<Item = impl ToString>,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = impl ToString>>,
    ) -> Examples {
        Examples(Held::Rows(Rows { columns: texts(columns), cells: rows.into_iter().map(texts).collect() }))
    }

    /// Images of one `size`, which is channels, height and width. `pixels` has image after image, in that
    /// order. `labels` has the class of each, and may be empty for images that are only to be predicted.
    pub fn images(size: [usize; 3], pixels: Vec<u8>, labels: Vec<u8>) -> Result<Examples> {
        let each = size.iter().try_fold(1usize, |product, &side| product.checked_mul(side)).unwrap_or(0);
        let count = pixels.len().checked_div(each).filter(|count| count * each == pixels.len());
        let Some(count) = count.filter(|count| (1..=u32::MAX as usize).contains(count)) else {
            return Err(Error::invalid_data(format!(
                "{} pixels do not make images of size {size:?}",
                pixels.len()
            )));
        };
        if !labels.is_empty() && labels.len() != count {
            return Err(Error::invalid_data(format!(
                "there are {count} images, but {} labels",
                labels.len()
            )));
        }
        let [channels, height, width] = size;
        Ok(Examples(Held::Images(Arc::new(Images { pixels, labels, channels, height, width }))))
    }
}

fn texts(cells: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    cells.into_iter().map(|cell| cell.to_string()).collect()
}

#[derive(Clone, Copy)]
pub enum Supply<'a> {
    #[cfg(feature = "tables")]
    Path(&'a std::path::Path),
    Memory(&'a Examples),
    /// Only to predict for.
    Columns(&'a fedra_data::Columns),
}

impl<'a> Supply<'a> {
    /// What messages call it.
    pub fn name(self) -> &'a std::path::Path {
        match self {
            #[cfg(feature = "tables")]
            Supply::Path(path) => path,
            Supply::Memory(_) | Supply::Columns(_) => "examples".as_ref(),
        }
    }

    /// Whether its rows are elsewhere than in its own bytes: it is a table file, or a folder with folders.
    pub fn is_indirect(self) -> bool {
        match self {
            #[cfg(feature = "tables")]
            Supply::Path(path) => fedra_data::is_table_file(path) || path.is_dir(),
            Supply::Memory(_) | Supply::Columns(_) => false,
        }
    }

    /// Changes when the data does.
    pub fn digest(self) -> Result<Digest> {
        Ok(match self {
            #[cfg(feature = "tables")]
            Supply::Path(path) => fedra_store::files::digest(path)?,
            Supply::Columns(_) => unreachable!("no run reads these"),
            Supply::Memory(Examples(Held::Images(images))) => {
                Digest::of([&images.pixels[..], &images.labels])
            }
            Supply::Memory(Examples(Held::Rows(Rows { columns, cells }))) => Digest::of(
                columns.iter().chain(cells.iter().flatten()).flat_map(|cell| [cell.as_bytes(), &[0]]),
            ),
        })
    }

    pub fn rows(&self) -> Result<&dyn Origin> {
        match self {
            #[cfg(feature = "tables")]
            Supply::Path(path) => Ok(path),
            Supply::Memory(Examples(Held::Rows(rows))) => Ok(rows),
            Supply::Columns(columns) => Ok(*columns),
            Supply::Memory(_) => {
                Err(Error::invalid_data("the model takes a table, but the examples are images"))
            }
        }
    }

    /// Images to predict for, with or without labels.
    pub(crate) fn images(self) -> Result<Arc<Images>> {
        match self {
            #[cfg(feature = "tables")]
            Supply::Path(path) => Images::read_for_prediction(path).map(Arc::new).map_err(data_error),
            Supply::Memory(Examples(Held::Images(images))) => Ok(images.clone()),
            Supply::Memory(_) | Supply::Columns(_) => {
                Err(Error::invalid_data("the model takes images, but the examples are a table"))
            }
        }
    }

    /// Labelled images to train on, and their own test set if they have one.
    pub(crate) fn labelled_images(self) -> Result<(Arc<Images>, Option<Images>)> {
        #[cfg(feature = "tables")]
        if let Supply::Path(path) = self {
            let folder = fedra_data::ImageFolder::read(path).map_err(data_error)?;
            return Ok((folder.train.into(), folder.test));
        }
        let images = self.images()?;
        if images.labels.is_empty() {
            return Err(Error::invalid_data("the images have no labels to train on"));
        }
        Ok((images, None))
    }
}

/// A data error names its own file, line and remedy.
pub fn data_error(error: fedra_data::DataError) -> Error {
    Error::invalid_data(&error).because(error)
}
