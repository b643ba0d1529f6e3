//! Operations on plain vectors of numbers.

mod distance;
mod packed;

pub use distance::squared_distance;
pub use packed::{Packed, low_bits, width_of};

pub trait Real: Copy + Default + Send + Sync + Into<f64> {
    fn nearest(value: f64) -> Self;
    /// The largest magnitude, or NaN if any value is NaN.
    fn peak(values: &[Self]) -> f64;
}

macro_rules! real {
    ($type:ty) => {
        impl Real for $type {
            fn nearest(value: f64) -> Self {
                value as $type
            }

            fn peak(values: &[Self]) -> f64 {
                // Magnitudes order as their bits do, with NaN above infinity; and integers vectorise.
                let bits = pulp::Arch::new().dispatch(
                    #[inline(always)]
                    || values.iter().fold(0, |peak, value| value.abs().to_bits().max(peak)),
                );
                <$type>::from_bits(bits).into()
            }
        }
    };
}
real!(f32);
real!(f64);
