//! Whether a job can be run by the number of clients that there turn out to be.

use fedra_core::{Result, Secure, Spending, bail, count, counted};

use crate::job::Job;
use crate::values::Folds;

const MAX_KRUM_COHORT: usize = 3000;
/// Every pair of sites has keys.
const MAX_MASKED_COHORT: usize = 500;
const MAX_DIVERSE_CLIENTS: usize = 10_000;

impl Job {
    /// Refuses counts that so many `clients` cannot meet.
    pub fn check_fits(&self, clients: usize) -> Result<()> {
        let (settings, cohort) = (&self.settings, self.plan.cohort.size(clients));
        let limits = [
            ("training.clients_per_round", settings.training.clients_per_round, clients),
            ("federation.min_clients", settings.federation.min_clients, clients),
            ("federation.buffer", settings.federation.buffer, cohort),
            ("federation.min_reports", settings.federation.min_reports, cohort),
        ];
        if let Some((key, _, most)) =
            limits.into_iter().find(|&(_, wanted, most)| wanted.is_some_and(|wanted| wanted > most))
        {
            return Err(self
                .error(key, format!("is more than the {most} clients there are"))
                .help("lower it"));
        }
        let needed = self.plan.needs.min_updates;
        if needed > cohort || (needed > 0 && cohort > MAX_KRUM_COHORT) {
            let problem = format!(
                "needs from {needed} to {MAX_KRUM_COHORT} clients in a round, and there are {cohort}"
            );
            return Err(self
                .error("aggregation.rule", problem)
                .help("Krum needs 2 × `byzantine` + 3, and compares every pair"));
        }
        if self.plan.is_diverse && clients > MAX_DIVERSE_CLIENTS {
            let problem =
                format!("is diverse, which keeps notes on each of at most {MAX_DIVERSE_CLIENTS} clients");
            return Err(self
                .error("federation.sampling", problem)
                .help("remove it; large even samples are diverse too"));
        }
        if self.plan.client_privacy().is_some_and(|privacy| privacy.delta * clients as f64 >= 1.0) {
            let problem = format!("would allow one of the {clients} clients to be exposed outright");
            return Err(self
                .error("privacy.delta", problem)
                .help(format!("set it well below {:e}", 1.0 / clients as f32)));
        }
        let rotation = self.plan.rotation(clients).unwrap_or(0);
        if rotation > clients {
            let problem = format!("needs {rotation} clients to fill its rounds, and there are {clients}");
            return Err(self
                .error("privacy.min_separation", problem)
                .help("lower it, or ask fewer in each round"));
        }
        if settings.federation.min_clients.is_some_and(|at_the_start| at_the_start < rotation) {
            let problem = format!("is below the {rotation} clients that `privacy.min_separation` needs");
            return Err(self.error("federation.min_clients", problem).help("raise it, or remove it"));
        }
        if settings.evaluation.folds == Some(Folds::Sites) && !(2..=Folds::MAX as usize).contains(&clients) {
            let problem =
                format!("is \"sites\", which needs 2 to {} of them, and there are {clients}", Folds::MAX);
            return Err(self.error("evaluation.folds", problem).help("give it a number"));
        }
        let most =
            if self.plan.secure.is_some() { MAX_MASKED_COHORT } else { fedra_core::compact::MAX_SITES };
        if self.plan.has_fixed_cohort && clients > most {
            bail!("a fixed cohort has at most {most} sites, and there are {clients}");
        }
        let Some(secure) = self.plan.secure else { return Ok(()) };
        if settings.federation.min_clients.is_some_and(|clients| clients < secure.min_clients) {
            let problem = format!("is below the {} clients that a secure sum needs", secure.min_clients);
            return Err(self.error("federation.min_clients", problem).help("raise it"));
        }
        let sums = [
            ("a round", self.plan.selected(clients), self.plan.rounds > 0),
            ("an evaluation", self.training.evaluation.clients.min(clients), true),
            ("the survey", self.plan.surveyed(clients), !self.is_external()),
        ];
        sums.into_iter()
            .filter(|(.., happens)| *happens)
            .try_for_each(|(sum, size, _)| self.check_secure_sum(secure, sum, size))
    }

    /// A warning for a fleet that may start with too few of its `invited` devices to have turns for every round.
    pub fn shortage_of_turns(&self, invited: usize) -> Option<String> {
        let (plan, each_round) = (&self.plan, self.plan.turns_in_a_round(invited));
        let needed = (each_round * plan.own_rounds() as usize).div_ceil(plan.max_participations()? as usize);
        let at_the_start =
            plan.patience.min_clients.or(plan.rotation(invited)).unwrap_or(plan.selected(invited));
        (at_the_start < needed).then(|| {
            format!(
                "the run starts with {}, and ends once those that have come have no turn left; its rounds need {}, \
                 which `federation.min_clients` can wait for",
                counted(at_the_start, "device"),
                count(needed)
            )
        })
    }

    /// The account of a private job, if what is known of the number of invited `clients` settles it.
    pub fn planned_spending(&self, clients: Option<usize>) -> Option<Spending> {
        let clients = match self.plan.has_rate_by_population() {
            true => self.plan.population(clients.or(self.plan.patience.min_clients)?),
            false => clients.unwrap_or(1),
        };
        match fedra_learn::dpsgd::DpSgd::new(&self.plan, &self.training.local) {
            Some(dp_sgd) => dp_sgd.spending(clients, Default::default()).ok(),
            None => Spending::new(&self.plan, self.plan.privacy.as_ref()?, clients).ok(),
        }
    }

    fn check_secure_sum(&self, secure: Secure, sum: &str, size: usize) -> Result<()> {
        let too_few =
            |why: &str| self.error("secure_aggregation.enabled", format!("is true, but {sum} has {why}"));
        match size {
            ..2 => Err(too_few("one client, and the sum of one update is that update")
                .help("use more clients, or switch it off")),
            2 if secure.min_clients > 2 => {
                Err(too_few("two clients, each of which could subtract its own update and learn the other's")
                    .help("set `secure_aggregation.allow_two_sites = true` if both accept that"))
            }
            _ if self.plan.has_fixed_cohort => Ok(()),
            _ => secure.rule.graph(size as u32).map(drop).map_err(|problem| {
                self.error(
                    "secure_aggregation",
                    format!("does not suit the {size} clients of {sum}: {problem}"),
                )
                .help("lower `corruption` or `dropout`, or leave `neighbours` and `threshold` to Fedra")
            }),
        }
    }
}
