//! Tensors as Python gets them: a name, a NumPy type, a shape and bytes. That needs no NumPy on this side.

use fedra::{Dtype, Tensor, Weights};
use fedra_core::tensor_from_bytes;
use half::bf16;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyByteArray;

const DTYPES: [(Dtype, &str); 9] = [
    (Dtype::F32, "float32"),
    (Dtype::F64, "float64"),
    (Dtype::F16, "float16"),
    (Dtype::I8, "int8"),
    (Dtype::I16, "int16"),
    (Dtype::I32, "int32"),
    (Dtype::I64, "int64"),
    (Dtype::U8, "uint8"),
    (Dtype::Bool, "bool"),
];

pub type Incoming = Vec<(String, String, Vec<usize>, PyBackedBytes)>;
pub type Outgoing = Vec<(String, &'static str, Vec<usize>, Py<PyByteArray>)>;

/// NumPy has no bfloat16, so such a tensor goes as float32.
pub fn to_python(py: Python, weights: &Weights) -> Outgoing {
    let arrays = weights.iter().map(|(name, tensor)| {
        let widened: Option<Vec<f32>> =
            tensor.values::<bf16>().map(|values| values.iter().map(|it| it.to_f32()).collect());
        let bytes = widened.as_deref().map_or(tensor.bytes(), bytemuck::cast_slice);
        let dtype = DTYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()).unwrap_or(&DTYPES[0]).1;
        (name.clone(), dtype, tensor.shape().to_vec(), PyByteArray::new(py, bytes).unbind())
    });
    arrays.collect()
}

/// A float32 array is narrowed again where the tensor of its name in `like` is bfloat16.
pub fn from_python(arrays: Incoming, like: &Weights) -> Result<Weights, String> {
    let tensors = arrays.into_iter().map(|(name, dtype, shape, bytes)| {
        let Some(&(dtype, _)) = DTYPES.iter().find(|(_, known)| *known == dtype) else {
            return Err(format!("tensor `{name}` is {dtype}, which a model cannot hold"));
        };
        let mut tensor = tensor_from_bytes(dtype, &shape, &bytes);
        if let Some(values) =
            tensor.values::<f32>().filter(|_| like.get(&name).is_some_and(|it| it.dtype() == Dtype::Bf16))
        {
            tensor = Tensor::new(&shape, &values.iter().copied().map(bf16::from_f32).collect::<Vec<_>>());
        }
        Ok((name, tensor))
    });
    tensors.collect()
}
