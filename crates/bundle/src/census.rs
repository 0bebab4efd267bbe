//! Counting a bundle's instructions, and listing a core's.

use crate::{DebugInfo, Programs};
use pimc_target::isa::paper::{Excess, Field, each_field};
use pimc_target::isa::{Instruction, Opcode, Unit};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

/// How many instructions a bundle has, of which opcodes, and how large their fields are.
#[derive(Debug, Default, Serialize)]
pub struct Census {
    /// For each layer's share of a core. Empty without debug information.
    pub units: Vec<ComputeUnit>,
    /// For each core.
    pub cores: Vec<Counts>,
    /// For the whole bundle.
    pub total: Counts,
    /// The largest magnitude in each field, for those who size a narrower encoding.
    pub largest: BTreeMap<Field, u32>,
    /// Whether the 64-bit encoding of the instruction set's paper holds every instruction.
    pub fits_paper: bool,
    /// The fields that it does not hold.
    pub past_paper: Vec<Excess>,
}

/// A layer's share of a core.
#[derive(Debug, Serialize)]
pub struct ComputeUnit {
    /// `None` for instructions that belong to no layer.
    pub layer: Option<String>,
    /// The core's id.
    pub core: usize,
    /// Only in a bundle that has segments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub segment: Option<usize>,
    /// The layer's instructions on that core.
    pub instructions: Counts,
}

/// A count for each opcode that occurs.
#[derive(Debug, Default)]
pub struct Counts(pub BTreeMap<Opcode, u64>);

impl Census {
    /// Counts the programs of a bundle, or of one segment.
    pub fn new(programs: &Programs, debug: Option<&DebugInfo>) -> Self {
        let mut units = BTreeMap::<_, Counts>::new();
        let mut largest = BTreeMap::<Field, u32>::new();
        for (core, program) in programs.cores.iter().enumerate() {
            for (index, instruction) in program.iter().enumerate() {
                let layer = debug.and_then(|debug| debug.layer_at(core, index));
                units.entry((layer, core)).or_default().add(instruction.op, 1);
                each_field(instruction, |field, value| {
                    let so_far = largest.entry(field).or_default();
                    *so_far = value.max(*so_far);
                });
            }
        }
        let mut cores: Vec<_> = programs.cores.iter().map(|_| Counts::default()).collect();
        let mut total = Counts::default();
        for (&(_, core), counts) in &units {
            for (&op, &count) in &counts.0 {
                cores[core].add(op, count);
                total.add(op, count);
            }
        }
        let units = units.into_iter().filter_map(|((layer, core), instructions)| {
            let names = &debug?.layers;
            Some(ComputeUnit {
                layer: layer.map(|layer| names[layer].clone()),
                core,
                segment: None,
                instructions,
            })
        });
        Self { units: units.collect(), cores, total, largest, ..Self::default() }
            .compared_with_paper()
    }

    /// With one more segment. The cores count on from chip to chip.
    pub fn and(mut self, other: Self, segment: usize, chip: usize) -> Self {
        let first_core = chip * other.cores.len();
        self.cores
            .resize_with(self.cores.len().max(first_core + other.cores.len()), Counts::default);
        for (core, counts) in self.cores[first_core..].iter_mut().zip(other.cores) {
            for (op, count) in counts.0 {
                core.add(op, count);
                self.total.add(op, count);
            }
        }
        self.units.extend(other.units.into_iter().map(|unit| ComputeUnit {
            core: first_core + unit.core,
            segment: Some(segment),
            ..unit
        }));
        for (field, value) in other.largest {
            let so_far = self.largest.entry(field).or_default();
            *so_far = value.max(*so_far);
        }
        self.compared_with_paper()
    }

    fn compared_with_paper(self) -> Self {
        let excesses = self.largest.iter().filter_map(|(field, &value)| field.excess(value));
        let past_paper = Vec::from_iter(excesses);
        Self { fits_paper: past_paper.is_empty(), past_paper, ..self }
    }
}

impl Counts {
    /// The instructions that this unit executes.
    pub fn of(&self, unit: Unit) -> u64 {
        self.0.iter().filter(|(op, _)| op.unit() == unit).map(|(_, count)| count).sum()
    }

    /// All the instructions.
    pub fn sum(&self) -> u64 {
        self.0.values().sum()
    }

    fn add(&mut self, op: Opcode, count: u64) {
        *self.0.entry(op).or_default() += count;
    }
}

impl Serialize for Counts {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(op, count)| (op.name(), count)))
    }
}

/// A core's numbered instructions, with a comment wherever another layer takes over.
pub fn listing(
    program: &[Instruction],
    core: usize,
    debug: Option<&DebugInfo>,
) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let mut current = None;
        for (index, instruction) in program.iter().enumerate() {
            let layer = debug.and_then(|debug| debug.layers.get(debug.layer_at(core, index)?));
            if let Some(name) = layer.filter(|_| layer != current) {
                writeln!(f, "; {}", name.escape_debug())?;
            }
            current = layer;
            writeln!(f, "{index:>8}  {instruction}")?;
        }
        Ok(())
    })
}
