//! Arithmetic under `ideal` numerics: every element is an exact `f32`.

use super::Fallible;
use super::matvec::Sparse;
use super::memory::Memory;
use super::operation::{Operands, Vector};
use bytemuck::{cast_slice, cast_slice_mut};
use pimc_bundle::RangeCheck;
use pimc_target::isa::Opcode;

/// Buffers that are reused from one instruction to the next.
#[derive(Default)]
pub struct Ideal {
    gathered: [Vec<u32>; 2],
    input: Sparse<f32>,
    result: Vec<f32>,
}

impl Ideal {
    pub fn multiply(
        &mut self,
        Operands { to, from, .. }: Operands,
        weights: &[u8],
        relu: bool,
        memory: &mut Memory,
    ) -> Fallible {
        let input: &[f32] = cast_slice(from.read(memory, &mut self.gathered[0])?);
        self.input.set(input, |x| x);
        let sums = cast_slice_mut(to.write(memory)?);
        self.input.times(cast_slice::<u8, f32>(weights), sums);
        if relu {
            sums.iter_mut().for_each(|sum| *sum = maximum(*sum, 0.0));
        }
        Ok(())
    }

    pub fn vector(&mut self, operation: Operands, memory: &mut Memory) -> Fallible {
        let Self { gathered: [first, second], result, .. } = self;
        let x: &[f32] = cast_slice(operation.from.read(memory, first)?);
        let y = operation.second.map(|y| y.read(memory, second)).transpose()?;
        let y: &[f32] = y.map_or(&[], cast_slice);
        let each = x.iter().copied();
        let pairs = x.iter().zip(y).map(|(&x, &y)| (x, y));
        let bound = operation.bound as f32;
        result.clear();
        match operation.op {
            Opcode::Vvadd => result.extend(pairs.map(|(x, y)| x + y)),
            Opcode::Vvsub => result.extend(pairs.map(|(x, y)| x - y)),
            Opcode::Vvmul => result.extend(pairs.map(|(x, y)| x * y)),
            Opcode::Vvmax => result.extend(pairs.map(|(x, y)| maximum(x, y))),
            Opcode::Vvdmul => result.push(sum(pairs.map(|(x, y)| x * y)) as f32),
            Opcode::Vavg => result.push((sum(each) / x.len() as f64) as f32),
            Opcode::Vrelu => result.extend(each.map(|x| maximum(x, 0.0))),
            Opcode::Vtanh => result.extend(each.map(f32::tanh)),
            Opcode::Vsigm => result.extend(each.map(|x| 1.0 / (1.0 + (-x).exp()))),
            Opcode::Vrsl => result.extend(each.map(|x| maximum(x, bound))),
            Opcode::Vrsu => result.extend(each.map(|x| if x > bound { bound } else { x })),
            _ => return Err("shifts are not allowed under ideal numerics".into()),
        }
        operation.to.write(memory)?.copy_from_slice(cast_slice(result));
        Ok(())
    }

    pub fn check_range(&mut self, check: &RangeCheck, source: Vector, memory: &Memory) -> Fallible {
        let values: &[f32] = cast_slice(source.read(memory, &mut self.gathered[0])?);
        let RangeCheck { layer, recipe, min, max, .. } = check;
        match values.iter().find(|&&value| !check.admits(value)) {
            None => Ok(()),
            Some(value) => Err(format!(
                "the {recipe} recipe of layer {layer} is valid from {min:e} to {max:e}, but its \
                 input is {value:e}"
            )),
        }
    }
}

/// Unlike `f32::max`, this does not hide a NaN.
fn maximum(x: f32, y: f32) -> f32 {
    if x < y || y.is_nan() { y } else { x }
}

/// In `f64`, so that a long reduction is as exact as the reference's pairwise one.
fn sum(values: impl Iterator<Item = f32>) -> f64 {
    values.map(f64::from).sum()
}
