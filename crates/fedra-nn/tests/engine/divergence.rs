//! A run that goes wrong must show it.

use fedra_nn::{Objective, Sgd};

use crate::cases::{self, Case, PLAIN, every_row};

#[test]
fn nan_in_any_layer_reaches_the_loss() {
    for case in cases::all() {
        for (mut engine, label) in case.engines() {
            let mut end = 0;
            for tensor in case.network.tensors() {
                end += tensor.shape.iter().product::<usize>();
                if tensor.name.ends_with("bias") {
                    let mut parameters = case.parameters.clone();
                    parameters[end - 1] = f32::NAN;
                    engine.load(&parameters);
                    assert!(
                        engine.step(case.examples(), &[0, 1], PLAIN).is_nan(),
                        "{}, {label}",
                        tensor.name
                    );
                }
            }
        }
    }
}

#[test]
fn an_input_that_is_not_finite_reaches_the_delta() {
    for mut case in cases::all() {
        for value in [f32::NAN, f32::INFINITY] {
            case.inputs[..case.network.inputs()].fill(value);
            for (mut engine, label) in case.engines() {
                engine.step(case.examples(), &[0, 1], PLAIN);
                assert!(engine.delta(&case.parameters).iter().any(|change| !change.is_finite()), "{label}");
            }
        }
    }
}

#[test]
fn a_huge_learning_rate_overflows_the_loss() {
    let case = Case::new(cases::dense(13, &[7]), Objective::Regression);
    for (mut engine, label) in case.engines() {
        let sgd = Sgd { learning_rate: 1e6, ..PLAIN };
        let loss: f64 = (0..20).map(|_| engine.step(case.examples(), &every_row()[..10], sgd)).sum();
        assert!(!loss.is_finite(), "{label}");
    }
}
