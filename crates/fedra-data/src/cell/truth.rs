//! The ways to write yes and no.

/// No and yes, as keys.
pub const PAIRS: [[&str; 2]; 5] = [["0", "1"], ["false", "true"], ["no", "yes"], ["f", "t"], ["n", "y"]];
/// The levels of a column whose sites write them in different ways.
pub const LEVELS: [&str; 2] = PAIRS[2];

pub fn of(key: &str) -> Option<bool> {
    PAIRS.iter().find_map(|pair| pair.iter().position(|word| *word == key)).map(|side| side == 1)
}

pub fn spellings(truth: bool) -> impl Iterator<Item = &'static str> {
    PAIRS.into_iter().map(move |pair| pair[usize::from(truth)])
}

/// One spelling for every yes and every no. Other keys stay as they are.
pub fn unified(key: &str) -> &str {
    of(key).map_or(key, |truth| LEVELS[usize::from(truth)])
}

/// Whether a column with these keys says yes or no. A lone `f` or `n` may be "female" or "normal", so a letter
/// needs its partner, unless the column only ever says yes.
pub fn is_column<'a>(keys: impl IntoIterator<Item = &'a str> + Clone) -> bool {
    let has = |word: &str| keys.clone().into_iter().any(|key| key == word);
    let are_paired = || PAIRS[3..].iter().all(|[no, yes]| has(no) == has(yes));
    keys.clone().into_iter().all(|key| of(key).is_some())
        && keys.clone().into_iter().next().is_some()
        && (are_paired() || !spellings(false).any(has))
}
