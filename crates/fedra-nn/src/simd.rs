//! Chooses vector instructions at run time, and lets a kernel be written once for all of them.
//!
//! Only code inlined into [`InstructionSet::run`] or [`InstructionSet::vectorise`] is compiled with the
//! chosen instructions, hence the `#[inline(always)]` on everything that they call.

use pulp::bytemuck::{self, Pod};
use pulp::{Arch, Simd, WithSimd};

/// Floats in the widest vector, which is also a cache line.
pub(crate) const MAX_LANES: usize = 16;

/// Vector instructions that this processor has. Rounding differs between sets.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet(Arch);

impl InstructionSet {
    pub fn best() -> Self {
        Self(Arch::new())
    }

    /// Every set, slowest first.
    pub fn available() -> Vec<Self> {
        let sets = [
            Some(Arch::Scalar),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            pulp::x86::V3::try_new().map(Arch::V3),
            Some(Arch::new()),
        ];
        let mut sets: Vec<_> = sets.into_iter().flatten().map(Self).collect();
        sets.dedup_by_key(|set| std::mem::discriminant(&set.0));
        sets
    }

    pub fn lanes(self) -> usize {
        struct CountLanes;
        impl Kernel for CountLanes {
            type Output = usize;
            fn run<L: Lanes>(self, _: L) -> usize {
                L::COUNT
            }
        }
        self.run(CountLanes)
    }

    pub(crate) fn run<K: Kernel>(self, kernel: K) -> K::Output {
        self.0.dispatch(Dispatched(kernel))
    }

    /// Runs plain loops for the compiler to vectorise. Mark the closure `#[inline(always)]`.
    pub(crate) fn vectorise(self, loops: impl FnOnce()) {
        self.0.dispatch(loops);
    }
}

/// A computation that is generic over the instruction set.
pub(crate) trait Kernel {
    type Output;
    fn run<L: Lanes>(self, lanes: L) -> Self::Output;
}

struct Dispatched<K>(K);

impl<K: Kernel> WithSimd for Dispatched<K> {
    type Output = K::Output;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> K::Output {
        if const { S::F32_LANES == 1 } { self.0.run(Portable) } else { self.0.run(Native(simd)) }
    }
}

/// The vector operations that kernels use.
pub(crate) trait Lanes: Copy {
    type Vector: Pod;
    const COUNT: usize = size_of::<Self::Vector>() / size_of::<f32>();

    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    fn sum(self, a: Self::Vector) -> f32;

    /// The `N` vectors that begin at `values[start]`, at any alignment.
    #[inline(always)]
    fn vectors<const N: usize>(self, values: &[f32], start: usize) -> &[Self::Vector; N] {
        &bytemuck::cast_slice(&values[start..][..N * Self::COUNT]).as_chunks().0[0]
    }

    #[inline(always)]
    fn vectors_mut<const N: usize>(self, values: &mut [f32], start: usize) -> &mut [Self::Vector; N] {
        &mut bytemuck::cast_slice_mut(&mut values[start..][..N * Self::COUNT]).as_chunks_mut().0[0]
    }
}

#[derive(Clone, Copy)]
struct Native<S>(S);

impl<S: Simd> Lanes for Native<S> {
    type Vector = S::f32s;

    #[inline(always)]
    fn splat(self, value: f32) -> S::f32s {
        self.0.splat_f32s(value)
    }

    #[inline(always)]
    fn add(self, a: S::f32s, b: S::f32s) -> S::f32s {
        self.0.add_f32s(a, b)
    }

    #[inline(always)]
    fn mul_add(self, a: S::f32s, b: S::f32s, c: S::f32s) -> S::f32s {
        self.0.mul_add_e_f32s(a, b, c)
    }

    #[inline(always)]
    fn sum(self, a: S::f32s) -> f32 {
        self.0.reduce_sum_f32s(a)
    }
}

/// Stands in for pulp's one-lane fallback. Arrays of four compile to the target's baseline vectors.
#[derive(Clone, Copy)]
struct Portable;

impl Lanes for Portable {
    type Vector = [f32; 4];

    #[inline(always)]
    fn splat(self, value: f32) -> [f32; 4] {
        [value; 4]
    }

    #[inline(always)]
    fn add(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        [a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]]
    }

    #[inline(always)]
    fn mul_add(self, a: [f32; 4], b: [f32; 4], c: [f32; 4]) -> [f32; 4] {
        self.add([a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]], c)
    }

    #[inline(always)]
    fn sum(self, a: [f32; 4]) -> f32 {
        (a[0] + a[2]) + (a[1] + a[3])
    }
}
