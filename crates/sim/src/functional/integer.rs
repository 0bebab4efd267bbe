//! Arithmetic under `int8` numerics: signed little-endian integers of one to four bytes.

use super::Fallible;
use super::matvec::Sparse;
use super::memory::Memory;
use super::operation::{Operands, Vector};
use pimc_target::isa::{Opcode, fixed_sigmoid, fixed_tanh};

/// Buffers that are reused from one instruction to the next.
#[derive(Default)]
pub struct Integer {
    /// With analog faults, sums can leave the bounds that the compiler proved.
    saturates: bool,
    gathered: Vec<u32>,
    x: Vec<i64>,
    y: Vec<i64>,
    result: Vec<i64>,
    narrow: Sparse<i32>,
    narrow_sums: Vec<i32>,
    wide: Sparse<i64>,
}

impl Integer {
    pub fn new(saturates: bool) -> Self {
        Self { saturates, ..Self::default() }
    }

    pub fn multiply(
        &mut self,
        operation: Operands,
        weights: &[u8],
        relu: bool,
        memory: &mut Memory,
    ) -> Fallible {
        let Operands { to, from, .. } = operation;
        let weights: &[i8] = bytemuck::cast_slice(weights);
        load(from, memory, &mut self.gathered, &mut self.x)?;
        self.result.clear();
        let largest_sum = (from.len as u128) << (8 * from.width - 1 + 7);
        if largest_sum <= i32::MAX as u128 {
            self.narrow.set(&self.x, |x| x as i32);
            self.narrow_sums.resize(to.len, 0);
            self.narrow.times(weights, &mut self.narrow_sums);
            self.result.extend(self.narrow_sums.iter().map(|&sum| i64::from(sum)));
        } else {
            self.wide.set(&self.x, |x| x);
            self.result.resize(to.len, 0);
            self.wide.times(weights, &mut self.result);
        }
        self.store_sums(to, relu, memory)
    }

    pub fn inputs(&mut self, operation: Operands, memory: &Memory) -> Fallible<&[i64]> {
        load(operation.from, memory, &mut self.gathered, &mut self.x)?;
        Ok(&self.x)
    }

    /// An `mvmul` whose sums come from `crossbars`.
    pub fn multiply_with(
        &mut self,
        Operands { to, from, .. }: Operands,
        crossbars: impl FnOnce(&[i64], &mut Vec<i64>),
        relu: bool,
        memory: &mut Memory,
    ) -> Fallible {
        load(from, memory, &mut self.gathered, &mut self.x)?;
        self.result.clear();
        crossbars(&self.x, &mut self.result);
        self.store_sums(to, relu, memory)
    }

    pub fn vector(&mut self, operation: Operands, memory: &mut Memory) -> Fallible {
        let Operands { op, to, from, second, bound } = operation;
        let Self { gathered, x, y, result, .. } = self;
        load(from, memory, gathered, x)?;
        second.map(|second| load(second, memory, gathered, y)).transpose()?;
        if matches!(op, Opcode::Vvsll | Opcode::Vvsra)
            && let Some(count) = y.iter().find(|&&count| count < 0)
        {
            return Err(format!("the shift count {count} is negative"));
        }
        let each = x.iter().copied();
        let pairs = x.iter().zip(&*y).map(|(&x, &y)| (x, y));
        let [input_bits, output_bits] = [from, to].map(|vector| 8 * vector.width as u32);
        result.clear();
        match op {
            Opcode::Vvadd => result.extend(pairs.map(|(x, y)| x + y)),
            Opcode::Vvsub => result.extend(pairs.map(|(x, y)| x - y)),
            Opcode::Vvmul => result.extend(pairs.map(|(x, y)| x * y)),
            Opcode::Vvmax => result.extend(pairs.map(|(x, y)| x.max(y))),
            // 32 places already overflow every width, unless `x` is zero.
            Opcode::Vvsll => result.extend(pairs.map(|(x, y)| x << y.min(32))),
            Opcode::Vvsra => result.extend(pairs.map(|(x, y)| x >> y.min(63))),
            Opcode::Vvdmul => {
                let sum: i128 = pairs.map(|(x, y)| i128::from(x * y)).sum();
                result.push(sum.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
            }
            Opcode::Vavg => result.push(each.sum::<i64>().div_euclid(x.len() as i64)),
            Opcode::Vrelu => result.extend(each.map(|x| x.max(0))),
            Opcode::Vtanh => result.extend(each.map(|x| fixed_tanh(x, input_bits, output_bits))),
            Opcode::Vsigm => result.extend(each.map(|x| fixed_sigmoid(x, input_bits, output_bits))),
            Opcode::Vrsl => result.extend(each.map(|x| x.max(bound.into()))),
            Opcode::Vrsu => result.extend(each.map(|x| x.min(bound.into()))),
            _ => return Err("is not an arithmetic instruction".into()),
        }
        self.store(to, memory)
    }

    fn store_sums(&mut self, to: Vector, relu: bool, memory: &mut Memory) -> Fallible {
        if relu {
            self.result.iter_mut().for_each(|sum| *sum = (*sum).max(0));
        }
        self.store(to, memory)
    }

    fn store(&mut self, to: Vector, memory: &mut Memory) -> Fallible {
        let bits = 8 * to.width;
        let limit = 1i64 << (bits - 1);
        let excess = |value: i64| value.wrapping_add(limit) as u64 >> bits;
        if self.result.iter().fold(0, |any, &value| any | excess(value)) != 0 {
            for value in self.result.iter_mut().filter(|value| excess(**value) != 0) {
                if !self.saturates {
                    return Err(format!("overflow: the result {value} does not fit {bits} bits"));
                }
                *value = (*value).clamp(-limit, limit - 1);
            }
        }
        let bytes = to.write(memory)?;
        match to.width {
            1 => encode::<1>(&self.result, bytes),
            2 => encode::<2>(&self.result, bytes),
            3 => encode::<3>(&self.result, bytes),
            _ => encode::<4>(&self.result, bytes),
        }
        Ok(())
    }
}

#[inline(always)]
pub fn from_bytes(bytes: &[u8]) -> i64 {
    let mut word = [0; 4];
    word[4 - bytes.len()..].copy_from_slice(bytes);
    (i32::from_le_bytes(word) >> (32 - 8 * bytes.len())).into()
}

fn load(from: Vector, memory: &Memory, gathered: &mut Vec<u32>, values: &mut Vec<i64>) -> Fallible {
    let bytes = from.read(memory, gathered)?;
    values.clear();
    match from.width {
        1 => decode::<1>(bytes, values),
        2 => decode::<2>(bytes, values),
        3 => decode::<3>(bytes, values),
        _ => decode::<4>(bytes, values),
    }
    Ok(())
}

fn decode<const WIDTH: usize>(bytes: &[u8], values: &mut Vec<i64>) {
    values.extend(bytes.as_chunks::<WIDTH>().0.iter().map(|element| from_bytes(element)));
}

fn encode<const WIDTH: usize>(values: &[i64], bytes: &mut [u8]) {
    for (element, value) in bytes.as_chunks_mut::<WIDTH>().0.iter_mut().zip(values) {
        element.copy_from_slice(&value.to_le_bytes()[..WIDTH]);
    }
}
