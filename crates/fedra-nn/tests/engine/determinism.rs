//! Results that must agree to the bit.

use fedra_nn::{Engine, Examples, Inputs, Objective, Sgd};

use crate::cases::{self, Case, PLAIN, ROWS, every_row, predictions};

const HEAVY: Sgd = Sgd { learning_rate: 0.01, momentum: 0.9, weight_decay: 0.01 };

#[test]
fn a_used_engine_trains_like_a_new_one() {
    for case in cases::all() {
        let poison = vec![f32::NAN; case.inputs.len()];
        let poisoned = Examples { inputs: Inputs::Floats(&poison), ..case.examples() };
        for (mut engine, label) in case.engines() {
            let first = train(&mut engine, &case);
            for sgd in [PLAIN, HEAVY, PLAIN] {
                engine.step(poisoned, &every_row()[..32], sgd);
            }
            assert!(train(&mut engine, &case) == first, "{label}");
        }
    }
}

#[test]
fn a_prediction_does_not_depend_on_the_other_rows() {
    for case in cases::all() {
        let inputs = case.examples().inputs;
        for (mut engine, label) in case.engines() {
            let apart: Vec<_> = (0..ROWS).flat_map(|row| predictions(&mut engine, inputs, &[row])).collect();
            assert_eq!(bits(&predictions(&mut engine, inputs, &every_row())), bits(&apart), "{label}");
        }
    }
}

#[test]
fn a_pixel_is_its_value_over_255() {
    let mut identity = Case::new(cases::dense(1, &[]), Objective::Regression);
    identity.parameters = vec![1.0, 0.0];
    let pixels: Vec<u8> = (0..=255).collect();
    let expected: Vec<_> = pixels.iter().map(|&pixel| f32::from(pixel) / 255.0).collect();
    let rows: Vec<_> = (0..256).collect();
    for (mut engine, label) in identity.engines() {
        assert_eq!(predictions(&mut engine, Inputs::Pixels(&pixels), &rows), expected, "{label}");
    }
}

#[test]
fn pixels_train_like_floats() {
    for mut case in cases::all() {
        let pixels: Vec<_> = case.inputs.iter().map(|value| (value * 128.0) as u8).collect();
        case.inputs = pixels.iter().map(|&pixel| f32::from(pixel) / 255.0).collect();
        for (mut engine, label) in case.engines() {
            let [from_floats, from_pixels] =
                [case.examples().inputs, Inputs::Pixels(&pixels)].map(|inputs| {
                    engine.load(&case.parameters);
                    let loss = engine.step(Examples { inputs, ..case.examples() }, &[5, 69, 0], PLAIN);
                    (loss, bits(&engine.delta(&case.parameters)))
                });
            assert!(from_floats == from_pixels, "{label}");
        }
    }
}

fn train(engine: &mut Engine, case: &Case) -> (Vec<f64>, Vec<u32>) {
    engine.load(&case.parameters);
    let steps = [(0..3, PLAIN), (3..40, HEAVY), (40..45, HEAVY)];
    let losses = steps.map(|(rows, sgd)| engine.step(case.examples(), &every_row()[rows], sgd));
    (losses.to_vec(), bits(&engine.delta(&case.parameters)))
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}
