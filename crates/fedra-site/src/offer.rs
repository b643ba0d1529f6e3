//! The job that a coordinator is serving.

use std::sync::atomic::AtomicBool;

use fedra_core::{Error, Result, error};
use fedra_job::Job;
use fedra_net::messages::Farewell;
use fedra_privacy::Digest;

use crate::link::Link;

#[derive(Clone)]
pub struct Offered {
    pub job: Job,
    pub text: String,
    pub hash: Digest,
    pub run: Digest,
    pub sites: usize,
}

impl Offered {
    pub fn by(link: &Link, cancel: &AtomicBool) -> Result<Offered> {
        let offer = link
            .request(cancel, |connection| connection.offer(cancel))
            .map_err(|error| link.explain(error))?;
        let run =
            Digest(offer.run.try_into().map_err(|_| Error::new("the coordinator's offer is malformed"))?);
        let mut job = Job::from_peer(&offer.job).map_err(|error: Error| {
            let declined = concat!(
                "its Fedra ",
                env!("CARGO_PKG_VERSION"),
                " cannot read the job; if the coordinator's is later, this site must upgrade"
            );
            let _ = link.connection().leave(
                run,
                &Farewell { declined: Some(declined.into()), is_waiting: false },
                cancel,
            );
            error!("the coordinator's {error}").help("check that both sides run the same Fedra")
        })?;
        job.run = run;
        let hash = Digest::of([offer.job.as_bytes()]);
        Ok(Offered { job, text: offer.job, hash, run, sites: offer.sites as usize })
    }
}
