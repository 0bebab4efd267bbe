//! Byte-addressed memory that knows which of its cells have been written.

use super::Fallible;
use memmap2::{MmapMut, MmapOptions};
use pimc_bundle::{Manifest, Numerics};
use std::ops::Range;

/// The smallest thing that an address can name: an `f32` that counts as an element's bytes under
/// `ideal` numerics, and a byte under `int8`.
#[derive(Clone, Copy)]
pub struct Cell {
    /// The addresses that it takes.
    pub span: usize,
    /// The bytes that hold its value here.
    pub stored: usize,
}

impl Cell {
    pub fn of(manifest: &Manifest) -> Self {
        let stored = if manifest.numerics == Numerics::Ideal { size_of::<f32>() } else { 1 };
        Self { span: manifest.element_bytes() as usize, stored }
    }
}

/// Anonymous mappings back it, so only the pages that a program touches cost anything.
pub struct Memory {
    name: &'static str,
    bytes: u64,
    pub cell: Cell,
    values: MmapMut,
    /// 1 for each cell that has been written.
    written: MmapMut,
}

impl Memory {
    pub fn new(name: &'static str, bytes: u64, cell: Cell) -> Fallible<Self> {
        let cells = usize::try_from(bytes).unwrap_or(usize::MAX) / cell.span;
        let map = |length: usize| {
            let map = MmapOptions::new().len(length).no_reserve_swap().map_anon();
            map.map_err(|cause| format!("cannot simulate {bytes} bytes of {name}: {cause}"))
        };
        let values = map(cells.saturating_mul(cell.stored))?;
        Ok(Self { name, bytes, cell, values, written: map(cells)? })
    }

    /// The cells of `bytes` bytes at `address`.
    #[inline]
    pub fn locate(&self, address: i64, bytes: i64) -> Fallible<Range<usize>> {
        if address < 0 || bytes < 1 || address as u64 + bytes as u64 > self.bytes {
            return Err(self.out_of_range(address, bytes));
        }
        let address = address as usize;
        let bytes = bytes as usize;
        match self.cell.span {
            1 => Ok(address..address + bytes),
            span if address.is_multiple_of(span) && bytes.is_multiple_of(span) => {
                Ok(address / span..(address + bytes) / span)
            }
            span => Err(format!(
                "misaligned access: {bytes} bytes at address {address} are not whole {span}-byte \
                 elements"
            )),
        }
    }

    /// Every cell must have been written.
    #[inline]
    pub fn read(&self, cells: Range<usize>) -> Fallible<&[u8]> {
        if self.written[cells.clone()].iter().fold(1, |all, flag| all & flag) == 0 {
            return Err(self.never_written(cells));
        }
        Ok(&self.values[self.stored(&cells)])
    }

    /// Whether or not they have been written.
    pub fn peek(&self, cells: Range<usize>) -> &[u8] {
        &self.values[self.stored(&cells)]
    }

    #[inline]
    pub fn write(&mut self, cells: Range<usize>) -> &mut [u8] {
        let stored = self.stored(&cells);
        self.written[cells].fill(1);
        &mut self.values[stored]
    }

    /// A block that is moved may have unwritten gaps, which stay unwritten, but not only those.
    pub fn require_content(&self, cells: Range<usize>) -> Fallible {
        if self.has_content(cells.clone()) { Ok(()) } else { Err(self.never_written(cells)) }
    }

    pub fn has_content(&self, cells: Range<usize>) -> bool {
        self.written[cells].contains(&1)
    }

    pub fn copy_from(&mut self, to: usize, source: &Self, from: Range<usize>) {
        let to = to..to + from.len();
        let stored = self.stored(&to);
        self.values[stored].copy_from_slice(&source.values[source.stored(&from)]);
        self.written[to].copy_from_slice(&source.written[from]);
    }

    pub fn copy_within(&mut self, to: usize, from: Range<usize>) {
        let stored = self.stored(&from);
        self.values.copy_within(stored, to * self.cell.stored);
        self.written.copy_within(from, to);
    }

    fn stored(&self, cells: &Range<usize>) -> Range<usize> {
        cells.start * self.cell.stored..cells.end * self.cell.stored
    }

    #[cold]
    fn out_of_range(&self, address: i64, bytes: i64) -> String {
        let Self { name, bytes: size, .. } = self;
        format!("out-of-range access: {bytes} bytes at address {address} of a {size}-byte {name}")
    }

    #[cold]
    fn never_written(&self, mut cells: Range<usize>) -> String {
        let address = cells.find(|&cell| self.written[cell] == 0).unwrap_or(0) * self.cell.span;
        format!("reads {} address {address}, which was never written", self.name)
    }
}
