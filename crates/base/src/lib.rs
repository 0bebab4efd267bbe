//! What every part of pimc uses: errors, limits, tensors, and reading and writing plain files.

pub mod encoding;
pub mod error;
pub mod fidelity;
pub mod json;
pub mod limits;
mod memory_files;
mod monitor;
pub mod npy;
pub mod os_path;
pub mod relative_path;
pub mod strided;
pub mod temporary;
pub mod tensor;
pub mod text;

pub use error::{Error, Result};
pub use memory_files::MemoryFiles;
pub use monitor::{Event, Monitor};
