//! Collects a routine's kernels, temporaries and constants.
//!
//! A routine is built in two parts. [`RoutineBuilder::kernels`] takes a list of items, such as the
//! windows of a tile, writes one body for each kind of item, and gives back a step for each. Then
//! [`RoutineBuilder::run`] puts the steps of all kernels in order.

use super::constants::{Constant, Values};
use super::{Address, Kernel, KernelId, OffsetTableId, Op, Routine, Slot, StepRun, split};
use crate::graph::{Element, StepOp};
use crate::pim::Context;
use crate::pim::grid::{Affine, Grid, GridSize};
use crate::spatial::{Layer, LayerId};
use index_vec::IndexVec;
use pimc_base::Result;
use pimc_target::{Core, CoreId, Widths};
use rustc_hash::FxHashMap;
use std::hash::Hash;

pub struct RoutineBuilder<'a> {
    pub context: &'a Context<'a>,
    pub layer: &'a Layer,
    /// The kind of core that it is built for.
    pub core: &'a Core,
    routine: Routine,
    constants: Vec<Constant>,
    constant_places: FxHashMap<Constant, Address>,
    constant_bytes: usize,
    /// The current kernel, and its offset tables.
    kernel: Kernel,
    offset_tables: FxHashMap<Grid, OffsetTableId>,
    /// What runs once, before everything else.
    prologue: Vec<Op>,
}

/// One step of a kernel that has been built.
#[derive(Debug, Clone, Copy)]
pub struct KernelStep {
    kernel: KernelId,
    index: usize,
}

/// Temporaries of one size, evenly spaced. Steps take them in rotation, so that one step can fill
/// the next while an earlier step still reads the last.
#[derive(Debug, Clone, Copy)]
pub struct Ring {
    pub first: Address,
    pub count: usize,
    pub spacing: usize,
}

/// The length and the type of a vector.
#[derive(Debug, Clone, Copy)]
pub struct Elements {
    pub len: usize,
    pub element: Element,
}

impl<'a> RoutineBuilder<'a> {
    pub fn new(context: &'a Context<'a>, layer: LayerId, core: CoreId) -> Self {
        Self {
            context,
            layer: &context.network[layer],
            core: context.target.core(core),
            routine: Routine {
                layer,
                core,
                kernels: IndexVec::new(),
                runs: vec![],
                scratch_bytes: 0,
                constants: [].into(),
            },
            constants: vec![],
            constant_places: FxHashMap::default(),
            constant_bytes: 0,
            kernel: Kernel::default(),
            offset_tables: FxHashMap::default(),
            prologue: vec![],
        }
    }

    pub fn finish(mut self) -> Routine {
        if !self.prologue.is_empty() {
            let prologue = Kernel { name: "setup", steps: 1, body: self.prologue, ..self.kernel };
            let kernel = self.routine.kernels.push(prologue);
            self.routine.runs.insert(0, StepRun { kernel, steps: 0..1 });
        }
        Routine { constants: self.constants.into(), ..self.routine }
    }

