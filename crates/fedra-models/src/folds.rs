//! Which fold each of a site's rows is in.

use fedra_core::Seed;
use fedra_data::Table;
use fedra_privacy::Digest;
use rand::RngExt;
use rand::seq::SliceRandom;

/// The fold of each of `rows`, among so many. A subject's rows are in the same one, at every site.
pub fn deal_folds(table: Option<&Table>, rows: &[u32], folds: u32, seed: Seed, site: &str) -> Vec<u32> {
    let by_subject = rows.iter().map(|&row| {
        let hash = Digest(seed.derive("fold of a subject", table?.subject(row)?, 0)).short();
        Some((hash % u64::from(folds)) as u32)
    });
    by_subject.collect::<Option<_>>().unwrap_or_else(|| {
        // Small sites begin at different folds, so that none is left empty.
        let stream = &mut seed.stream("folds", site, 0);
        let mut dealt =
            Vec::from_iter((0..folds).cycle().skip(stream.random_range(0..folds as usize)).take(rows.len()));
        dealt.shuffle(stream);
        dealt
    })
}
