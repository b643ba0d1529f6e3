//! The client's part in the secure sums of a fixed cohort.

use fedra_privacy::Digest;
use fedra_privacy::masking::{FIXED_ADVERT_BYTES, FixedMember, Masks, Parcel, Prompt};

use super::secure::{message, out_of_order, restarted};
use super::{Client, ClientContext, Identity, Randomness};
use crate::message::{Purpose, Rejection, Task, Ticket};
use crate::model::Model;
use crate::update::Update;

impl Client<'_> {
    pub(super) fn take_fixed_step(
        &mut self,
        ticket: Ticket,
        task: &Task,
        prompt: &Prompt,
        context: ClientContext,
    ) -> Result<Update, Rejection> {
        let (member, (_, identity)) = (self.fixed_member.take(), self.secure()?);
        let skips_masks = identity.randomness == Randomness::UnmaskedForSimulation;
        match prompt {
            Prompt::Advertise(_) if skips_masks => Ok(message(vec![0; FIXED_ADVERT_BYTES])),
            Prompt::Upload(_) if skips_masks => self.upload(task, context, &Masks::default()),
            Prompt::Advertise(seating) => {
                identity.check_pins(seating)?;
                let minimum = self.guard.plan.min_inputs(task).max(identity.min_clients);
                let rng = &mut self.secret_rng(identity, &format!("keys {}", seating.attempt), 0);
                let (member, advert) =
                    FixedMember::new(&identity.key, &identity.run, minimum, seating.clone(), rng)?;
                self.fixed_member = Some(member);
                Ok(message(advert))
            }
            Prompt::Upload(adverts) => {
                let mut member = member.filter(|member| member.is_fresh(ticket.0)).ok_or_else(restarted)?;
                let mut context = context;
                let masks = masks_for(&mut member, identity, ticket, task, adverts, &mut context)?;
                self.fixed_member = Some(member);
                self.upload(task, context, &masks)
            }
            _ => Err(out_of_order(prompt.step())),
        }
    }
}

fn masks_for(
    member: &mut FixedMember,
    identity: &Identity,
    ticket: Ticket,
    task: &Task,
    adverts: &[Parcel],
    context: &mut ClientContext,
) -> Result<Masks, Rejection> {
    // The noise of a private sum, and the range of any, are made for the size that the task states.
    if task.cohort_size != member.size() {
        return Err(Rejection::refused("the task is for another number of sites than its keys are"));
    }
    let masks =
        member.masks(adverts, ticket.0, &task.digest(&identity.run, context.model.map(Model::digest)))?;
    identity.check_minimums(member.laxer_peer())?;
    // No task has this round, so the claim stands for the whole run.
    let whole_run = Task { purpose: Purpose::Compute, round: 0, ..Task::default() };
    if !context.memory.claim_sum(&whole_run, member.cohort())? {
        return Err(Rejection::refused(
            "it has been in this run's sums with other sites, and the two totals could be subtracted",
        ));
    }
    if task.range > 0.0 {
        super::secure::claim(context.memory, task, Digest::default())?;
    }
    Ok(masks)
}
