//! What a job asks of a site's machine. It is judged before any memory is taken for the model.

use bytesize::ByteSize;
use fedra_core::{Blueprint, Objection};
use fedra_job::Job;

use crate::Policy;

/// Without a bound in the policy. A turn of this many steps takes days.
const DEFAULT_MAX_STEPS: u64 = 1_000_000_000;

/// A model and the rows that it trains on.
#[derive(Clone, Copy, Default)]
pub struct Size {
    /// Until the model has come, the fewest that it can have.
    pub parameters: u64,
    pub rows: u64,
    /// The numbers that each row is encoded as, unless the model reads rows as they are.
    pub inputs: u64,
}

impl Size {
    /// The same rows, for the model that has come.
    pub fn of_model(self, Blueprint { layout, .. }: &Blueprint) -> Size {
        Size { parameters: (layout.narrow_len() + layout.wide_len()) as u64, ..self }
    }

    fn steps(self, job: &Job) -> u64 {
        let (local, rows) = (&job.training.local, self.rows.max(1));
        let tuning_epochs = job.training.personal.finetune_epochs.unwrap_or(0);
        let tuning =
            u64::from(tuning_epochs) * rows.div_ceil(local.batch_size.map_or(rows, |size| size as u64));
        let training = if job.plan.rounds > 0 { local.steps(rows as usize) as u64 } else { 0 };
        training.max(tuning)
    }

    /// An estimate of the peak, from the copies of the model that a turn holds.
    fn memory(self, job: &Job) -> u64 {
        let (plan, training) = (&job.plan, &job.training);
        let copies = [
            (true, 4),
            (training.local.momentum > 0.0 || training.local.weight_decay > 0.0, 2),
            (job.settings.training.proximal_mu.is_some(), 2),
            (plan.secure.is_some() || plan.compression.shrinks_uploads(), 2),
            (plan.privacy.is_some(), 4),
            (training.variant.keeps_client_state() || training.personal.is_on(), 8),
        ];
        let copies: u64 = copies.into_iter().filter_map(|(applies, copies)| applies.then_some(copies)).sum();
        (self.parameters.saturating_mul(copies)).saturating_add(self.rows * self.inputs).saturating_mul(4)
    }
}

impl Policy {
    /// Declines a job that is too much for this site.
    pub fn check_size(&self, job: &Job, size: Size) -> Result<(), Objection> {
        let available = crate::system::available_memory();
        if let Some((reason, detail)) = self.excess(job, Size { rows: 0, ..size }, available) {
            return Err(Objection::Rule { reason, detail });
        }
        self.excess(job, size, available)
            .map_or(Ok(()), |(reason, detail)| Err(Objection::Size { reason, detail }))
    }

    /// The bound that is passed, and by what.
    fn excess(&self, job: &Job, size: Size, available: Option<u64>) -> Option<(String, String)> {
        let (steps, memory) = (size.steps(job), size.memory(job));
        let needs = format!("it needs about {} here", ByteSize(memory));
        if let Some(most) = self.max_parameters.filter(|&most| size.parameters > most) {
            let reason = format!("its policy has max_parameters = {most}, and the model has more");
            Some((reason, format!("it has at least {}", size.parameters)))
        } else if let Some(most) = self.max_steps.or(Some(DEFAULT_MAX_STEPS)).filter(|&most| steps > most) {
            let reason =
                format!("a turn of the job takes more than the {most} steps that its `max_steps` allows");
            Some((reason, format!("it takes {steps} here; lower the job's `epochs` or `steps`")))
        } else if let Some(most) = self.max_memory.filter(|most| memory > most.as_u64()) {
            Some((format!("its policy has max_memory = \"{most}\", and the job needs more"), needs))
        } else {
            let available = available.filter(|&available| memory > available)?;
            Some((
                "the job needs more memory than it has".into(),
                format!("{needs}, and {} is free", ByteSize(available)),
            ))
        }
    }
}
