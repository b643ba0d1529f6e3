//! Samples of the discrete Gaussian each second on one core, best of five.

use std::hint::black_box;
use std::time::Instant;

use fedra_privacy::noise::DiscreteGaussian;
use fedra_privacy::{SecretRng, random_bytes};
use rand::SeedableRng;

fn main() {
    let mut rng = SecretRng::from_seed(random_bytes());
    let mut values = vec![0; 1 << 20];
    for sigma in [1.0, 4.0, 90.0, 91.0, 1_048_576.0, 16_777_216.0, 1e12] {
        let noise = DiscreteGaussian::new(sigma).unwrap();
        let times = (0..5).map(|_| {
            let began = Instant::now();
            noise.fill(black_box(&mut values), &mut rng);
            began.elapsed()
        });
        let best = times.min().unwrap().as_secs_f64();
        println!("sigma {sigma:>13}  {:5.1}M samples/s", values.len() as f64 / best / 1e6);
    }
}
