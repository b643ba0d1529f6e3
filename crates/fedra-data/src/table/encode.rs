//! Applies an encoding to a table.

use super::Table;
use crate::encoding::{Encoded, Encoding};
use crate::error::{DataError, Result, counted, list, quote};
use crate::labels::BinaryRule;
use crate::misfit;
use crate::spec::Task;

impl Table {
    pub fn encode(&self, encoding: &Encoding) -> Result<Encoded> {
        encoding.validate()?;
        self.check_features(&encoding.features)?;
        let (encoded, strays) = encoding.inputs(&self.features, self.rows());
        // The survey reports on its own levels; nobody else sees what declared ones leave out.
        let declared = strays.iter().filter(|stray| self.declarations.of(stray.key).levels.is_some());
        let mut warnings: Vec<String> = declared
            .map(|stray| format!("{}: {stray}, which `levels` does not list", self.path.display()))
            .collect();
        warnings.extend(misfit::out_of_scale(&self.path, encoding, &self.features, self.rows()));
        let targets = self.targets(encoding, &mut warnings)?;
        let weights = self.weights().to_vec();
        Ok(Encoded { targets, weights, warnings, ..encoded })
    }

    pub(crate) fn targets(&self, encoding: &Encoding, warnings: &mut Vec<String>) -> Result<Vec<f32>> {
        self.check_task(encoding.spec(), encoding.negative.as_ref())?;
        let Some(labels) = self.label.values.categories() else {
            warnings.extend(misfit::column_out_of_scale(
                &self.path,
                &self.label,
                encoding.target,
                self.rows(),
            ));
            let target =
                |row| self.label.values.input(row).map_or(f32::NAN, |it| encoding.target.apply(Some(it)));
            return Ok((0..self.rows() as u32).map(target).collect());
        };
        let lookup = encoding.class_lookup();
        let classes: Vec<Option<usize>> =
            labels.levels.iter().map(|level| lookup.index(&level.key)).collect();
        let unknown = || labels.levels.iter().zip(&classes).filter(|(_, class)| class.is_none());
        let rows: usize = unknown().map(|(level, _)| level.rows as usize).sum();
        if rows > 0 {
            warnings.push(format!(
                "{}: column {}: skipping {} of a class that the model does not have ({})",
                self.path.display(),
                quote(&self.label.name),
                counted(rows, "row"),
                list(unknown().map(|(level, _)| level.shown())),
            ));
        }
        Ok(labels
            .codes
            .iter()
            .map(|&code| classes.get(code as usize).copied().flatten().map_or(f32::NAN, |class| class as f32))
            .collect())
    }

    /// Fails unless the labels suit the task that the federation agreed on.
    pub(crate) fn check_task(&self, agreed: &crate::TableSpec, negative: Option<&String>) -> Result<()> {
        if agreed.task != self.spec.task {
            return Err(DataError::new("was read for another task than the encoding's").in_file(&self.path));
        }
        if agreed.task == Task::Binary {
            self.check_binary(&BinaryRule::new(agreed).or_negative(negative))?;
        }
        Ok(())
    }
}
