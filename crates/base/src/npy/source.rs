//! Arrays that a user gives, in a file or in memory.

use crate::Error;
use crate::tensor::{Array, Arrays};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Named arrays, or one without a name. A path, an [`Array`] and [`Arrays`] all convert to it.
#[derive(Debug, Clone, PartialEq)]
pub enum ArraySource {
    /// An `.npy` or `.npz` file, of which only the arrays that are needed are decoded.
    File(PathBuf),
    /// Arrays in memory. They are treated just as those of an `.npz` file.
    Memory(Arc<Arrays>),
}

impl ArraySource {
    /// The error for arrays that cannot be read, or are not what they should be.
    pub fn invalid(&self, cause: impl fmt::Display) -> Error {
        Error::Invalid(format!("{self}: {cause}"))
    }
}

/// How messages refer to it.
impl fmt::Display for ArraySource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Memory(_) => f.write_str("the given data"),
        }
    }
}

impl From<Arrays> for ArraySource {
    fn from(arrays: Arrays) -> Self {
        Self::Memory(arrays.into())
    }
}

impl From<Array> for ArraySource {
    fn from(array: Array) -> Self {
        Arrays::from([(String::new(), array)]).into()
    }
}

impl From<PathBuf> for ArraySource {
    fn from(path: PathBuf) -> Self {
        Self::File(path)
    }
}

impl<P: AsRef<Path> + ?Sized> From<&P> for ArraySource {
    fn from(path: &P) -> Self {
        Self::File(path.as_ref().into())
    }
}

impl From<&Self> for ArraySource {
    fn from(source: &Self) -> Self {
        source.clone()
    }
}
