//! How many of a fleet's devices wait at a time, and how long the others stay away.

use std::time::Duration;

use fedra_core::Plan;
use fedra_net::server::Pace;

/// The devices that wait, as a multiple of those that a round takes.
const POOL: usize = 3;
const MIN_POOL: usize = 64;
const MIN_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(30 * 60);

/// `None` if all the `members` may as well wait.
pub fn of(plan: &Plan, members: usize, last_round: Duration) -> Option<Pace> {
    let (pool, used_in_a_round) =
        ((POOL * plan.selected(members)).max(MIN_POOL), plan.turns_in_a_round(members));
    // Twice as many come back during a round as it uses, so the pool refills even if half of them never do.
    let wait = last_round.mul_f64(members.checked_sub(pool)? as f64 / (2 * used_in_a_round) as f64);
    (plan.is_fleet() && members > pool).then_some(Pace { pool, wait: wait.clamp(MIN_WAIT, MAX_WAIT) })
}
