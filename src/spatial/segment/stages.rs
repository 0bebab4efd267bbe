//! Cuts that give each segment a chip of its own, and fall at given tensors where they can.
//!
//! A model that repeats a block then has chips that are all alike.

use super::{Fit, FusedGraph, split};
use crate::graph::Graph;
use crate::spatial::spec::{LayerPins, SegmentStart};
use crate::spatial::{Candidates, Settings};
use pimc_base::error::Resource;
use pimc_base::{Error, Result};
use pimc_target::Core;
use std::ops::Range;

/// Says how a graph fills chips with so many cores.
pub struct Stager<'a> {
    fit: Fit<'a>,
    cores: usize,
}

impl Stager<'_> {
    /// Does some `work` with the stager of a graph.
    pub fn with<T>(
        graph: &Graph,
        core: &Core,
        cores: usize,
        settings: &Settings,
        work: impl FnOnce(&Stager) -> Result<T>,
    ) -> Result<T> {
        let fused = &split::until_all_fit(graph, core, Some(cores), settings)?;
        let candidates =
            &Candidates::unpacked(&fused.network, core, settings, &LayerPins::default())?;
        work(&Stager { fit: Fit { fused, candidates }, cores })
    }

    /// Where each segment but the first starts, if one ends with each of these tensors, and
    /// otherwise each is as long as a chip allows.
    pub fn starts(&self, ends: &[&str]) -> Result<Vec<SegmentStart>> {
        let fused = self.fit.fused;
        let mut starts = Vec::new();
        let mut from = 0;
        for &tensor in ends {
            let end = op_after(fused, tensor)?;
            starts.extend(self.starts_within(from..end)?);
            starts.push(SegmentStart::After(tensor.into()));
            from = end;
        }
        starts.extend(self.starts_within(from..fused.len())?);
        Ok(starts)
    }

    /// How many chips lie between two tensors. `None` is the graph's own start, or its end.
    pub fn chips_between(&self, from: Option<&str>, to: Option<&str>) -> Result<usize> {
        let fused = self.fit.fused;
        let start = from.map_or(Ok(0), |tensor| op_after(fused, tensor))?;
        let end = to.map_or(Ok(fused.len()), |tensor| op_after(fused, tensor))?;
        Ok(self.starts_within(start..end)?.len() + 1)
    }

    fn starts_within(&self, Range { mut start, end }: Range<usize>) -> Result<Vec<SegmentStart>> {
        let mut starts = Vec::new();
        while !self.fit.holds(start..end, self.cores) {
            let ends = Vec::from_iter(start + 1..end);
            let held = ends.partition_point(|&end| self.fit.holds(start..end, self.cores));
            if held == 0 {
                let name = self.fit.fused.name(start);
                return Err(
                    Resource::Cores.lacking(format!("`{name}` alone is larger than the chip"))
                );
            }
            start += held;
            starts.push(SegmentStart::Layer(self.fit.fused.name(start).into()));
        }
        Ok(starts)
    }
}

fn op_after(fused: &FusedGraph, tensor: &str) -> Result<usize> {
    let found = fused.op_after(tensor);
    found.ok_or_else(|| Error::Unsupported(format!("no layer ends with the tensor {tensor}")))
}
