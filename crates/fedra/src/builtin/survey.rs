//! The survey by which sites agree on features: first the union of what kinds of values they hold,
//! then the sum of their measurements. Both halves are here, so that they stay in step.

use std::collections::BTreeSet;

use fedra_core::update::{Update, Values};
#[cfg(feature = "coordinator")]
use fedra_core::{form::Form, sum::Totals, update::Shape};
use fedra_data::Draft;
#[cfg(feature = "coordinator")]
use fedra_data::TableSpec;
use serde::{Deserialize, Serialize};

use super::data_error;
use super::dataset::{Contents, Share};
#[cfg(feature = "coordinator")]
use super::shape::{ImageShape, Input};
use super::text::TextShape;
use crate::error::{Error, Result};

pub const FACTS: &str = "facts";
const FIGURES: &str = "figures";
/// IDX labels are bytes.
const MAX_IMAGE_CLASSES: usize = 256;

/// One step of the survey. It travels as JSON in a task's brief.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Question {
    Describe,
    MeasureTable(Box<Draft>),
    CountImages {
        size: [usize; 3],
        classes: usize,
    },
    /// Text needs no agreement, so its whole survey is how many lines there are.
    CountLines(TextShape),
}

/// What the coordinator makes of a step's totals.
#[cfg(feature = "coordinator")]
pub enum Finding {
    Ask(Question),
    Agreed(Input, Vec<String>),
}

impl Question {
    #[cfg(feature = "coordinator")]
    pub fn form(&self) -> Form {
        match self {
            Question::Describe => Form::default().with(FACTS, Shape::Names),
            Question::MeasureTable(draft) => Form::default().with(FIGURES, Shape::Reals(draft.figures())),
            Question::CountImages { classes, .. } => Form::default().with(FIGURES, Shape::Counts(*classes)),
            Question::CountLines(_) => Form::default(),
        }
    }

    /// A client's answer, from its training rows alone.
    pub fn answer(&self, share: &Share) -> Result<Update> {
        let rows = &share.holdout.train;
        let labels =
            |labels: &[u8]| rows.iter().map(|&row| usize::from(labels[row as usize])).collect::<Vec<_>>();
        let (lane, values) = match (self, &share.dataset.contents) {
            (Question::Describe, Contents::Table { table, .. }) => {
                (FACTS, Values::Names(table.describe(rows)))
            }
            (Question::Describe, Contents::Images { train, .. }) => {
                let [channels, height, width] = train.size();
                let classes = labels(&train.images.labels).into_iter().max().map_or(0, |last| last + 1);
                (FACTS, Values::Names([format!("[{channels},{height},{width},{classes}]")].into()))
            }
            (Question::MeasureTable(draft), Contents::Table { table, .. }) => {
                (FIGURES, Values::Reals(table.measure(rows, draft).map_err(data_error)?))
            }
            (
                Question::CountImages { classes: classes @ ..=MAX_IMAGE_CLASSES, .. },
                Contents::Images { train, .. },
            ) => {
                let mut counts = vec![0; *classes];
                labels(&train.images.labels)
                    .into_iter()
                    .filter(|label| label < classes)
                    .for_each(|l| counts[l] += 1);
                (FIGURES, Values::Counts(counts))
            }
            (Question::CountLines(_), Contents::Text { .. }) => return Ok(Update::new(rows.len())),
            _ => return Err(Error::new("the survey asks about another kind of data than this")),
        };
        Ok(Update::new(rows.len()).with(lane, values))
    }

    /// Reads the totals. `table` has the spec and feature names, if the data is a table.
    #[cfg(feature = "coordinator")]
    pub fn conclude(&self, totals: &Totals, table: Option<&(TableSpec, Vec<String>)>) -> Result<Finding> {
        Ok(match (self, table) {
            (Question::Describe, Some((spec, features))) => {
                let draft = Draft::new(spec, features, totals.names(FACTS)).map_err(data_error)?;
                Finding::Ask(Question::MeasureTable(Box::new(draft)))
            }
            (Question::Describe, None) => Finding::Ask(count_images(totals.names(FACTS))?),
            (Question::MeasureTable(draft), _) => {
                let (encoding, warnings) = draft.finish(totals.reals(FIGURES)).map_err(data_error)?;
                Finding::Agreed(Input::Encoding(Box::new(encoding)), warnings)
            }
            (Question::CountImages { size, .. }, _) => {
                let shape = ImageShape { size: *size, class_counts: totals.counts(FIGURES).to_vec() };
                Finding::Agreed(Input::Images(shape), Vec::new())
            }
            (Question::CountLines(shape), _) => Finding::Agreed(Input::Text(shape.clone()), Vec::new()),
        })
    }
}

#[cfg(feature = "coordinator")]
fn count_images(facts: &BTreeSet<String>) -> Result<Question> {
    let claims: Vec<[usize; 4]> = facts.iter().filter_map(|fact| serde_json::from_str(fact).ok()).collect();
    let size =
        only_size(claims.iter().map(|&[channels, height, width, _]| [channels, height, width]).collect())?;
    let classes = claims.iter().map(|claim| claim[3]).max().unwrap_or(0);
    Ok(Question::CountImages { size, classes: classes.clamp(2, MAX_IMAGE_CLASSES) })
}

pub fn only_size(sizes: BTreeSet<[usize; 3]>) -> Result<[usize; 3]> {
    let size = sizes.first().copied().filter(|_| sizes.len() == 1);
    size.ok_or_else(|| {
        Error::new(format!("the sites' images differ in channels, height or width: {sizes:?}"))
    })
}
