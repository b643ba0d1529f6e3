//! Optimiser steps against their closed forms.

use fedra_nn::{Objective, Sgd};

use crate::cases::{self, Case, PLAIN, ROWS, assert_all_close, assert_close, every_row, gradient, stored};

#[test]
fn a_step_subtracts_the_rate_times_the_gradient() {
    for case in cases::all() {
        for (mut engine, label) in case.engines() {
            for count in [1, 10, 32, 33] {
                let rows = &every_row()[..count];
                engine.load(&case.parameters);
                let (loss, gradient) = gradient(&mut engine, case.examples(), rows);
                assert_eq!(engine.step(case.examples(), rows, PLAIN), loss, "{label}");
                let expected: Vec<_> = gradient.iter().map(|slope| -PLAIN.learning_rate * slope).collect();
                assert_all_close(&engine.delta(&case.parameters), &expected, &label);
            }
        }
    }
}

#[test]
fn momentum_and_weight_decay_follow_pytorch() {
    for case in cases::all() {
        for (mut engine, label) in case.engines() {
            for (momentum, weight_decay) in [(0.9, 0.0), (0.0, 0.3), (0.5, 0.3)] {
                let sgd = Sgd { learning_rate: 0.02, momentum, weight_decay };
                engine.load(&case.parameters);
                let mut velocity = vec![0.0; case.parameters.len()];
                for rows in every_row()[..9].chunks(3) {
                    let mut expected = stored(&engine);
                    let (_, gradient) = gradient(&mut engine, case.examples(), rows);
                    for ((parameter, velocity), slope) in expected.iter_mut().zip(&mut velocity).zip(gradient)
                    {
                        *velocity = momentum * *velocity + slope + weight_decay * *parameter;
                        *parameter -= sgd.learning_rate * *velocity;
                    }
                    engine.step(case.examples(), rows, sgd);
                    assert_all_close(&stored(&engine), &expected, &label);
                }
            }
        }
    }
}

#[test]
fn a_large_batch_is_the_mean_of_its_parts() {
    for case in cases::all() {
        for (mut engine, label) in case.engines() {
            let (mut summed_loss, mut mean) = (0.0, vec![0.0; case.parameters.len()]);
            for rows in every_row().chunks(7) {
                let (loss, gradient) = gradient(&mut engine, case.examples(), rows);
                summed_loss += loss;
                mean.iter_mut().zip(gradient).for_each(|(mean, slope)| *mean += slope * 7.0 / ROWS as f32);
            }
            let (loss, gradient) = gradient(&mut engine, case.examples(), &every_row());
            assert_close(loss, summed_loss, &label);
            assert_all_close(&gradient, &mean, &label);
        }
    }
}

#[test]
fn sixty_thousand_rows_make_one_step() {
    let case = Case::new(cases::dense(13, &[7]), Objective::Binary);
    let repeated = every_row().repeat(60_000 / ROWS as usize + 1);
    for (mut engine, label) in case.engines() {
        engine.step(case.examples(), &every_row(), PLAIN);
        let expected = stored(&engine);
        engine.load(&case.parameters);
        engine.step(case.examples(), &repeated, PLAIN);
        assert_all_close(&stored(&engine), &expected, &label);
    }
}

#[test]
fn no_rows_change_nothing() {
    for case in cases::all() {
        for (mut engine, label) in case.engines() {
            assert_eq!(engine.step(case.examples(), &[], Sgd { weight_decay: 0.1, ..PLAIN }), 0.0);
            assert_eq!(stored(&engine), case.parameters, "{label}");
            assert_eq!(gradient(&mut engine, case.examples(), &[]), (0.0, vec![0.0; case.parameters.len()]));
            assert!(cases::predictions(&mut engine, case.examples().inputs, &[]).is_empty());
        }
    }
}

#[test]
fn an_unused_weight_decays_to_zero_without_turning_subnormal() {
    let mut case = Case::new(cases::dense(1, &[]), Objective::Regression);
    case.inputs.fill(0.0);
    for (mut engine, label) in case.engines() {
        for _ in 0..2_000 {
            engine.step(case.examples(), &[0], Sgd { learning_rate: 0.1, momentum: 0.1, weight_decay: 1.0 });
            assert!(!stored(&engine)[0].is_subnormal(), "{label}");
        }
        assert_eq!(stored(&engine)[0], 0.0, "{label}");
    }
}