    /// A kernel of `steps` steps, whose addresses go by [`Self::strided`].
    pub fn kernel(
        &mut self,
        name: &'static str,
        steps: usize,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<KernelStep>> {
        self.kernel = Kernel { name, steps, ..Kernel::default() };
        body(self)?;
        let kernel = self.close();
        Ok((0..steps).map(|index| KernelStep { kernel, index }).collect())
    }

    /// A kernel for each kind of item, with a step for each item. `body` gets the items of one
    /// kind, and its addresses go by [`Self::indexed`].
    pub fn kernels<T, Kind: Eq + Hash>(
        &mut self,
        name: &'static str,
        items: &[T],
        kind: impl Fn(&T) -> Kind,
        mut body: impl FnMut(&mut Self, &[&T]),
    ) -> Vec<KernelStep> {
        let first = self.routine.kernels.next_idx();
        let mut known = FxHashMap::default();
        let mut alike: Vec<Vec<&T>> = Vec::new();
        let mut steps = Vec::with_capacity(items.len());
        for item in items {
            let which = *known.entry(kind(item)).or_insert(alike.len());
            alike.resize_with(known.len(), Vec::new);
            steps.push(KernelStep { kernel: first + which, index: alike[which].len() });
            alike[which].push(item);
        }
        for items in alike {
            self.kernel = Kernel { name, steps: items.len(), ..Kernel::default() };
            body(self, &items);
            self.close();
        }
        steps
    }

    /// Gives the current kernel another name.
    pub fn rename_kernel(&mut self, name: &'static str) {
        self.kernel.name = name;
    }

    /// Puts a step next in the routine's order.
    pub fn run(&mut self, KernelStep { kernel, index }: KernelStep) {
        match self.routine.runs.last_mut() {
            Some(last) if last.kernel == kernel && last.steps.end == index => last.steps.end += 1,
            _ => self.routine.runs.push(StepRun { kernel, steps: index..index + 1 }),
        }
    }

    /// Has `ops` go into the prologue, and not into the current kernel.
    pub fn in_prologue(&mut self, ops: impl FnOnce(&mut Self)) {
        std::mem::swap(&mut self.kernel.body, &mut self.prologue);
        ops(self);
        std::mem::swap(&mut self.kernel.body, &mut self.prologue);
    }

    /// An address that moves on by `per_step` bytes.
    pub fn strided(&mut self, start: Address, per_step: usize) -> Result<Address> {
        let rule = Affine { base: 0, per_step: per_step as i64, per_lane: 0 };
        let grid = Grid::from_rule(rule, GridSize { steps: self.kernel.steps, lanes: 1 })?;
        Ok(self.with_offsets(start, grid))
    }

    /// An address that is `offset` bytes past `base` for each item.
    pub fn indexed<T>(
        &mut self,
        base: Address,
        items: &[&T],
        offset: impl Fn(&T) -> usize,
    ) -> Address {
        debug_assert_eq!(items.len(), self.kernel.steps, "a table has an entry for each step");
        // Counted from the first step, addresses that move together share a table.
        let first = offset(items[0]);
        let rows: Vec<i64> = items.iter().map(|item| offset(item) as i64 - first as i64).collect();
        self.with_offsets(base.plus(first), Grid::from_rows(&rows, 1))
    }

    /// In bytes.
    pub fn width(&self, element: Element) -> usize {
        self.context.network.bytes_of(element)
    }

    pub fn widths(&self, input: Element, output: Element) -> Widths {
        let network = self.context.network;
        Widths { input: network.bits_of(input), output: network.bits_of(output) }
    }

    pub fn temporary(&mut self, vector: Elements) -> Address {
        self.ring(1, vector).first
    }

    /// One element is left after each, since pimsim-nn takes buffers that touch to overlap.
    pub fn ring(&mut self, count: usize, Elements { len, element }: Elements) -> Ring {
        let first = Slot::Scratch.start().plus(self.routine.scratch_bytes);
        let spacing =
            ((len + 1) * self.width(element)).next_multiple_of(self.context.alignment(self.core));
        self.routine.scratch_bytes += count * spacing;
        Ring { first, count, spacing }
    }

    /// Equal constants are stored once.
    pub fn constant(&mut self, values: Values, element: Element) -> Address {
        let constant = Constant { values, element };
        let bytes = constant.elements() * self.width(element);
        *self.constant_places.entry(constant).or_insert_with(|| {
            self.constants.push(constant);
            let address = Slot::Constants.start().plus(self.constant_bytes);
            self.constant_bytes += bytes;
            address
        })
    }

    /// Appends an operation to the current body, in parts if it is too long for one instruction.
    pub fn push(&mut self, op: Op) {
        if split::length(&op) <= self.core.longest_operand() {
            return self.kernel.body.push(op);
        }
        let parts = split::split(self, op);
        self.kernel.body.extend(parts);
    }

    pub fn binary(&mut self, op: StepOp, to: Address, [left, right]: [Address; 2], each: Elements) {
        let widths = self.widths(each.element, each.element);
        let right = Some(right);
        self.push(Op::Elementwise { op, to, left, right, len: each.len, widths, check: None });
    }

    /// Combines `terms` into `to`, with the results so far in `running`. With no terms, `to` is zero.
    pub fn fold(
        &mut self,
        op: StepOp,
        to: Address,
        running: Address,
        terms: &[Address],
        each: Elements,
    ) {
        match terms {
            [] => self.fill(to, 0, each),
            [only] => self.copy(to, *only, each),
            _ => (1..terms.len()).for_each(|index| {
                let so_far = if index == 1 { terms[0] } else { running };
                let to = if index + 1 == terms.len() { to } else { running };
                self.binary(op, to, [so_far, terms[index]], each);
            }),
        }
    }

    /// Lengthens the copy before it instead, if both sides run on from there.
    pub fn copy(&mut self, to: Address, from: Address, vector: Elements) {
        let more = vector.len * self.width(vector.element);
        match self.kernel.body.last_mut() {
            Some(Op::Copy { to: last_to, from: last_from, bytes })
                if from.slot != to.slot
                    && *bytes + more <= self.core.longest_operand()
                    && (last_to.plus(*bytes), last_from.plus(*bytes)) == (to, from) =>
            {
                *bytes += more;
            }
            _ => self.push(Op::Copy { to, from, bytes: more }),
        }
    }

    pub fn pick(&mut self, to: Address, from: Address, stride: i32, vector: Elements) {
        if stride == 1 || vector.len == 1 {
            return self.copy(to, from, vector);
        }
        let bits = self.context.network.bits_of(vector.element);
        self.push(Op::Pick { to, from, len: vector.len, stride, bits });
    }

    pub fn fill(&mut self, to: Address, byte: i8, vector: Elements) {
        self.push(Op::Fill { to, bytes: vector.len * self.width(vector.element), byte });
    }

    fn with_offsets(&mut self, start: Address, grid: Grid) -> Address {
        if grid == Grid::Uniform(0) {
            return start;
        }
        let new = |grid: &Grid| self.kernel.offset_tables.push(grid.clone());
        Address { table: Some(*self.offset_tables.entry(grid).or_insert_with_key(new)), ..start }
    }

    fn close(&mut self) -> KernelId {
        self.offset_tables.clear();
        self.routine.kernels.push(std::mem::take(&mut self.kernel))
    }
}

impl Ring {
    pub fn at(self, index: usize) -> Address {
        self.first.plus(self.offset(index))
    }

    pub fn offset(self, index: usize) -> usize {
        index % self.count * self.spacing
    }
}
