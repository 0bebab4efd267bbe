//! NumPy's arrays and pimc's. One that comes in is copied once, and one that goes out not at all.

use numpy::ndarray::ArrayViewMut1;
use numpy::{Element, PyArray1, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pimc::{Array, ArrayData};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

/// `array` must be a plain `ndarray` of floats, integers or booleans.
pub fn from_numpy(array: &Bound<PyAny>) -> PyResult<Array> {
    let array = array.cast_exact::<PyUntypedArray>()?;
    let data = if array.dtype().kind() == b'f' {
        ArrayData::F32(elements(array)?)
    } else {
        ArrayData::I64(elements(array)?)
    };
    Ok(Array { shape: array.shape().into(), data })
}

/// NumPy does the copy, since it knows every type, byte order, stride and alignment.
fn elements<T: Element + Copy + Default>(array: &Bound<PyUntypedArray>) -> PyResult<Vec<T>> {
    let py = array.py();
    let count = array.len();
    let mut elements = Vec::new();
    // A broadcast array can be larger than any memory.
    elements.try_reserve_exact(count).map_err(|_| {
        PyMemoryError::new_err(format!("no room for an array of shape {:?}", array.shape()))
    })?;
    elements.resize(count, T::default());
    let view = ArrayViewMut1::from(&mut elements);
    // SAFETY: only NumPy's own functions see the window, and it is gone before `elements` is used.
    let window = unsafe { PyArray1::borrow_from_array(&view, py.None().into_bound(py)) };
    let shaped = window.call_method1("reshape", (array.shape(),))?;
    py.import("numpy")?.call_method1("copyto", (shaped, array, "unsafe"))?;
    drop(window);
    Ok(elements)
}

pub fn into_numpy(py: Python, Array { shape, data }: Array) -> PyResult<Bound<PyAny>> {
    let flat = match data {
        ArrayData::F32(values) => PyArray1::from_vec(py, values).into_any(),
        ArrayData::I64(values) => PyArray1::from_vec(py, values).into_any(),
    };
    flat.call_method1("reshape", (shape,))
}
