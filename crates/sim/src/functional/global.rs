//! Global memory. The cells of the ports exist once for each sample, and all others are shared.

use super::memory::{Cell, Memory};
use super::races::{Access, Clock, History};
use super::tensors::{self, Element, Observed};
use super::{Fallible, Values};
use pimc_base::strided::offsets;
use pimc_bundle::{Manifest, MappedBundle, Port};
use std::cmp::Reverse;
use std::ops::Range;

struct Bank {
    memory: Memory,
    history: History,
}

pub struct Global<'a> {
    manifest: &'a Manifest,
    /// Ascending and disjoint.
    port_cells: &'a [Range<usize>],
    /// The shared cells, then each sample's.
    banks: Vec<Bank>,
}

const SHARED: usize = 0;

impl<'a> Global<'a> {
    pub fn new(
        bundle: &'a MappedBundle,
        port_cells: &'a [Range<usize>],
        samples: usize,
    ) -> Fallible<Self> {
        let manifest = &bundle.manifest;
        let cell = Cell::of(manifest);
        let bank = |_| {
            let memory = Memory::new("global memory", manifest.global_bytes, cell)?;
            Ok(Bank { memory, history: History::default() })
        };
        let mut banks = (0..=samples).map(bank).collect::<Fallible<Vec<_>>>()?;
        for constant in &manifest.constants {
            let count = constant.count as usize * constant.bits.map_or(1, |bits| bits as usize / 8);
            let first = constant.address as usize / cell.span;
            let bytes = &bundle.data[constant.offset as usize..][..count * cell.stored];
            banks[SHARED].memory.write(first..first + count).copy_from_slice(bytes);
        }
        Ok(Self { manifest, port_cells, banks })
    }

    pub fn feed(&mut self, sample: usize, port: &Port, values: &Values) {
        let element = Element::new(self.manifest, port.quantization);
        let memory = &mut self.banks[1 + sample].memory;
        for (index, cells) in cells_of(port, self.manifest).enumerate() {
            match values {
                Values::Real(values) => element.encode(values[index], memory.write(cells)),
                Values::Held(values) => element.restore(values[index], memory.write(cells)),
            }
        }
    }

    pub fn collect(&self, sample: usize, port: &Port) -> Fallible<Observed> {
        let element = Element::new(self.manifest, port.quantization);
        let memory = &self.banks[1 + sample].memory;
        let values = cells_of(port, self.manifest).map(|at| Ok(element.decode(memory.read(at)?)));
        let values = values.collect::<Fallible<_>>();
        let values = values.map_err(|cause| format!("output {} {cause}", port.name))?;
        Ok(tensors::observed(port.shape.clone(), values, element))
    }

    /// An `ld` or an `st`, as `access` says, of the scratchpad's cells `local`.
    pub fn transfer(
        &mut self,
        address: i64,
        (scratchpad, local): (&mut Memory, Range<usize>),
        sample: usize,
        (access, clock): (Access, &Clock),
    ) -> Fallible {
        let span = scratchpad.cell.span;
        let cells = self.banks[SHARED].memory.locate(address, (local.len() * span) as i64)?;
        let mut content = access.writes;
        let mut first = cells.start;
        while first < cells.end {
            let (bank, end) = self.bank_from(first, sample);
            let run = first..end.min(cells.end);
            let Bank { memory, history } = &mut self.banks[bank];
            let recorded = history.record(run.clone(), access, clock);
            recorded.map_err(|(cell, rival)| race(cell * span, rival))?;
            let near = local.start + (first - cells.start);
            if access.writes {
                memory.copy_from(first, scratchpad, near..near + run.len());
            } else {
                content = content || memory.has_content(run.clone());
                scratchpad.copy_from(near, memory, run.clone());
            }
            first = run.end;
        }
        if content {
            Ok(())
        } else {
            Err(format!("reads global memory address {address}, which was never written"))
        }
    }

    /// The bank that holds `cell`, and the cell at which another takes over.
    fn bank_from(&self, cell: usize, sample: usize) -> (usize, usize) {
        match self.port_cells.get(self.port_cells.partition_point(|run| run.end <= cell)) {
            Some(run) if run.start <= cell => (1 + sample, run.end),
            Some(run) => (SHARED, run.start),
            None => (SHARED, usize::MAX),
        }
    }
}

/// The runs of cells that belong to any port.
pub fn port_cells(manifest: &Manifest) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    for port in manifest.inputs.iter().chain(&manifest.outputs) {
        // Walked in the order of memory, a dense port is one run.
        let mut axes: Vec<_> = port.shape.iter().zip(&port.strides).collect();
        axes.sort_by_key(|&(_, stride)| Reverse(stride));
        let (shape, strides) = axes.into_iter().unzip();
        runs.extend(joined(cells_of(&Port { shape, strides, ..port.clone() }, manifest)));
    }
    runs.sort_by_key(|run| run.start);
    joined(runs.into_iter())
}

fn joined(runs: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut joined: Vec<Range<usize>> = Vec::new();
    for run in runs {
        match joined.last_mut() {
            Some(last) if (last.start..=last.end).contains(&run.start) => {
                last.end = last.end.max(run.end);
            }
            _ => joined.push(run),
        }
    }
    joined
}

/// The cells of each of a port's elements, in row-major order.
fn cells_of(port: &Port, manifest: &Manifest) -> impl Iterator<Item = Range<usize>> {
    let cells = Element::new(manifest, port.quantization).cells();
    let first = port.address as usize / Cell::of(manifest).span;
    offsets(&port.shape, &port.strides).map(move |at| first + at * cells..first + (at + 1) * cells)
}

fn race(address: usize, Access { core, instruction, writes, .. }: Access) -> String {
    let verb = if writes { "writes" } else { "reads" };
    format!(
        "race on global memory address {address}: instruction {instruction} of core {core} {verb} \
         it, and no transfer or event puts the two in order"
    )
}
