//! The library's errors as the exceptions of `_errors.py`.

use pimc::Error;
use pyo3::prelude::*;

/// `?` for a result of the library.
pub trait OrRaise<T> {
    fn or_raise(self, py: Python) -> PyResult<T>;
}

impl<T> OrRaise<T> for pimc::Result<T> {
    fn or_raise(self, py: Python) -> PyResult<T> {
        self.or_else(|error| Err(PyErr::from_value(exception(py, &error)?)))
    }
}

pub fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let class = match error {
        Error::Check(_) => "CheckFailed",
        Error::Usage(_) => "UsageError",
        Error::Invalid(_) => "InvalidInput",
        Error::Unsupported(_) => "Unsupported",
        Error::DoesNotFit(_) => "DoesNotFit",
        _ => "InternalError",
    };
    let exception = py.import("pimc._errors")?.getattr(class)?.call1((error.to_string(),))?;
    if let Error::DoesNotFit(shortage) = error {
        exception.setattr("resource", shortage.resource.name())?;
        exception.setattr("needed", shortage.amounts.map(|amounts| amounts.needed))?;
        exception.setattr("available", shortage.amounts.map(|amounts| amounts.available))?;
    }
    Ok(exception)
}

/// For JSON that pimc itself has made.
pub fn garbled(cause: serde_json::Error) -> Error {
    Error::Internal(cause.to_string())
}
