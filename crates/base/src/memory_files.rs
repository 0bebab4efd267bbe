//! Files whose contents the caller has in memory.

use crate::npy::{self, ArraySource};
use crate::tensor::Arrays;
use crate::{Error, Result, encoding};
use bytes::Bytes;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Contents that stand in for files. A path that is one of their names is not looked for on disk.
///
/// Clones share the contents.
#[derive(Clone, Default)]
pub struct MemoryFiles(BTreeMap<PathBuf, Contents>);

#[derive(Clone)]
enum Contents {
    Bytes(Bytes),
    Arrays(Arc<Arrays>),
}

impl MemoryFiles {
    /// Adds a file, such as an ONNX model. Its bytes are not copied.
    pub fn insert(&mut self, name: impl Into<PathBuf>, bytes: impl AsRef<[u8]> + Send + 'static) {
        self.0.insert(name.into(), Contents::Bytes(Bytes::from_owner(bytes)));
    }

    /// Adds what an `.npz` file would hold.
    pub fn insert_arrays(&mut self, name: impl Into<PathBuf>, arrays: impl Into<Arc<Arrays>>) {
        self.0.insert(name.into(), Contents::Arrays(arrays.into()));
    }

    /// Whether it has a file of this name.
    pub fn contains(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// What a file of this name would hold on disk. `None` if it has none.
    pub fn bytes(&self, path: &Path) -> Result<Option<Bytes>> {
        Ok(match self.0.get(path) {
            None => None,
            Some(Contents::Bytes(bytes)) => Some(bytes.clone()),
            Some(Contents::Arrays(arrays)) => {
                Some(npy::encode_npz(arrays).map_err(|cause| Error::io(path, cause))?.into())
            }
        })
    }

    /// The text of its file of this name, or else of that on disk.
    pub fn text(&self, path: &Path) -> Result<String> {
        let text = match self.bytes(path)? {
            Some(bytes) => encoding::decode(&bytes).map(Into::into),
            None => encoding::read_text(path),
        };
        text.map_err(|cause| Error::io(path, cause))
    }

    /// Its arrays of this name, or else the file on disk.
    pub fn arrays(&self, path: &Path) -> ArraySource {
        match self.0.get(path) {
            Some(Contents::Arrays(arrays)) => ArraySource::Memory(arrays.clone()),
            _ => path.into(),
        }
    }
}

impl std::fmt::Debug for MemoryFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
