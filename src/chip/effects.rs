//! Notices for changes to a chip that do less, or more, than their user would think.

use super::Chip;
use super::device::CellModel;

const HOW_TO_BE_PHYSICAL: &str = "a `device` section, or --set encoding=offset, makes it physical";

impl Chip {
    /// They follow from all the changes together, in whatever order those were made.
    pub(super) fn effect_notices(&self) -> Vec<String> {
        let idle = self.set_keys.iter().filter_map(|path| {
            let key = path.rsplit('.').next()?;
            Some(format!("{key} has no effect on {}", self.why_idle(path, key)?))
        });
        idle.chain(self.unscaled_crossbar())
            .chain(self.unscaled_flit())
            .chain(self.new_device())
            .collect()
    }

    fn why_idle(&self, path: &str, key: &str) -> Option<String> {
        let (matrix, is_logical) = (self.matrix(), self.device().is_none());
        let in_matrix = path.contains("matrix_config");
        let is_leakage =
            key.ends_with("_static_power") && in_matrix || key == "controller_static_power";
        let drifts = self.device().is_some_and(|device| device.cell_model == CellModel::Pcm);
        Some(match key {
            "adc_resolution" | "cell_precision" if is_logical => format!(
                "the capacity, time, energy, area or accuracy of a logical chip; {HOW_TO_BE_PHYSICAL}"
            ),
            _ if is_leakage && is_logical => {
                format!("the energy of a logical chip, which leaves it out; {HOW_TO_BE_PHYSICAL}")
            }
            "controller_dynamic_power" | "transfer_dynamic_power" => {
                "any chip: like pimsim-nn, pimc never charges it".into()
            }
            "seconds_since_programming" | "drift_compensation" if !drifts => {
                "cells whose cell_model is not pcm".into()
            }
            "active_rows" if self.device()?.active_rows? > matrix.active_rows() => {
                format!("crossbars that can drive only {} rows", matrix.active_rows())
            }
            "area_mm2_per_kib" if path.starts_with("global") && self.global_bytes().is_none() => {
                "a global memory with no memory_size".into()
            }
            _ if self.stage_cycles(key.strip_suffix("_dynamic_power")?)? == 0 => {
                "a stage that takes 0 cycles".into()
            }
            _ => return None,
        })
    }

    fn stage_cycles(&self, stage: &str) -> Option<u64> {
        serde_json::json!(self.matrix())[format!("{stage}_latency_cycle")].as_u64()
    }

    fn unscaled_crossbar(&self) -> Option<String> {
        let size @ [rows, columns] = self.origin.core_config.matrix_config.xbar_size;
        let is_priced = self.set_keys.iter().any(|path| path.ends_with("xbar_read_power"));
        (self.device().is_none() && self.matrix().xbar_size != size && !is_priced).then(|| {
            format!(
                "a logical chip reads a crossbar of any size with the xbar_latency and \
                 xbar_read_power of its {rows}x{columns}, which favours large ones; {HOW_TO_BE_PHYSICAL}"
            )
        })
    }

    fn unscaled_flit(&self) -> Option<String> {
        let (own, given) = (&self.config.network_config, &self.origin.network_config);
        (own.links.is_none() && own.bus_width != given.bus_width).then(|| {
            "a flit of any bus_width costs the same energy in a network table, which favours wide \
             links; network_config.links prices each bit"
                .into()
        })
    }

    fn new_device(&self) -> Option<String> {
        let was_logical = self.origin.core_config.matrix_config.device.is_none();
        let is_asked = self.set_keys.iter().any(|path| path.ends_with("encoding"));
        (was_logical && self.device().is_some() && !is_asked).then(|| {
            "a key of `device` is set, which makes the chip physical, with the offset encoding"
                .into()
        })
    }
}
