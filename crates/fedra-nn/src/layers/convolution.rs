//! A 5×5 convolution with same padding, then 2×2 max pooling and a ReLU.
//!
//! Images enter and leave in PyTorch's order. Inside they are padded and channels-last, so that one line
//! of a patch is one run of memory. Each line of the filters is then a matrix with a row per filter. Only
//! the winner of a pooling window has a gradient, so the backward products are sparse.

use super::pooling::{WINDOW, pool};
use super::{Layer, relu_backward};
use crate::buffer::{Aligned, CHUNK_ROWS, Grid, transpose};
use crate::kernels::correlate::{Correlate, group_size};
use crate::kernels::matrix::Matrix;
use crate::kernels::terms::{Term, TermLists, Terms};
use crate::network::{FILTER_SIDE, Image};
use crate::simd::{InstructionSet, MAX_LANES};

const MARGIN: usize = FILTER_SIDE / 2;

pub struct Convolution {
    set: InstructionSet,
    padding: Padding,
    filters: usize,
    windows: usize,
    /// The layout of one line of every filter. Its padding columns collect junk, but only the first
    /// convolution has any, and that never runs `backward`.
    line: Matrix,
    /// Where each output pixel's patch begins in a padded image, window by window.
    patches: Vec<usize>,
    /// The weights as [`Correlate`] wants them.
    grouped: Aligned,
    /// Every example's padded input.
    images: Aligned,
    /// For every example, window and filter, the pixel that won.
    winners: Vec<u8>,
    // Scratch space for one example.
    responses: Aligned,
    pooled: Aligned,
    image_gradient: Aligned,
    terms: TermLists,
}

impl Convolution {
    pub fn new(set: InstructionSet, image: Image, filters: usize) -> Self {
        let padding = Padding(image);
        let pooled = image.pooled(filters);
        let windows = pooled.height * pooled.width;
        let patches = (0..windows * WINDOW).map(|pixel| {
            let window = pixel / WINDOW;
            let (y, x) = (window / pooled.width * 2 + pixel / 2 % 2, window % pooled.width * 2 + pixel % 2);
            padding.position(y, x)
        });
        Self {
            set,
            padding,
            filters,
            windows,
            line: Matrix::new(set, filters, padding.run()),
            patches: patches.collect(),
            grouped: Aligned::zeros(filters * FILTER_SIDE * padding.run()),
            images: Aligned::zeros(CHUNK_ROWS * padding.size()),
            winners: vec![0; CHUNK_ROWS * pooled.values()],
            responses: Aligned::zeros(WINDOW * pooled.values()),
            pooled: Aligned::zeros(pooled.values()),
            image_gradient: Aligned::zeros(padding.size()),
            terms: TermLists::new(filters, windows),
        }
    }

    fn weight_size(&self) -> usize {
        FILTER_SIDE * self.line.size()
    }

    /// Calls `visit` with each parameter's index in PyTorch's layout and in this layer's.
    fn pair_indices(&self, mut visit: impl FnMut(usize, usize)) {
        let (channels, per_filter) = (self.padding.0.channels, FILTER_SIDE * self.padding.run());
        for y in 0..FILTER_SIDE {
            for panel in self.line.panels() {
                for (offset, column) in panel.columns.clone().enumerate() {
                    let (x, channel) = (column / channels, column % channels);
                    let torch = (channel * FILTER_SIDE + y) * FILTER_SIDE + x;
                    let own = y * self.line.size() + panel.storage.start + offset;
                    (0..self.filters).for_each(|f| visit(torch + f * per_filter, own + f * panel.stride));
                }
            }
        }
        (0..self.filters).for_each(|f| visit(self.filters * per_filter + f, self.weight_size() + f));
    }

    fn group_weights(&mut self, weights: &[f32]) {
        let (size, run) = (group_size(self.set), self.padding.run());
        for (group, grouped) in self.grouped.chunks_exact_mut(FILTER_SIDE * run * size).enumerate() {
            for (y, line) in weights.chunks_exact(self.line.size()).enumerate() {
                for panel in self.line.panels() {
                    let source = &line[panel.storage.start + group * size * panel.stride..];
                    let target = &mut grouped[(y * run + panel.columns.start) * size..];
                    transpose((source, panel.stride), (target, size), size, panel.columns.len());
                }
            }
        }
    }

