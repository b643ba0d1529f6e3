//! The networks and losses as their definitions state them, in `f64` and PyTorch's layout.

use fedra_nn::{Architecture, Objective};

use crate::cases::{Case, widen};

pub fn outputs(case: &Case, mut parameters: &[f64], row: u32) -> Vec<f64> {
    let inputs = case.network.inputs();
    let mut values = widen(&case.inputs[row as usize * inputs..][..inputs]);
    let (mut height, mut width) = match case.architecture {
        Architecture::Cnn { height, width, .. } => (height, width),
        _ => (0, 0),
    };
    for tensor in case.network.tensors().iter().step_by(2) {
        let weights = parameters.split_off(..tensor.shape.iter().product()).unwrap();
        let bias = parameters.split_off(..tensor.shape[0]).unwrap();
        let units = weights.chunks(weights.len() / bias.len()).zip(bias);
        if tensor.shape.len() == 4 {
            values = units
                .flat_map(|(filter, &bias)| convolve_and_pool(&values, height, width, filter, bias))
                .collect();
            (height, width) = (height / 2, width / 2);
        } else {
            values = units
                .map(|(unit, bias)| bias + unit.iter().zip(&values).map(|(w, x)| w * x).sum::<f64>())
                .collect();
        }
        if !parameters.is_empty() {
            values.iter_mut().for_each(|value| *value = value.max(0.0));
        }
    }
    values
}

pub fn summed_loss(case: &Case, parameters: &[f64], rows: &[u32]) -> f64 {
    let loss = |&row: &u32| {
        let (outputs, target) = (outputs(case, parameters, row), f64::from(case.targets[row as usize]));
        let weight =
            || case.class_weights.as_ref().map_or(1.0, |weights| f64::from(weights[target as usize]));
        match case.network.objective() {
            Objective::Binary => {
                let positive = 1.0 / (1.0 + (-outputs[0]).exp());
                -weight() * (target * positive.ln() + (1.0 - target) * (1.0 - positive).ln())
            }
            Objective::Multiclass { .. } => {
                let total: f64 = outputs.iter().map(|logit| logit.exp()).sum();
                -weight() * (outputs[target as usize].exp() / total).ln()
            }
            Objective::Regression => (outputs[0] - target).powi(2),
        }
    };
    rows.iter().map(loss).sum()
}

fn convolve_and_pool(image: &[f64], height: usize, width: usize, filter: &[f64], bias: f64) -> Vec<f64> {
    let response = |y: usize, x: usize| {
        let mut sum = bias;
        for dy in (0..5).filter(|dy| (2..height + 2).contains(&(y + dy))) {
            for dx in (0..5).filter(|dx| (2..width + 2).contains(&(x + dx))) {
                for (plane, taps) in image.chunks(height * width).zip(filter.chunks(25)) {
                    sum += taps[dy * 5 + dx] * plane[(y + dy - 2) * width + x + dx - 2];
                }
            }
        }
        sum
    };
    let mut pooled = Vec::new();
    for y in (0..height - 1).step_by(2) {
        for x in (0..width - 1).step_by(2) {
            pooled.push(
                response(y, x).max(response(y, x + 1)).max(response(y + 1, x)).max(response(y + 1, x + 1)),
            );
        }
    }
    pooled
}
