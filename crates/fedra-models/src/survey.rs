//! The survey by which sites agree on features: first the union of what kinds of values they hold,
//! then the sum of their measurements. Both halves are here, so that they stay in step.

use std::collections::BTreeSet;

use fedra_core::{Result, Shape, Shapes, Totals, Update, Values, bail, error};
use fedra_data::{Draft, TableSpec};
use fedra_job::Job;
use fedra_trees::{Window, count_on_grid};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::dataset::{Contents, Share};
use crate::examples::data_error;
use crate::shape::{ImageShape, Input, TextShape};

pub const FACTS: &str = "facts";
pub const FIGURES: &str = "figures";
pub const FLOW: &str = "flow";
pub const GRID: &str = "grid";
/// IDX labels are bytes.
const MAX_IMAGE_CLASSES: usize = 256;

/// One step of the survey. It travels as JSON in a task's brief.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SurveyStep {
    Describe,
    MeasureTable(Box<Draft>),
    CountImages {
        size: [usize; 3],
        classes: usize,
    },
    /// Text needs no agreement, so its whole survey is how many lines there are.
    CountLines(TextShape),
    /// A saved model needs no agreement either, which leaves the rows that the job's conditions keep.
    Flow,
    /// For trees, the windows to count each feature's numbers in, and then the label's.
    Grid(Vec<Vec<Window>>),
}

/// What the coordinator makes of a step's totals.
pub enum Finding {
    Ask(SurveyStep),
    Agreed(Input, Vec<String>),
}

impl SurveyStep {
    pub fn shapes(&self, job: &Job) -> Shapes {
        let flow = match job.settings.data.include.0.len() {
            0 => Shapes::default(),
            conditions => Shapes::default().with(FLOW, Shape::Counts(conditions + 1)),
        };
        match self {
            SurveyStep::Describe => Shapes::default().with(FACTS, Shape::Names),
            SurveyStep::MeasureTable(draft) => flow.with(FIGURES, Shape::Reals(draft.figures())),
            SurveyStep::CountImages { classes, .. } => flow.with(FIGURES, Shape::Counts(*classes)),
            SurveyStep::CountLines(_) | SurveyStep::Flow => flow,
            SurveyStep::Grid(columns) => Shapes::default()
                .with(GRID, Shape::Integers(columns.iter().flatten().map(|it| it.pieces()).sum())),
        }
    }

    /// A client's answer, from its training rows alone.
    pub fn answer(&self, share: &Share) -> Result<Update> {
        let rows = &share.holdout.train;
        let labels =
            |labels: &[u8]| rows.iter().map(|&row| usize::from(labels[row as usize])).collect::<Vec<_>>();
        let flow = Some(share.dataset.flow())
            .filter(|flow| !flow.is_empty() && !matches!(self, SurveyStep::Describe));
        let with_flow = |update: Update| {
            flow.into_iter().fold(update, |update, flow| update.with(FLOW, Values::Counts(flow)))
        };
        let (lane, values) = match (self, &share.dataset.contents) {
            (SurveyStep::Describe, Contents::Table { table, .. }) => {
                (FACTS, Values::Names(table.describe(rows)))
            }
            (SurveyStep::Describe, Contents::Images { train, .. }) => {
                let [channels, height, width] = train.images.shape();
                let classes = labels(&train.images.labels).into_iter().max().map_or(0, |last| last + 1);
                (FACTS, Values::Names([format!("[{channels},{height},{width},{classes}]")].into()))
            }
            (SurveyStep::MeasureTable(draft), Contents::Table { table, .. }) => {
                (FIGURES, Values::Reals(table.measure(rows, draft).map_err(data_error)?))
            }
            (
                SurveyStep::CountImages { classes: classes @ ..=MAX_IMAGE_CLASSES, .. },
                Contents::Images { train, .. },
            ) => {
                let mut counts = vec![0; *classes];
                labels(&train.images.labels)
                    .into_iter()
                    .filter(|label| label < classes)
                    .for_each(|l| counts[l] += 1);
                (FIGURES, Values::Counts(counts))
            }
            (SurveyStep::CountLines(_), Contents::Text { .. }) => return Ok(Update::new(rows.len())),
            (SurveyStep::Flow, _) => return Ok(with_flow(Update::new(0))),
            (SurveyStep::Grid(columns), Contents::Table { table, .. }) => {
                let each = table
                    .numbers()
                    .into_par_iter()
                    .zip(columns)
                    .map(|(numbers, windows)| count_on_grid(numbers, rows, windows));
                let counts = each
                    .collect::<Option<Vec<_>>>()
                    .ok_or_else(|| error!("the survey's grid is malformed"))?;
                return Ok(Update::new(0).with(GRID, Values::Integers(counts.concat())));
            }
            _ => bail!("the survey asks about another kind of data than this"),
        };
        Ok(with_flow(Update::new(rows.len()).with(lane, values)))
    }

    /// Reads the totals. `table` has the spec and feature names, if the data is a table.
    pub fn conclude(&self, totals: &Totals, table: Option<&(TableSpec, Vec<String>)>) -> Result<Finding> {
        Ok(match (self, table) {
            (SurveyStep::Describe, Some((spec, features))) => {
                let draft = Draft::new(spec, features, totals.names(FACTS)).map_err(data_error)?;
                Finding::Ask(SurveyStep::MeasureTable(Box::new(draft)))
            }
            (SurveyStep::Describe, None) => Finding::Ask(count_images(totals.names(FACTS))?),
            (SurveyStep::MeasureTable(draft), _) => {
                let (encoding, warnings) = draft.finish(totals.reals(FIGURES)).map_err(data_error)?;
                Finding::Agreed(Input::Encoding(Box::new(encoding)), warnings)
            }
            (SurveyStep::CountImages { size, .. }, _) => {
                let shape = ImageShape { size: *size, class_counts: totals.counts(FIGURES).to_vec() };
                Finding::Agreed(Input::Images(shape), Vec::new())
            }
            (SurveyStep::CountLines(shape), _) => Finding::Agreed(Input::Text(shape.clone()), Vec::new()),
            (SurveyStep::Flow | SurveyStep::Grid(_), _) => unreachable!("these steps agree on no input"),
        })
    }
}

fn count_images(facts: &BTreeSet<String>) -> Result<SurveyStep> {
    let claims: Vec<[usize; 4]> = facts.iter().filter_map(|fact| serde_json::from_str(fact).ok()).collect();
    let size =
        only_size(claims.iter().map(|&[channels, height, width, _]| [channels, height, width]).collect())?;
    let classes = claims.iter().map(|claim| claim[3]).max().unwrap_or(0);
    Ok(SurveyStep::CountImages { size, classes: classes.clamp(2, MAX_IMAGE_CLASSES) })
}

pub fn only_size(sizes: BTreeSet<[usize; 3]>) -> Result<[usize; 3]> {
    let size = sizes.first().copied().filter(|_| sizes.len() == 1);
    size.ok_or_else(|| error!("the sites' images differ in channels, height or width: {sizes:?}"))
}
