//! Outputs, losses and gradients against the reference.

use fedra_nn::{Architecture, Objective};

use crate::cases::{self, Case, Random, assert_all_close, assert_close, gradient, predictions, widen};
use crate::reference;

const ROWS: [u32; 4] = [9, 2, 69, 2];

#[test]
fn outputs_and_losses_match_the_reference() {
    for case in cases::all() {
        check_outputs(&case);
    }
}

#[test]
fn gradients_match_finite_differences() {
    for case in cases::all() {
        check_gradient(&case);
    }
}

/// Each panel width is compiled apart, so each needs a visit.
#[test]
fn every_panel_width_is_right() {
    for width in (1..=213).step_by(4) {
        let case = Case::new(cases::dense(6, &[5, width]), Objective::Multiclass { classes: 2 });
        check_outputs(&case);
        check_gradient(&case);
    }
}

#[test]
fn the_papers_cnn_matches_the_reference() {
    let architecture = Architecture::Cnn { channels: 1, height: 28, width: 28, hidden: vec![512] };
    check_outputs(&Case::new(architecture, Objective::Multiclass { classes: 10 }));
}

#[test]
fn extreme_logits_keep_the_loss_finite() {
    for (objective, parameters) in [
        (Objective::Binary, vec![-1e4, 0.0]),
        (Objective::Multiclass { classes: 2 }, vec![1e4, 0.0, 0.0, 0.0]),
    ] {
        let mut case = Case::new(cases::dense(1, &[]), objective);
        (case.parameters, case.inputs, case.targets) = (parameters, vec![1.0, 1.0], vec![0.0, 1.0]);
        for (mut engine, label) in case.engines() {
            let (loss, right) = gradient(&mut engine, case.examples(), &[0]);
            assert!(loss == 0.0 && right.iter().all(|&slope| slope == 0.0), "{label}");
            let (loss, wrong) = gradient(&mut engine, case.examples(), &[1]);
            assert!(loss == 1e4 && wrong.iter().all(|slope| slope.abs() == 1.0), "{label}");
        }
    }
}

fn check_outputs(case: &Case) {
    let parameters = widen(&case.parameters);
    let outputs: Vec<_> = ROWS.iter().flat_map(|&row| reference::outputs(case, &parameters, row)).collect();
    let loss = reference::summed_loss(case, &parameters, &ROWS);
    for (mut engine, label) in case.engines() {
        assert_all_close(&predictions(&mut engine, case.examples().inputs, &ROWS), &outputs, &label);
        assert_close(gradient(&mut engine, case.examples(), &ROWS).0, loss, &label);
    }
}

/// Differentiates along random directions within each tensor, so that every element counts.
fn check_gradient(case: &Case) {
    const STEP: f64 = 1e-8;
    let gradients: Vec<_> = case
        .engines()
        .map(|(mut engine, label)| (gradient(&mut engine, case.examples(), &ROWS).1, label))
        .collect();
    let mut random = Random(7);
    let mut start = 0;
    for tensor in case.network.tensors() {
        let len: usize = tensor.shape.iter().product();
        for _ in 0..2 {
            let direction: Vec<_> = (0..len).map(|_| f64::from(random.uniform()) - 0.5).collect();
            let mean_loss = |step: f64| {
                let mut parameters = widen(&case.parameters);
                parameters[start..].iter_mut().zip(&direction).for_each(|(value, d)| *value += step * d);
                reference::summed_loss(case, &parameters, &ROWS) / ROWS.len() as f64
            };
            let expected = (mean_loss(STEP) - mean_loss(-STEP)) / (2.0 * STEP);
            for (gradient, label) in &gradients {
                let slope: f64 =
                    gradient[start..].iter().zip(&direction).map(|(&g, d)| f64::from(g) * d).sum();
                assert_close(slope, expected, &format!("{}, {label}", tensor.name));
            }
        }
        start += len;
    }
}
