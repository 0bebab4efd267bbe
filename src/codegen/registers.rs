//! Registers as a cache of values, so that what repeats is loaded once.

use pimc_target::isa::{Instruction, Opcode, REGISTERS};

/// The first pair holds a global address, high word first.
const GLOBAL_PAIR: usize = 2;
/// The flags that apply an instruction's offset to its destination and to each of its sources.
pub const ON_RD: i32 = 0b001;
pub const ON_RS1: i32 = 0b010;
pub const ON_RS2: i32 = 0b100;
/// pimsim-nn looks for the sources' flags in the offset itself. An offset that has the same bits
/// there as the flags hides no dependency from it.
const MISREAD_BITS: i32 = ON_RS1 | ON_RS2;
/// A lasting value counts as used this many instructions later than it was.
const HEAD_START: u32 = 24;

#[derive(Debug, Clone, Copy)]
pub struct Value {
    pub number: i32,
    pub reuse: Reuse,
}

/// What the form of an operand's grid says of its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    /// Later steps will want it again.
    Likely,
    /// At most this step will.
    Unlikely,
}

pub struct Registers {
    values: [i32; REGISTERS],
    /// A bit for each register that has been set, and for each that the instruction in hand names.
    known: u32,
    named: u32,
    /// The register that was used longest ago is the one to replace.
    used_at: [u32; REGISTERS],
    now: u32,
}

/// A register, and an offset from it in elements.
#[derive(Debug, Clone, Copy)]
pub struct BaseOffset {
    pub register: u8,
    pub offset: i32,
}

impl Value {
    pub fn reused(number: i32) -> Self {
        Self { number, reuse: Reuse::Likely }
    }
}

impl Registers {
    pub fn new() -> Self {
        Self { values: [0; REGISTERS], known: 0, named: 0, used_at: [0; REGISTERS], now: 1 }
    }

    #[inline]
    pub fn holding(&mut self, value: Value, out: &mut Vec<Instruction>) -> u8 {
        let register = self.find(|held| held == value.number).unwrap_or_else(|| {
            let stale = self.stalest();
            self.set(stale, value.number, out);
            stale
        });
        self.name(register, value.reuse)
    }

    /// The register that has the value already.
    #[inline]
    pub fn held(&mut self, value: Value) -> Option<u8> {
        self.find(|held| held == value.number).map(|register| self.name(register, value.reuse))
    }

    /// Reaches the address of elements of `width` bytes with an offset that `flags` will apply. Almost
    /// any register that lies below it will do, so this seldom takes a load.
    #[inline]
    pub fn reaching(
        &mut self,
        to: Value,
        width: usize,
        flags: i32,
        out: &mut Vec<Instruction>,
    ) -> BaseOffset {
        let shift = width.trailing_zeros();
        let fixed = MISREAD_BITS << shift | ((1 << shift) - 1);
        let furthest = to.number - ((flags & MISREAD_BITS) << shift);
        if furthest < 0 || !width.is_power_of_two() {
            return BaseOffset { register: self.holding(to, out), offset: 0 };
        }
        let is_base = |held: i32| {
            (held as u32 <= furthest as u32) & (furthest.wrapping_sub(held) & fixed == 0)
        };
        let register = match self.find(is_base) {
            Some(base) => self.name(base, Reuse::Unlikely),
            None => self.holding(Value::reused(furthest & fixed), out),
        };
        BaseOffset { register, offset: (to.number - self.values[usize::from(register)]) >> shift }
    }

    /// The even register of a pair that holds `address`.
    pub fn global(&mut self, address: u64, out: &mut Vec<Instruction>) -> u8 {
        for (register, word) in [(address >> 32) as i32, address as i32].into_iter().enumerate() {
            if self.known >> register & 1 == 0 || self.values[register] != word {
                self.set(register, word, out);
            }
        }
        0
    }

    /// Call after each instruction, whose own registers must not replace each other.
    #[inline]
    pub fn release(&mut self) {
        (self.named, self.now) = (0, self.now + 1);
    }

    #[inline]
    fn name(&mut self, register: usize, reuse: Reuse) -> u8 {
        self.named |= 1 << register;
        let used_at = self.now + if reuse == Reuse::Likely { HEAD_START } else { 0 };
        self.used_at[register] = self.used_at[register].max(used_at);
        register as u8
    }

    #[inline]
    fn find(&self, suits: impl Fn(i32) -> bool) -> Option<usize> {
        let suited = (0..REGISTERS).fold(0, |bits, r| bits | u32::from(suits(self.values[r])) << r);
        let found = (suited & self.known) >> GLOBAL_PAIR;
        (found != 0).then(|| GLOBAL_PAIR + found.trailing_zeros() as usize)
    }

    #[inline]
    fn stalest(&self) -> usize {
        let age = |register: usize| {
            if self.named >> register & 1 == 0 { self.used_at[register] } else { u32::MAX }
        };
        (GLOBAL_PAIR..REGISTERS)
            .fold(GLOBAL_PAIR, |best, r| if age(r) < age(best) { r } else { best })
    }

    fn set(&mut self, register: usize, value: i32, out: &mut Vec<Instruction>) {
        (self.values[register], self.known) = (value, self.known | 1 << register);
        self.used_at[register] = 0;
        out.push(Instruction { rd: register as u8, arg: value, ..Instruction::new(Opcode::Sldi) });
    }
}
