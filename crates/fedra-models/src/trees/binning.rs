//! The last steps of a survey for trees, which find each feature's bins.

use fedra_core::{Totals, bail};
use fedra_data::{Encoding, Task};
use fedra_job::Job;
use fedra_trees::{Bins, Quantiles};

use crate::shape::{Description, Input, ModelFactory};
use crate::survey::{GRID, SurveyStep};

/// With the slot for a missing value, so many bins fit a byte.
const BYTE_BINS: u32 = 255;
/// The description and each question about the grid must fit a message.
const MAX_BINS: usize = 1 << 20;

pub struct Binning {
    encoding: Encoding,
    /// For each feature and then the label, if it holds numbers.
    searches: Vec<Option<Quantiles>>,
}

impl Binning {
    pub fn new(job: &Job, encoding: Encoding) -> fedra_core::Result<Binning> {
        let (bins, min_count) =
            (job.settings.model.bins.unwrap_or_default(), job.settings.data.min_count.unwrap_or(1));
        let search = |bins: u32| {
            Quantiles::new(if bins == BYTE_BINS + 1 { BYTE_BINS } else { bins } as usize, min_count)
        };
        let features =
            encoding.features().into_iter().map(|feature| feature.levels.is_none().then(|| search(bins)));
        let searches = Vec::from_iter(
            features.chain([(encoding.task() == Task::Regression).then(|| search(BYTE_BINS))]),
        );
        if searches.iter().flatten().count() * bins.max(BYTE_BINS) as usize > MAX_BINS {
            bail!(
                "trees take at most {MAX_BINS} bins of numbers in all; use fewer features, or lower `model.bins`"
            );
        }
        Ok(Binning { encoding, searches })
    }

    /// `None` once the bins are known.
    pub fn next_step(&self) -> Option<SurveyStep> {
        let windows =
            self.searches.iter().map(|search| search.as_ref().map_or(Vec::new(), |it| it.windows().to_vec()));
        Some(Vec::from_iter(windows)).filter(|all| all.iter().any(|it| !it.is_empty())).map(SurveyStep::Grid)
    }

    pub fn take(&mut self, totals: &Totals) {
        let counts = &mut totals.integers(GRID).iter().copied();
        self.searches.iter_mut().flatten().for_each(|search| search.narrow(counts));
    }

    /// Its scales come from the counts too. Sums of floats would depend on who holds which rows.
    pub fn describe(self, factory: &ModelFactory) -> Description {
        let bins =
            self.encoding.features().into_iter().zip(&self.searches).map(|(feature, search)| match search {
                Some(search) => Bins::Edges(search.edges()),
                None => Bins::Levels(feature.levels.map_or(0, <[_]>::len)),
            });
        let (bins, scales) =
            (bins.collect(), self.searches.iter().map(|search| search.as_ref()?.scale()).collect());
        Description { bins, ..factory.describe(Input::Encoding(Box::new(self.encoding.unscaled(scales)))) }
    }
}
