//! A matrix or vector instruction with its registers looked up.

use super::Fallible;
use super::memory::Memory;
use pimc_target::isa::Opcode;

/// Elements in the scratchpad.
#[derive(Clone, Copy)]
pub struct Vector {
    pub address: i64,
    pub len: usize,
    /// In elements.
    pub stride: i64,
    /// The bytes of an element.
    pub width: usize,
}

#[derive(Clone, Copy)]
pub struct Operands {
    pub op: Opcode,
    pub to: Vector,
    pub from: Vector,
    /// The second source, for the opcodes that have one.
    pub second: Option<Vector>,
    /// The bound of `vrsu` and `vrsl`.
    pub bound: i32,
}

impl Vector {
    /// The stored bytes of the elements. A strided vector is gathered into `buffer`.
    #[inline]
    pub fn read<'a>(self, memory: &'a Memory, buffer: &'a mut Vec<u32>) -> Fallible<&'a [u8]> {
        if self.stride == 1 || self.len == 0 {
            return memory.read(memory.locate(self.address, self.bytes())?);
        }
        // Checked first, so that a damaged length cannot ask for a huge buffer.
        let total = memory.locate(0, self.bytes())?.len() * memory.cell.stored;
        // Words, so that the bytes are aligned for `f32`.
        buffer.resize(total.div_ceil(4), 0);
        let bytes = &mut bytemuck::cast_slice_mut(buffer)[..total];
        for (index, element) in bytes.chunks_exact_mut(total / self.len).enumerate() {
            element.copy_from_slice(memory.read(self.element(memory, index)?)?);
        }
        Ok(bytes)
    }

    /// The stored bytes of a destination, which is never strided.
    #[inline]
    pub fn write(self, memory: &mut Memory) -> Fallible<&mut [u8]> {
        Ok(memory.write(memory.locate(self.address, self.bytes())?))
    }

    pub fn element(self, memory: &Memory, index: usize) -> Fallible<std::ops::Range<usize>> {
        let width = self.width as i64;
        memory.locate(self.address + index as i64 * self.stride * width, width)
    }

    pub fn bytes(self) -> i64 {
        self.len as i64 * self.width as i64
    }
}
