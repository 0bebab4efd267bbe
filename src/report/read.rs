//! Reading back the JSON files that pimc writes.

use super::Report;
use crate::{Error, Result, json};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::path::Path;

/// A JSON file with a `format_version`.
pub trait Versioned: DeserializeOwned {
    const VERSION: u32;
    /// What the file should be, for the user who gave another.
    const ORIGIN: &str;

    fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format_version: u32,
        }
        let wrong = |cause: &dyn std::fmt::Display| {
            Error::io(path, format_args!("{cause}; expected {}", Self::ORIGIN))
        };
        let bytes = std::fs::read(path).map_err(|cause| wrong(&cause))?;
        let text = std::str::from_utf8(&bytes).map_err(|_| wrong(&"the text is not UTF-8"))?;
        let Header { format_version } = json::parse(text.as_bytes()).map_err(|e| wrong(&e))?;
        if format_version != Self::VERSION {
            let known = Self::VERSION;
            let cause = format!("format_version is {format_version}, and this pimc reads {known}");
            return Err(Error::io(path, cause + "; upgrade pimc, or make the file again"));
        }
        json::parse(text.as_bytes()).map_err(|cause| wrong(&cause))
    }
}

impl Versioned for Report {
    const VERSION: u32 = crate::bundle::FORMAT_VERSION;
    const ORIGIN: &str = "the report in a folder that `pimc MODEL.onnx` wrote";
}

impl Report {
    /// Reads a bundle's report, and checks the indices that views follow.
    pub(crate) fn of_bundle(dir: &Path) -> Result<Self> {
        let path = dir.join("report.json");
        let report = Self::read(&path)?;
        let units = report.cores.iter().flat_map(|core| &core.units).map(|unit| unit.layer);
        let mut layers = units.chain(report.tensors.iter().map(|tensor| tensor.layer));
        let links = report.traffic.iter().flat_map(|link| [link.from, link.to]);
        let mut cores = links.chain(report.layers.iter().flat_map(|layer| layer.cores.clone()));
        let listed = |id| report.cores.binary_search_by_key(&id, |core| core.id).is_ok();
        if layers.all(|layer| layer < report.layers.len()) && cores.all(listed) {
            Ok(report)
        } else {
            Err(Error::io(
                &path,
                "refers to a layer or core that it lacks; compile the model again",
            ))
        }
    }
}
