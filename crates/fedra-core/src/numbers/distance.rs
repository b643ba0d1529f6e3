//! The squared distance between two vectors, on the widest instructions at hand.

pub fn squared_distance(one: &[f32], other: &[f32]) -> f64 {
    struct Kernel<'a>(&'a [f32], &'a [f32]);

    impl pulp::WithSimd for Kernel<'_> {
        type Output = f32;

        #[inline(always)]
        fn with_simd<S: pulp::Simd>(self, simd: S) -> f32 {
            // Four running sums hide the latency of each addition.
            let (one, other) =
                (S::as_simd_f32s(self.0).0.as_chunks::<4>().0, S::as_simd_f32s(self.1).0.as_chunks::<4>().0);
            let mut sums = [simd.splat_f32s(0.0); 4];
            for (one, other) in one.iter().zip(other) {
                for lane in 0..4 {
                    let gap = simd.sub_f32s(one[lane], other[lane]);
                    sums[lane] = simd.mul_add_e_f32s(gap, gap, sums[lane]);
                }
            }
            let done = size_of_val(one) / size_of::<f32>();
            let rest: f32 =
                self.0[done..].iter().zip(&self.1[done..]).map(|(one, other)| (one - other).powi(2)).sum();
            rest + simd.reduce_sum_f32s(
                simd.add_f32s(simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3])),
            )
        }
    }

    pulp::Arch::new().dispatch(Kernel(one, other)).into()
}
