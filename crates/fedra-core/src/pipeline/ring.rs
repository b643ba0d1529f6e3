//! An update as wrapping integers, which is what can be masked, and their sum back as totals.
//!
//! Every lane is wide enough for the sum of the largest cohort at the largest weight, so none wraps.

use fedra_privacy::masking::Masks;

use super::codec::{Codec, SKETCH};
use crate::numbers::{Packed, Real};
use crate::sum::{LIMBS, MAX_EXAMPLES, RingSums, Shapes, figure};
use crate::update::{Lane, Shape, Totals, Update, Values};

/// The examples, and the weight that they give.
const EXAMPLES: &str = "examples";
/// The limbs from 2⁻⁴⁰ to 2⁸⁰, which hold any delta at any weight.
const DELTA_LIMBS: std::ops::Range<usize> = 3..6;

pub fn masked_shape(shape: Shape) -> Shape {
    let words = |len| Shape::Packed { bits: 64, len };
    match shape {
        Shape::Counts(len) | Shape::Integers(len) => words(len),
        Shape::Reals(len) => words(len * LIMBS),
        Shape::Floats(len) | Shape::Doubles(len) => words(len * DELTA_LIMBS.len()),
        Shape::Packed { .. } => shape,
        Shape::Names => unreachable!("names are asked for on their own, and never masked"),
    }
}

/// The lanes of an update of these `shapes` once it is masked.
pub fn masked_shapes(shapes: &Shapes) -> Shapes {
    shapes.reshaped(masked_shape).with(EXAMPLES, masked_shape(Shape::Counts(2)))
}

/// Masks every lane of `update`, and the `levels` of so many bits. Nothing of it stays readable.
pub fn mask(update: Update, levels: Option<(Vec<u32>, u8)>, weight: u64, masks: &Masks) -> Update {
    let examples =
        Lane { name: EXAMPLES.into(), values: Values::Counts(vec![update.examples as u64, weight]) };
    let mut masked = Update::new(0);
    for Lane { name, values } in update.lanes.into_iter().chain([examples]) {
        let mut words: Vec<u64> = match values {
            Values::Counts(counts) => counts,
            Values::Integers(integers) => bytemuck::cast_vec(integers),
            Values::Reals(figures) => {
                figures.into_iter().flat_map(figure::split).map(i64::cast_unsigned).collect()
            }
            Values::Floats(deltas) => weighted_limbs(deltas, weight),
            Values::Doubles(deltas) => weighted_limbs(deltas, weight),
            // These cannot be masked, so they are not sent, and the coordinator finds the update wanting.
            Values::Packed(_) | Values::Names(_) => continue,
        };
        masks.apply(&name, &mut words);
        masked = masked.with(name, Values::Packed(Packed::new(64, &words)));
    }
    levels.into_iter().fold(masked, |masked, (mut levels, bits)| {
        masks.apply(SKETCH, &mut levels);
        masked.with(SKETCH, Values::Packed(Packed::new(bits, &levels)))
    })
}

fn weighted_limbs<T: Real>(deltas: Vec<T>, weight: u64) -> Vec<u64> {
    let limbs = deltas.into_iter().map(|delta| figure::split(delta.into() * weight as f64));
    limbs.flat_map(|limbs| DELTA_LIMBS.map(move |limb| limbs[limb].cast_unsigned())).collect()
}

/// Takes a private sum out of `sums`, as the signed numbers that it stands for.
pub fn unmask_steps(sums: &mut RingSums, shapes: &Shapes, masks: &Masks) -> Vec<i64> {
    let (Some(mut levels), Some((_, Shape::Packed { bits, .. }))) =
        (sums.narrow.remove(SKETCH), shapes.lanes().find(|(name, _)| *name == SKETCH))
    else {
        return Vec::new();
    };
    masks.apply_in_parallel(SKETCH, &mut levels);
    levels.into_iter().map(|level| i64::from((level << (32 - bits)).cast_signed() >> (32 - bits))).collect()
}

/// The totals of so many `clients`. `None` if they cannot be a sum of honest updates.
pub fn unmask(
    sums: RingSums,
    clients: usize,
    shapes: &Shapes,
    codec: Option<&Codec>,
    masks: &Masks,
) -> Option<Totals> {
    let RingSums { narrow, mut wide } = sums;
    // The masks of a lane that some client lacked do not cancel.
    wide.retain(|_, (senders, _)| *senders == clients);
    wide.iter_mut().for_each(|(name, (_, words))| masks.apply_in_parallel(name, words));
    let &[examples, weight] = &wide.remove(EXAMPLES)?.1[..] else { return None };
    if weight > examples || examples > MAX_EXAMPLES * clients as u64 {
        return None;
    }
    let mut totals = Update::new(examples as usize);
    for (name, (_, words)) in wide {
        let limbs: &[i64] = bytemuck::cast_slice(&words);
        let means = limbs.chunks(DELTA_LIMBS.len()).map(|limbs| {
            let mut all = [0; LIMBS];
            all[DELTA_LIMBS].copy_from_slice(limbs);
            figure::join(&all) / weight.max(1) as f64
        });
        let values = match shapes.lanes().find(|(lane, _)| *lane == name) {
            Some((_, Shape::Counts(_))) => Values::Counts(words),
            Some((_, Shape::Integers(_))) => Values::Integers(bytemuck::cast_vec(words)),
            Some((_, Shape::Floats(_))) => Values::Floats(means.map(|mean| mean as f32).collect()),
            Some((_, Shape::Doubles(_))) => Values::Doubles(means.collect()),
            _ => Values::Reals(limbs.chunks(LIMBS).map(figure::join).collect()),
        };
        totals = totals.with(name, values);
    }
    for (name, mut levels) in narrow {
        masks.apply_in_parallel(&name, &mut levels);
        totals = totals.with(name, Values::Floats(codec?.mean_of_levels(&levels, clients, weight)?));
    }
    Some(Totals { weight, ..Totals::of(totals) })
}
