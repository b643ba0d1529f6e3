//! Labelled images in memory.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Images {
    /// Image after image, each by channel, then row, then column.
    pub pixels: Vec<u8>,
    /// A class per image. Empty where images are read for prediction and have none.
    pub labels: Vec<u8>,
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Images {
    pub fn count(&self) -> usize {
        self.pixels.len().checked_div(self.image_size()).unwrap_or(0)
    }

    pub fn image_size(&self) -> usize {
        self.channels * self.height * self.width
    }

    pub fn shape(&self) -> [usize; 3] {
        [self.channels, self.height, self.width]
    }
}

/// A training set and, where there is one, a test set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageFolder {
    pub train: Images,
    pub test: Option<Images>,
}
