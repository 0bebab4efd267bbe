//! Reading a bundle's `report.json`.

use super::data::Tensor;
use super::{Report, migrate};
use crate::files::Versioned;
use pimc_base::{Error, Result};
use std::path::Path;

impl Versioned for Report {
    const VERSION: u32 = 1;
    const ORIGIN: &str = "the report in a folder that `pimc MODEL.onnx` wrote";
}

impl Report {
    /// Views may follow the indices of the report that this gives without checking them.
    pub(crate) fn of_bundle(dir: &Path) -> Result<Self> {
        let path = dir.join("report.json");
        let mut report = Self::read(&path)?;
        if !report.has_valid_indices() {
            let cause = "refers to a layer, core or stop that it lacks; compile the model again";
            return Err(Error::io(&path, cause));
        }
        migrate::upgrade(&mut report);
        Ok(report)
    }

    fn has_valid_indices(&self) -> bool {
        let units = self.cores.iter().flat_map(|core| &core.units).map(|unit| unit.layer);
        let mut layers = units.chain(self.tensors.iter().map(|tensor| tensor.layer));
        let links = self.traffic.iter().flat_map(|link| [link.from, link.to]);
        let mut cores = links.chain(self.layers.iter().flat_map(|layer| layer.cores.clone()));
        let has_its_stops = |tensor: &Tensor| {
            tensor.flow.iter().flat_map(|stop| &stop.from).all(|&from| from < tensor.flow.len())
        };
        layers.all(|layer| layer < self.layers.len())
            && cores.all(|id| self.cores.binary_search_by_key(&id, |core| core.id).is_ok())
            && self.tensors.iter().all(has_its_stops)
    }
}
