//! Global memory, on symbols.
//!
//! Cores are not synchronised, so the order of the replay says nothing of which of two cores comes
//! to an address first. Each address therefore has one use: it is only loaded, it is an output and
//! only stored, or it is one core's own, for spills.

use super::intervals::IntervalMap;
use super::symbol::{Contents, Origin, Payload};
use crate::pim::Plan;
use crate::pim::check::broken;
use crate::spatial::Network;
use pimc_base::Result;
use pimc_target::CoreId;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Spills are kept by the page, since an interval map is slow when it is long.
const PAGE_BYTES: usize = 4096;

pub struct GlobalMemory {
    /// The inputs and the constants.
    preloaded: Contents,
    /// What the outputs should be, and which of their bytes have been stored.
    outputs: Contents,
    is_stored: IntervalMap<bool>,
    spill_addresses: Range<usize>,
    /// The core that has spilled to each byte, and each page's contents.
    spillers: IntervalMap<Option<CoreId>>,
    spills: FxHashMap<usize, Contents>,
}

impl GlobalMemory {
    pub fn new(network: &Network, plan: &Plan, outputs: Contents) -> Self {
        let mut preloaded = Contents::default();
        let mut end = 0;
        let mut allot = |address: u64, bytes: usize, is_preloaded: bool| {
            let bytes = address as usize..address as usize + bytes;
            end = bytes.end.max(end);
            if is_preloaded {
                preloaded.set(bytes, Origin::Global.into());
            }
        };
        for (id, tensor) in network.globals.iter_enumerated() {
            let is_input = network.inputs.iter().any(|port| port.global == id);
            let bytes = tensor.shape.elements() * network.bytes_of(tensor.element);
            allot(plan.global.tensors[id], bytes, is_input || tensor.values.is_some());
        }
        plan.global.blocks.iter().for_each(|block| allot(block.address, block.bytes, true));
        // The new entries of a cache lie in the same tensor as its input.
        outputs.filled().for_each(|(bytes, _)| preloaded.set(bytes, Origin::Unwritten.into()));
        Self {
            preloaded,
            outputs,
            is_stored: IntervalMap::default(),
            spill_addresses: end..plan.global.bytes as usize,
            spillers: IntervalMap::default(),
            spills: FxHashMap::default(),
        }
    }

    pub fn is_spill(&self, address: usize) -> bool {
        self.spill_addresses.contains(&address)
    }

    /// Appends what `core` finds at `bytes`.
    pub fn load(
        &self,
        core: CoreId,
        bytes: Range<usize>,
        into: &mut Payload,
    ) -> Result<(), String> {
        if !self.is_spill(bytes.start) {
            into.read(&self.preloaded, bytes);
            return Ok(());
        }
        if let Some((run, _)) = self.spillers.runs(bytes.clone()).find(|run| run.1 != Some(core)) {
            return Err(format!("reloads global address {}, where it has not spilled", run.start));
        }
        pages(bytes).for_each(|(page, bytes)| into.read(&self.spills[&page], bytes));
        Ok(())
    }

    pub fn store(
        &mut self,
        core: CoreId,
        bytes: Range<usize>,
        data: &Payload,
    ) -> Result<(), String> {
        if !self.is_spill(bytes.start) {
            super::compare(data, bytes.start, &self.outputs, |at| format!("global address {at}"))?;
            self.is_stored.set(bytes, true);
            return Ok(());
        }
        if bytes.end > self.spill_addresses.end {
            return Err("spills beyond the end of global memory".into());
        }
        for (run, spiller) in self.spillers.runs(bytes.clone()) {
            if let Some(other) = spiller.filter(|&other| other != core) {
                return Err(format!("spills to global address {}, as {other} does", run.start));
            }
        }
        self.spillers.set(bytes.clone(), Some(core));
        for (run, symbol) in data.placed_at(bytes.start) {
            pages(run)
                .for_each(|(page, run)| self.spills.entry(page).or_default().set(run, symbol));
        }
        Ok(())
    }

    pub fn check_outputs_are_whole(&self) -> Result<()> {
        for (bytes, _) in self.outputs.filled() {
            if let Some((gap, _)) = self.is_stored.runs(bytes).find(|(_, is_stored)| !is_stored) {
                return Err(broken(format!("nothing stores the output at address {}", gap.start)));
            }
        }
        Ok(())
    }
}

/// Each page that `bytes` touches, and its part of them.
fn pages(bytes: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    (bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES)).map(move |page| {
        (page, bytes.start.max(page * PAGE_BYTES)..bytes.end.min((page + 1) * PAGE_BYTES))
    })
}
