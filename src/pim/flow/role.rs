//! The stops that a tensor needs in each role, and how its producer's and its consumer's merge.
//!
//! A role's *chain* lists stops from DDR inward. A tensor has one chain as the result of its producer,
//! and one as the operand of each consumer. Merging the two keeps their common start once, so
//! `DDR UBL1` with `DDR L1 L1 L0A` gives `DDR UBL1 L1 L1 L0A`.

use crate::spatial::LayerId;
use std::fmt;

/// What a buffer is for. All but global memory and the crossbars are parts of a scratchpad.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum BufferKind {
    /// Global memory.
    Ddr,
    /// The vector unit's operands and results.
    Ub,
    /// The same, for work that is fused ahead of a crossbar layer: UBL1.
    UbAhead,
    /// The same, for work that is fused after one: UBL0.
    UbAfter,
    /// The sums of several slices, on the core that adds them.
    Terms,
    /// The results of `mvmul`s, and their running sums.
    L0c,
    /// The block of input that a crossbar task reads.
    L1,
    /// Windows that are gathered from L1.
    Fractal,
    /// What one `mvmul` reads.
    L0a,
    /// The crossbars.
    L0b,
    /// What persists from one sample to the next.
    State,
}

/// A kind of buffer on the cores of one layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stop {
    pub kind: BufferKind,
    /// `None` for global memory that no layer has claimed.
    pub layer: Option<LayerId>,
}

/// What a tensor is to a layer.
#[derive(Debug, Clone, Copy)]
pub enum Role {
    /// The input of crossbars, whose windows are gathered.
    ConvolutionInput,
    /// The input of crossbars that read it where it lies.
    ProductInput,
    Weights,
    ProductResult,
    /// The result of a product whose weights are cut along their rows.
    SummedResult,
    /// An operand or a result of the vector unit.
    Vector,
}

/// Stops from DDR inward.
#[derive(Debug, Clone, PartialEq)]
pub struct Chain(Vec<Stop>);

/// The stops that two chains share, then the rest of the producer's, then the consumer's.
pub struct Merged {
    pub chain: Chain,
    /// How many of the stops are the producer's, the shared ones included.
    produced: usize,
}

impl BufferKind {
    /// The report's name for its level of memory.
    pub fn level(self) -> &'static str {
        match self {
            Self::Ub | Self::UbAhead | Self::UbAfter | Self::State => "UB",
            Self::Fractal => "L1",
            Self::Terms => "L0C",
            _ => self.buffer(),
        }
    }

    /// The report's name for it.
    pub fn buffer(self) -> &'static str {
        match self {
            Self::Ddr => "DDR",
            Self::Ub => "UB",
            Self::UbAhead => "UBL1",
            Self::UbAfter => "UBL0",
            Self::Terms => "L0C terms",
            Self::L0c => "L0C",
            Self::L1 => "L1",
            Self::Fractal => "L1 fractal",
            Self::L0a => "L0A",
            Self::L0b => "L0B",
            Self::State => "state",
        }
    }

    pub fn of(self, layer: LayerId) -> Stop {
        Stop { kind: self, layer: Some(layer) }
    }
}

impl Stop {
    pub const DDR: Self = Self { kind: BufferKind::Ddr, layer: None };
}

impl Role {
    pub fn chain(self, layer: LayerId) -> Chain {
        let inward: &[BufferKind] = match self {
            Self::ConvolutionInput => &[BufferKind::L1, BufferKind::Fractal, BufferKind::L0a],
            Self::ProductInput => &[BufferKind::L1, BufferKind::L0a],
            Self::Weights => &[BufferKind::L1, BufferKind::L0b],
            Self::ProductResult => &[BufferKind::Ub, BufferKind::L0c],
            Self::SummedResult => &[BufferKind::Ub, BufferKind::Terms, BufferKind::L0c],
            Self::Vector => &[BufferKind::Ub],
        };
        Chain(std::iter::once(Stop::DDR).chain(inward.iter().map(|p| p.of(layer))).collect())
    }
}

impl Chain {
    pub fn stops(&self) -> &[Stop] {
        &self.0
    }

    /// With its UB marked as `fused`.
    pub fn marked(mut self, fused: BufferKind) -> Self {
        for stop in self.0.iter_mut().filter(|stop| stop.kind == BufferKind::Ub) {
            stop.kind = fused;
        }
        self
    }

    pub fn merge(&self, consumer: &Self) -> Merged {
        let shared = self.0.iter().zip(&consumer.0).take_while(|(a, b)| a == b).count();
        Merged { chain: Self([&self.0, &consumer.0[shared..]].concat()), produced: self.0.len() }
    }
}

impl Merged {
    /// In the order in which the data moves: outward through its producer, and inward through its
    /// consumer. It stays on the chip, so it loses its DDR stop.
    pub fn path(&self) -> Vec<Stop> {
        let (made, taken) = self.chain.0.split_at(self.produced);
        made[1..].iter().rev().chain(taken).copied().collect()
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = |stop: &Stop| match stop.kind {
            BufferKind::Fractal => stop.kind.level(),
            kind => kind.buffer(),
        };
        f.write_str(&self.0.iter().map(name).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(merged: &Merged) -> Vec<BufferKind> {
        merged.path().iter().map(|stop| stop.kind).collect()
    }

    #[test]
    fn the_ubl1_merge_puts_fused_vector_work_ahead_of_l1() {
        let ahead = Role::Vector.chain(LayerId::new(0)).marked(BufferKind::UbAhead);
        let input = Role::ConvolutionInput.chain(LayerId::new(1));
        assert_eq!([&ahead, &input].map(Chain::to_string), ["DDR UBL1", "DDR L1 L1 L0A"]);
        let merged = ahead.merge(&input);
        assert_eq!(merged.chain.to_string(), "DDR UBL1 L1 L1 L0A");
        assert_eq!(
            places(&merged),
            [BufferKind::UbAhead, BufferKind::L1, BufferKind::Fractal, BufferKind::L0a]
        );
    }

    #[test]
    fn the_ubl0_merge_gives_a_product_and_its_tail_one_buffer() {
        let result = Role::ProductResult.chain(LayerId::new(0)).marked(BufferKind::UbAfter);
        let tail = Role::Vector.chain(LayerId::new(0)).marked(BufferKind::UbAfter);
        assert_eq!([&result, &tail].map(Chain::to_string), ["DDR UBL0 L0C", "DDR UBL0"]);
        let merged = result.merge(&tail);
        assert_eq!(merged.chain.to_string(), "DDR UBL0 L0C");
        assert_eq!(places(&merged), [BufferKind::L0c, BufferKind::UbAfter]);
    }
}