    /// Lists each filter's non-zero gradients, with the patches that they belong to.
    fn list_terms(&mut self, gradient: &Grid, example: usize) {
        let winners = &self.winners[example * gradient.width..][..gradient.width];
        let (windows, _) = self.patches.as_chunks::<WINDOW>();
        for (filter, gradients) in gradient.row(example).chunks_exact(self.windows).enumerate() {
            let terms = gradients.iter().zip(windows).enumerate().map(|(window, (&factor, patches))| {
                let winner = usize::from(winners[window * self.filters + filter]);
                Term { start: patches[winner % WINDOW], factor }
            });
            self.terms.set(filter, terms);
        }
    }
}

impl Layer for Convolution {
    fn size(&self) -> usize {
        self.weight_size() + self.filters
    }

    fn import(&self, torch: &[f32], own: &mut [f32]) {
        self.pair_indices(|from, to| own[to] = torch[from]);
    }

    fn export(&self, own: &[f32], torch: &mut [f32]) {
        self.pair_indices(|to, from| torch[to] = own[from]);
    }

    fn forward(&mut self, parameters: &[f32], input: &Grid, output: &mut Grid) {
        let (weights, bias) = parameters.split_at(self.weight_size());
        self.group_weights(weights);
        let images = self.images.chunks_exact_mut(self.padding.size());
        let winners = self.winners.chunks_exact_mut(output.width);
        for (example, (image, winners)) in images.zip(winners).take(input.rows).enumerate() {
            self.padding.pad(input.row(example), image);
            self.set.run(Correlate {
                image,
                line_stride: self.padding.line_stride(),
                run: self.padding.run(),
                patches: &self.patches,
                weights: &self.grouped,
                bias,
                responses: &mut self.responses,
            });
            pool(self.set, self.filters, &self.responses, &mut self.pooled, winners);
            let planes = (output.row_mut(example), self.windows);
            transpose((&self.pooled, self.filters), planes, self.windows, self.filters);
        }
    }

    fn backward(&mut self, parameters: &[f32], input: &Grid, gradient: &Grid, input_gradient: &mut Grid) {
        for example in 0..input.rows {
            self.list_terms(gradient, example);
            self.image_gradient.fill(0.0);
            for (y, line) in parameters[..self.weight_size()].chunks_exact(self.line.size()).enumerate() {
                self.line.scatter(
                    line,
                    &self.terms,
                    &mut self.image_gradient[y * self.padding.line_stride()..],
                );
            }
            self.padding.crop(&self.image_gradient, input_gradient.row_mut(example));
        }
        relu_backward(self.set, input, input_gradient);
    }

    fn accumulate(&mut self, input: &Grid, gradient: &Grid, sums: &mut [f32]) {
        let (weights, bias) = sums.split_at_mut(self.weight_size());
        for example in 0..input.rows {
            self.list_terms(gradient, example);
            let image = &self.images[example * self.padding.size()..];
            for (y, line) in weights.chunks_exact_mut(self.line.size()).enumerate() {
                self.line.gather(line, &self.terms, &image[y * self.padding.line_stride()..]);
            }
            for (filter, bias) in bias.iter_mut().enumerate() {
                *bias += self.terms.of(filter).map(|term| term.factor).sum::<f32>();
            }
        }
    }
}

/// The layout of an image with its channels last and a margin of zeros around it.
#[derive(Clone, Copy)]
struct Padding(Image);

impl Padding {
    /// Values in one line of a patch.
    fn run(self) -> usize {
        FILTER_SIDE * self.0.channels
    }

    fn line_stride(self) -> usize {
        (self.0.width + 2 * MARGIN) * self.0.channels
    }

    /// Includes room for the last run to be read in whole vectors.
    fn size(self) -> usize {
        ((self.0.height + 2 * MARGIN) * self.line_stride()).next_multiple_of(MAX_LANES) + MAX_LANES
    }

    /// Where a pixel lies, counting from the margin's corner.
    fn position(self, y: usize, x: usize) -> usize {
        y * self.line_stride() + x * self.0.channels
    }

    fn pad(self, planes: &[f32], padded: &mut [f32]) {
        let Image { channels, height, width } = self.0;
        for y in 0..height {
            let line = &mut padded[self.position(y + MARGIN, MARGIN)..];
            transpose((&planes[y * width..], height * width), (line, channels), channels, width);
        }
    }

    fn crop(self, padded: &[f32], planes: &mut [f32]) {
        let Image { channels, height, width } = self.0;
        for y in 0..height {
            let line = &padded[self.position(y + MARGIN, MARGIN)..];
            transpose((line, channels), (&mut planes[y * width..], height * width), width, channels);
        }
    }
}
