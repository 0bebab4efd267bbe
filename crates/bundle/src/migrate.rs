//! Reading a manifest of any released format as one of the present format. No other code knows
//! the older ones.

use crate::io::read_json;
use crate::{CONTEXT_FORMAT_VERSION, FORMAT_VERSION, Manifest};
use pimc_base::{Error, Result};
use std::path::Path;

pub(crate) fn read_manifest(path: &Path) -> Result<Manifest> {
    #[derive(serde::Deserialize)]
    struct Header {
        format_version: u32,
    }
    match read_json::<Header>(path)?.format_version {
        FORMAT_VERSION | CONTEXT_FORMAT_VERSION => read_json(path),
        // Format 2 only added keys, and each means what format 1 did when it is absent.
        1 => Ok(Manifest { format_version: FORMAT_VERSION, ..read_json(path)? }),
        other => Err(Error::io(
            path,
            format!(
                "bundle format {other}, but this pimc reads up to format {CONTEXT_FORMAT_VERSION}; \
                 use a newer pimc, or compile the model again"
            ),
        )),
    }
}
