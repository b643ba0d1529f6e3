//! Next-character prediction: scoring and continuing lines.
//!
//! An example is a line, so no sequence mixes two people's text. The model reads and predicts UTF-8
//! bytes, from the break before a line to the break after it.

use fedra_core::Model;
use fedra_data::Lines;
use fedra_nn::{Engine, Inputs};
use rayon::prelude::*;

use crate::shape::{Built, SYMBOLS};

/// The most characters that are added to a line. A young model repeats itself, and may never end one.
const MAX_ADDED: usize = 80;
/// Lines are scored about this many bytes at a time, since each byte has a kilobyte of logits.
const SCORED_BYTES: usize = 8192;
/// Lines per job when many are continued at once.
const CONTINUED_LINES: usize = 128;

/// How well a line was predicted. Its end counts as a character.
#[derive(Default)]
pub struct LineScore {
    pub characters: u64,
    /// The characters of which every byte was the likeliest.
    pub correct: u64,
    /// The sum over the characters.
    pub loss: f64,
}

pub fn score_lines(engine: &mut Engine, inputs: Inputs, rows: &[u32]) -> Vec<LineScore> {
    let (lines, mut scores, mut outputs) = (inputs.sequences(rows), Vec::new(), Vec::new());
    while scores.len() < rows.len() {
        let (first, mut bytes) = (scores.len(), 0);
        let fits = |line: &&&[u8]| {
            let has_room = bytes < SCORED_BYTES;
            bytes += line.len();
            has_room
        };
        let batch = first..first + lines[first..].iter().take_while(fits).count();
        engine.predict(inputs, &rows[batch.clone()], &mut outputs);
        let mut logits = outputs.chunks(SYMBOLS);
        scores.extend(lines[batch].iter().map(|line| score_line(&line[1..], &mut logits)));
    }
    scores
}

fn score_line<'a>(line: &[u8], logits: &mut impl Iterator<Item = &'a [f32]>) -> LineScore {
    let mut score = LineScore::default();
    for character in line.chunk_by(|_, &next| !starts_character(next)) {
        let mut is_correct = true;
        for (&byte, logits) in character.iter().zip(&mut *logits) {
            let (likeliest, log_total) = softmax(logits);
            is_correct &= likeliest == usize::from(byte);
            score.loss += log_total - f64::from(logits[usize::from(byte)]);
        }
        score.characters += 1;
        score.correct += u64::from(is_correct);
    }
    score
}

/// The rest of each line, taking the likeliest byte each time, and the probability of all of that.
pub fn continue_lines(built: &Built, model: &Model, prompts: &[String]) -> Vec<(String, f64)> {
    let continued = prompts.par_chunks(CONTINUED_LINES).flat_map_iter(|prompts| {
        let mut lines: Vec<_> =
            prompts.iter().map(|line| [&[Lines::BREAK], line.as_bytes()].concat()).collect();
        // For each line: the bytes and the characters added, and their log-probability.
        let mut added = vec![(0, 0, 0.0); lines.len()];
        let mut choose = |index: usize, logits: &[f32]| {
            let (bytes, characters, log_probability) = &mut added[index];
            let (likeliest, log_total) = softmax(logits);
            let byte = likeliest as u8;
            (*bytes, *characters) = (*bytes + 1, *characters + usize::from(starts_character(byte)));
            if *characters > MAX_ADDED || *bytes > 4 * MAX_ADDED {
                return None;
            }
            *log_probability += f64::from(logits[likeliest]) - log_total;
            (byte != Lines::BREAK).then_some(byte)
        };
        built.with_engine(model, |engine| engine.extend(&mut lines, &mut choose));
        prompts.iter().zip(lines).zip(added).map(|((prompt, line), (.., log_probability))| {
            // A model can put out any byte, and its words end up on a terminal.
            let rest = String::from_utf8_lossy(&line[1 + prompt.len()..]);
            (rest.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}"), f64::exp(log_probability))
        })
    });
    continued.collect()
}

fn starts_character(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

/// The likeliest class, and the logarithm of the softmax's denominator.
pub fn softmax(logits: &[f32]) -> (usize, f64) {
    let likeliest =
        (0..logits.len()).fold(0, |best, class| if logits[class] > logits[best] { class } else { best });
    let total: f32 = logits.iter().map(|logit| (logit - logits[likeliest]).exp()).sum();
    (likeliest, f64::from(logits[likeliest]) + f64::from(total).ln())
}
