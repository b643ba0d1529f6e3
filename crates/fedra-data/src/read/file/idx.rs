//! Images in the IDX format of MNIST.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, panic, thread};

use super::source;
use crate::error::{DataError, Result, fault};
use crate::images::{ImageFolder, Images};
use crate::read::file::EXPANDED_BYTES;

const TRAIN: &[&str] = &["train"];
const TEST: &[&str] = &["t10k", "test"];

impl ImageFolder {
    /// Reads a folder whose files are named as MNIST's are, plain or gzipped.
    pub fn read(folder: &Path) -> Result<Self> {
        let train =
            find(folder, TRAIN, "images")?.ok_or_else(|| no_file(folder, "train-images-idx3-ubyte"))?;
        let test = find(folder, TEST, "images")?;
        let labelled = |images: &Path, set: &[&str]| {
            let labels = find(folder, set, "labels")?;
            read_images(
                images,
                Some(&labels.ok_or_else(|| no_file(folder, &format!("{}-labels-idx1-ubyte", set[0])))?),
            )
        };
        let (train, test_images) = thread::scope(|scope| {
            let reader = test.as_ref().map(|test| scope.spawn(|| labelled(test, TEST)));
            let train = labelled(&train, TRAIN);
            (train, reader.map(|reader| reader.join().unwrap_or_else(|cause| panic::resume_unwind(cause))))
        });
        let images = Self { train: train?, test: test_images.transpose()? };

        if let Some(other) = images.test.as_ref().map(Images::shape).filter(|it| *it != images.train.shape())
        {
            let message =
                format!("the test images are {other:?}, but the training images {:?}", images.train.shape());
            return Err(DataError::new(message).in_file(folder));
        }
        Ok(images)
    }
}

impl Images {
    /// Reads one file of images, or a folder's test set, or else its training set. `labels` is
    /// empty unless a folder has them.
    pub fn read_for_prediction(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return read_images(path, None);
        }
        for set in [TEST, TRAIN] {
            if let Some(images) = find(path, set, "images")? {
                return read_images(&images, find(path, set, "labels")?.as_deref());
            }
        }
        Err(no_file(path, "t10k-images-idx3-ubyte"))
    }
}

/// The file of a set's images or labels. A plain one is preferred to its gzipped twin.
fn find(folder: &Path, set: &[&str], content: &str) -> Result<Option<PathBuf>> {
    let unreadable = |error| DataError::unreadable(error).in_file(folder);
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let words: Vec<&str> = name.strip_suffix(".gz").unwrap_or(&name).split(['-', '.', '_']).collect();
        if let [.., found_set, found_content, format, "ubyte"] = words[..]
            && set.contains(&found_set)
            && found_content == content
            && format.starts_with("idx")
            && !name.starts_with('.')
            && path.is_file()
        {
            found.push((words[..words.len() - 4].join("-"), name.ends_with(".gz"), path));
        }
    }
    found.sort();
    if found.windows(2).any(|pair| pair[0].0 != pair[1].0) {
        return Err(DataError::new("holds several data sets")
            .with_help("give each its own folder")
            .in_file(folder));
    }
    Ok(found.into_iter().next().map(|(.., path)| path))
}

fn no_file(folder: &Path, name: &str) -> DataError {
    fault!("has no file named like `{name}` or `{name}.gz`").in_file(folder)
}

fn read_images(path: &Path, labels_path: Option<&Path>) -> Result<Images> {
    let (sizes, pixels) = read_array(path).map_err(|error| error.in_file(path))?;
    let (count, channels, height, width, pixels) = match sizes[..] {
        [count, height, width] => (count, 1, height, width, pixels),
        [count, height, width, channels @ 1..=4] if height > 4 => {
            (count, channels, height, width, channels_first(pixels, channels, height * width))
        }
        [count, channels, height, width] => (count, channels, height, width, pixels),
        _ => {
            return Err(fault!("holds an array of shape {sizes:?}, not images").in_file(path));
        }
    };
    let mut labels = Vec::new();
    if let Some(labels_path) = labels_path {
        let sizes;
        (sizes, labels) = read_array(labels_path).map_err(|error| error.in_file(labels_path))?;
        if sizes != [count] {
            let message =
                format!("holds an array of shape {sizes:?}, not a label for each of {count} images");
            return Err(DataError::new(message).in_file(labels_path));
        }
    }
    Ok(Images { pixels, labels, channels, height, width })
}

fn channels_first(mut pixels: Vec<u8>, channels: usize, area: usize) -> Vec<u8> {
    let mut interleaved = vec![0; channels * area];
    for image in pixels.chunks_exact_mut(channels * area) {
        interleaved.copy_from_slice(image);
        for (index, &value) in interleaved.iter().enumerate() {
            image[index % channels * area + index / channels] = value;
        }
    }
    pixels
}

/// Returns the size of each dimension, none of them zero, and the values.
fn read_array(path: &Path) -> Result<(Vec<usize>, Vec<u8>)> {
    let (magic, file) = source::open(path)?;
    let mut bytes = source::decompressed(magic, file)?;
    let mut word = || {
        let mut word = [0; 4];
        bytes.read_exact(&mut word).map(|()| word).map_err(DataError::unreadable)
    };
    let [0, 0, 8, dimensions @ 1..=4] = word()? else {
        return Err(DataError::new("is not an IDX file of unsigned bytes"));
    };
    let sizes: Vec<u32> =
        (0..dimensions).map(|_| word().map(u32::from_be_bytes)).collect::<Result<_, _>>()?;
    let length = sizes.iter().map(|&size| u64::from(size)).fold(1, u64::saturating_mul);
    if !(1..EXPANDED_BYTES).contains(&length) {
        return Err(fault!("claims the shape {sizes:?}, which is empty or over 4 GiB"));
    }
    // The header is believed only so far. Past that, memory grows with what is really there.
    let mut values = Vec::with_capacity(length.min(256 << 20) as usize + 1);
    bytes.take(length + 1).read_to_end(&mut values).map_err(DataError::unreadable)?;
    if values.len() as u64 != length {
        let fault = if (values.len() as u64) < length { "is cut short" } else { "is too long" };
        return Err(
            fault!("{fault} for the shape {sizes:?} in its header").with_help("copy or download it again")
        );
    }
    Ok((sizes.into_iter().map(|size| size as usize).collect(), values))
}
