//! Labelled images in memory.

/// Images of one size, with their classes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Images {
    /// Image after image, each by channel, then row, then column.
    pub pixels: Vec<u8>,
    /// A class per image. Empty where images are read for prediction and have none.
    pub labels: Vec<u8>,
    /// Channels per image.
    pub channels: usize,
    /// Rows per channel.
    pub height: usize,
    /// Pixels per row.
    pub width: usize,
}

impl Images {
    /// The number of images.
    pub fn count(&self) -> usize {
        self.pixels.len().checked_div(self.image_size()).unwrap_or(0)
    }

    /// The number of values in one image.
    pub fn image_size(&self) -> usize {
        self.channels * self.height * self.width
    }
}

/// A training set and, where there is one, a test set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageFolder {
    /// The images to train on.
    pub train: Images,
    /// The images to score on.
    pub test: Option<Images>,
}
