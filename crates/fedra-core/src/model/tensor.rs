//! Tensors in their own types, as users and files hold them.

use std::collections::BTreeMap;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The type of a tensor's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Dtype {
    F32,
    F64,
    F16,
    Bf16,
    I8,
    I16,
    I32,
    I64,
    U8,
    /// Stored as one byte, 0 or 1.
    Bool,
}

impl Dtype {
    /// Bytes per value.
    pub fn size(self) -> usize {
        match self {
            Dtype::I8 | Dtype::U8 | Dtype::Bool => 1,
            Dtype::F16 | Dtype::Bf16 | Dtype::I16 => 2,
            Dtype::F32 | Dtype::I32 => 4,
            Dtype::F64 | Dtype::I64 => 8,
        }
    }

    /// Whether an `f32` holds every value of this type. The others are held in an `f64`.
    #[doc(hidden)]
    pub fn is_narrow(self) -> bool {
        matches!(self, Dtype::F32 | Dtype::F16 | Dtype::Bf16)
    }

    #[doc(hidden)]
    pub fn is_float(self) -> bool {
        self.is_narrow() || self == Dtype::F64
    }

    /// The nearest value that this type can hold.
    pub(crate) fn nearest(self, value: f64) -> f64 {
        let whole = |low: f64, high: f64| value.round_ties_even().clamp(low, high);
        match self {
            Dtype::F64 => value,
            Dtype::F32 => (value as f32).into(),
            Dtype::F16 => f16::from_f64(value).into(),
            Dtype::Bf16 => bf16::from_f64(value).into(),
            Dtype::I8 => whole(i8::MIN.into(), i8::MAX.into()),
            Dtype::I16 => whole(i16::MIN.into(), i16::MAX.into()),
            Dtype::I32 => whole(i32::MIN.into(), i32::MAX.into()),
            Dtype::I64 => whole(-MAX_INTEGER, MAX_INTEGER),
            Dtype::U8 => whole(0.0, u8::MAX.into()),
            Dtype::Bool => whole(0.0, 1.0),
        }
    }
}

impl std::fmt::Display for Dtype {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The largest integer that survives the trip through an `f64`.
pub(crate) const MAX_INTEGER: f64 = ((1u64 << 53) - 1) as f64;

mod sealed {
    pub trait Sealed: bytemuck::Pod {
        const DTYPE: super::Dtype;
        fn widen(self) -> f64;
        fn narrow(value: f64) -> Self;
    }
}
use sealed::Sealed;

/// A type that tensors hold: `f32`, `f64`, `i8` to `i64`, `u8`, and the `half` crate's two.
pub trait Element: Sealed {}

macro_rules! element {
    ($type:ty, $dtype:ident, $widen:expr, $narrow:expr) => {
        impl Element for $type {}
        impl Sealed for $type {
            const DTYPE: Dtype = Dtype::$dtype;
            fn widen(self) -> f64 {
                $widen(self)
            }
            fn narrow(value: f64) -> Self {
                $narrow(value)
            }
        }
    };
    ($type:ty, $dtype:ident) => {
        element!($type, $dtype, |value| value as f64, |value| value as $type);
    };
}
element!(f32, F32);
element!(f64, F64);
element!(f16, F16, f16::to_f64, f16::from_f64);
element!(bf16, Bf16, bf16::to_f64, bf16::from_f64);
element!(i8, I8);
element!(i16, I16);
element!(i32, I32);
element!(i64, I64);
element!(u8, U8);

/// Runs `$body` with `$T` standing for the Rust type that stores `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!($dtype, $T, $body; F32 f32, F64 f64, F16 f16, Bf16 bf16, I8 i8, I16 i16, I32 i32,
            I64 i64, U8 u8, Bool u8)
    };
    ($dtype:expr, $T:ident, $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype { $(Dtype::$variant => { type $T = $type; $body })* }
    };
}

/// A model's tensors, by name.
pub type Weights = BTreeMap<String, Tensor>;

/// An array of numbers of one type, in row-major order.
#[derive(Clone, PartialEq)]
pub struct Tensor {
    dtype: Dtype,
    shape: Vec<usize>,
    /// Eight-byte words, so that the storage is aligned for every type.
    words: Vec<u64>,
}

impl Tensor {
    /// A tensor of this shape. An empty shape holds one value.
    ///
    /// # Panics
    ///
    /// If the number of values is not the product of the shape.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Tensor {
        tensor_from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// The type of the values.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The length of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The values, if they are of type `T`. Booleans read as `u8`.
    pub fn values<T: Element>(&self) -> Option<&[T]> {
        self.holds::<T>().then(|| self.cast())
    }

    /// The values to change, if they are of type `T`.
    pub fn values_mut<T: Element>(&mut self) -> Option<&mut [T]> {
        self.holds::<T>().then(|| self.cast_mut())
    }

    /// The values as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len() * self.dtype.size()]
    }

    fn zeros(dtype: Dtype, shape: &[usize]) -> Tensor {
        let bytes = shape.iter().product::<usize>() * dtype.size();
        Tensor { dtype, shape: shape.to_vec(), words: vec![0; bytes.div_ceil(8)] }
    }

    fn len(&self) -> usize {
        self.shape.iter().product()
    }

    fn holds<T: Element>(&self) -> bool {
        T::DTYPE == self.dtype || (T::DTYPE, self.dtype) == (Dtype::U8, Dtype::Bool)
    }

    fn cast<T: Element>(&self) -> &[T] {
        &bytemuck::cast_slice(&self.words)[..self.len()]
    }

    fn cast_mut<T: Element>(&mut self) -> &mut [T] {
        let len = self.len();
        &mut bytemuck::cast_slice_mut(&mut self.words)[..len]
    }

    pub(crate) fn from_flat<S: Element>(dtype: Dtype, shape: &[usize], flat: &[S]) -> Tensor {
        let mut tensor = Tensor::zeros(dtype, shape);
        with_element!(dtype, T => convert::<S, T>(flat, tensor.cast_mut()));
        tensor
    }

    /// The place of each infinite value, and whether it is negative.
    pub(crate) fn infinities(&self) -> Vec<(usize, bool)> {
        with_element!(self.dtype, T => {
            let values = self.cast::<T>().iter().map(|value| value.widen()).enumerate();
            values.filter(|(_, value)| value.is_infinite()).map(|(at, value)| (at, value < 0.0)).collect()
        })
    }

    pub(crate) fn fill(&mut self, range: std::ops::Range<usize>, value: f64) {
        with_element!(self.dtype, T => self.cast_mut::<T>()[range].fill(T::narrow(value)));
    }

    pub(crate) fn write_flat<S: Element>(&self, flat: &mut [S]) {
        with_element!(self.dtype, T => convert::<T, S>(self.cast(), flat));
    }
}

/// A tensor from its little-endian bytes, whose length must fit the type and shape.
pub fn tensor_from_bytes(dtype: Dtype, shape: &[usize], bytes: &[u8]) -> Tensor {
    let expected: usize = shape.iter().product();
    let given = bytes.len() / dtype.size();
    assert_eq!(given, expected, "a tensor of shape {shape:?} needs {expected} values, not {given}");
    let mut tensor = Tensor::zeros(dtype, shape);
    bytemuck::cast_slice_mut(&mut tensor.words)[..bytes.len()].copy_from_slice(bytes);
    tensor
}

fn convert<From: Element, To: Element>(from: &[From], to: &mut [To]) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = To::narrow(from.widen());
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Tensor({}, {:?})", self.dtype, self.shape)
    }
}
