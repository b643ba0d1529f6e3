//! A regression's first trip: the counts that decide whether it can go on, and with which levels.

use fedra_data::{Series, Variable, column_key, place_among, truths};
use fedra_job::Folds;
use fedra_job::settings::Family;

use super::cells::Cell;
use super::validation::Fold;
use super::{Regression, Sample, State};
use crate::analysis::Fault;
use crate::cases::{Cases, Wanted};
use crate::rows::{Rows, Scope};
use crate::sums::Sums;

impl Regression {
    pub(super) fn wanted(&self, scope: &Scope) -> Result<Wanted<'_>, Fault> {
        let outcome = &self.formula.outcome;
        let event_level = match scope.levels(outcome).filter(|_| self.family == Some(Family::Binomial)) {
            None => None,
            Some(levels @ [_, _]) => {
                let usual = truths(levels).and_then(|sides| sides.iter().position(|is_yes| !is_yes));
                Some(1 - self.reference(outcome, levels)?.or(usual).unwrap_or(0))
            }
            Some(levels) => {
                return Err(format!(
                    "a binomial outcome needs two levels, and the sites agree on {} of `{outcome}`; list both in \
                     `data.levels`, or say which are the event in `data.derive`",
                    levels.len()
                ));
            }
        };
        Ok(Wanted {
            formula: &self.formula,
            family: self.family,
            weights: self.weights.as_ref(),
            event_level,
        })
    }

    /// People are counted only up to `min_count`, which is all that the coordinator needs to know.
    pub(super) fn count(
        &self,
        Sample { cases, folds, .. }: &Sample,
        scope: &Scope,
        sums: &mut Sums,
    ) -> Result<(), Fault> {
        cases.count(&self.wanted(scope)?, scope, self.min_count, sums);
        sums.counts.extend(self.outcome_people(cases));
        sums.counts.extend(self.cells(cases, scope)?.iter().map(|cell| cell.people));
        for (variable, series) in self.formula.variables.iter().zip(&cases.variables) {
            if let (Series::Codes(codes), Some(levels)) = (series, scope.levels(variable)) {
                sums.counts.extend(cases.people.count(
                    codes.iter().map(|&it| it as usize).enumerate(),
                    levels.len(),
                    1,
                ));
            }
        }
        let folds = folds.iter().map(|&fold| fold as usize).enumerate();
        sums.counts.extend(cases.people.count(folds, self.fold_names(scope).len(), self.min_count));
        Ok(())
    }

    pub(super) fn take_counts(
        &self,
        state: &mut State,
        totals: &mut Sums,
        scope: &Scope,
    ) -> Result<(), Fault> {
        let (wanted, enough) = (self.wanted(scope)?, f64::from(self.min_count));
        state.counted = Cases::take_counts(&wanted, scope, self.min_count, totals)?;
        self.check_outcome(&totals.counts.take(3), state.counted.event)?;
        let blank = Cases::new(&wanted, &Rows::default(), scope)?;
        for Cell { name, is_of_a_site, .. } in self.cells(&blank, scope)? {
            if (1.0..enough).contains(&totals.counts.pop()) && !is_of_a_site {
                return Err(format!(
                    "the fit would rest on fewer than {enough} people at all sites together, those {name}; merge them \
                     with others in `data.derive`, drop the term, or lower `data.min_count`"
                ));
            }
        }
        for (variable, series) in self.formula.variables.iter().zip(&blank.variables) {
            let levels = scope.levels(variable).filter(|_| matches!(series, Series::Codes(_)));
            let used = self.used_levels(variable, levels.unwrap_or_default(), totals)?;
            state
                .notes
                .extend((used.len() == 1).then(|| format!("`{variable}` has only one level in these rows.")));
            state.levels.push(used);
        }
        for (name, place) in self.fold_names(scope).into_iter().zip(0..) {
            match totals.counts.pop() >= enough {
                true => state.folds.push(Fold::new(place, name)),
                false => state
                    .notes
                    .push(format!("The fold {name} has fewer than {enough} people, so it is not scored.")),
            }
        }
        Ok(())
    }

    /// The people whose outcome is 0, 1 and 2. For a count, every value above 0 is 1.
    pub(super) fn outcome_people(&self, cases: &Cases) -> Vec<u32> {
        let class = |&outcome: &f64| match self.family {
            Some(Family::Gaussian | Family::Poisson) => usize::from(outcome != 0.0),
            _ => outcome as usize,
        };
        cases.people.count(cases.outcome.iter().map(class).enumerate(), 3, self.min_count)
    }

    /// The score sums the terms over the rows with an event, so those must not be few either.
    fn check_outcome(&self, people: &[f64], event: f64) -> Result<(), Fault> {
        let (outcome, enough) = (&self.formula.outcome, f64::from(self.min_count));
        let too_few =
            |who: &str| Err(format!("fewer than {enough} people {who} `{outcome}`, at all sites together"));
        match (self.family, people[event as usize], people[0]) {
            (Some(Family::Gaussian), 0.0, _) => Ok(()),
            (Some(Family::Gaussian), others, _) if others < enough => {
                too_few("have a value other than 0 for")
            }
            (_, 0.0, _) => Err(format!("there are no events: no complete row has one in `{outcome}`")),
            (_, events, _) if events < enough => too_few("have an event in"),
            (Some(Family::Binomial), _, 0.0) => {
                Err(format!("every complete row has an event in `{outcome}`"))
            }
            (Some(Family::Binomial), _, others) if others < enough => too_few("have no event in"),
            _ => Ok(()),
        }
    }

    /// The places of the levels that some complete row has, the reference first.
    fn used_levels(
        &self,
        variable: &Variable,
        levels: &[String],
        totals: &mut Sums,
    ) -> Result<Vec<u32>, Fault> {
        let mut used = Vec::from_iter((0..levels.len() as u32).filter(|_| totals.counts.pop() > 0.0));
        if let Some(reference) = self.reference(variable, levels)? {
            let lacking = || format!("no complete row has the reference level of `{variable}`");
            let place = used.iter().position(|&level| level as usize == reference).ok_or_else(lacking)?;
            used[..=place].rotate_right(1);
        }
        Ok(used)
    }

    fn reference(&self, variable: &Variable, levels: &[String]) -> Result<Option<usize>, Fault> {
        let given = self.references.get(&column_key(&variable.to_string()));
        if given.is_some() && levels.is_empty() {
            return Err(format!(
                "`data.reference` gives a level of `{variable}`, which holds numbers; add it to `data.categorical`"
            ));
        }
        let place = given.map(|level| {
            place_among(levels)(level).ok_or_else(|| {
                let agreed = levels[..levels.len().min(12)].join(", ");
format!("`data.reference` gives `{level}`, which is no agreed level of `{variable}` ({agreed}); list them in `data.levels`")
            })
        });
        place.transpose()
    }

    pub(super) fn fold_names(&self, scope: &Scope) -> Vec<String> {
        match self.folds {
            None => Vec::new(),
            Some(Folds::Sites) => scope.sites.clone(),
            Some(Folds::Count(count)) => (1..=count).map(|number| number.to_string()).collect(),
        }
    }
}
