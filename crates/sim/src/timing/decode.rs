//! Runs the scalar instructions ahead of time, leaving priced work and its dependencies.

use super::class::{OpClass, Signature, Times};
use super::energy::Control;
use super::hazards::{Footprint, Operands};
use super::record::Site;
use super::ties::TieOrder;
use super::window::Window;
use super::{Source, TimingModel, ps};
use pimc_base::{Error, Monitor, Result};
use pimc_target::isa::{Instruction, Opcode, REGISTERS, Unit};
use pimc_target::{Core, CoreId, Leakage, Target, Widths};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// About seven hours. Four rounds of it, with bits to spare for ordering, fit a [`Ps`].
const MAX_TOTAL_PS: f64 = 2.5e16;

pub struct Decoded<'a> {
    pub programs: &'a dyn Source,
    pub model: TimingModel,
    /// That of the programs, with the model's prices.
    pub target: Target,
    pub monitor: &'a Monitor,
    pub cores: Vec<Stream>,
    /// Shared by all cores: with a table each, the simulation mostly waits for the cache.
    pub times: Vec<Times>,
    pub tie_order: TieOrder,
}

/// One core's program, less its scalar instructions.
#[derive(Default)]
pub struct Stream {
    pub ops: Vec<Op>,
    pub classes: Vec<OpClass>,
    /// For each op in turn, how many ops back lie those that it must wait for.
    pub dependencies: Vec<u16>,
    /// The length of the whole program.
    pub instructions: usize,
    /// Where the chip charges for it.
    pub control: Option<Control>,
}

#[derive(Clone, Copy)]
pub struct Op {
    /// Its index in the program.
    pub pc: u32,
    /// An index into the shared times; until those are gathered, into the stream's works.
    pub times: u32,
    pub dependencies_end: u32,
    /// The array group or the other core.
    pub target: u16,
    pub opcode: Opcode,
    pub unit: Unit,
}

/// An op with all that it takes to run it.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub site: Site,
    pub opcode: Opcode,
    pub unit: Unit,
    pub target: u32,
    pub times: &'a Times,
}

impl<'a> Job<'a> {
    #[inline]
    pub fn new(site: Site, op: Op, times: &'a [Times]) -> Self {
        let Op { opcode, unit, target, .. } = op;
        Self { site, opcode, unit, target: target.into(), times: &times[op.times as usize] }
    }
}

impl<'a> Decoded<'a> {
    pub fn new(programs: &'a dyn Source, model: TimingModel, monitor: &'a Monitor) -> Result<Self> {
        let target = match model {
            TimingModel::Strict => programs.target().clone(),
            TimingModel::PimsimNn => programs.target().as_pimsim_nn(),
        };
        let mut decoded = Self {
            programs,
            model,
            target,
            monitor,
            cores: Vec::new(),
            times: Vec::new(),
            tie_order: TieOrder::default(),
        };
        // Collected whole, so that the error is the first core's whatever the thread count.
        let streams: Vec<_> =
            (0..programs.groups().len()).into_par_iter().map(|core| decoded.stream(core)).collect();
        decoded.cores = streams.into_iter().collect::<Result<_>>()?;
        if decoded.serial_time() > MAX_TOTAL_PS {
            return Err(Error::past_limit(
                "the programs hold hours of class on this chip, too much to time; \
                 check the target's periods and latencies"
                    .into(),
            ));
        }
        decoded.gather_times();
        if model == TimingModel::PimsimNn {
            decoded.tie_order = TieOrder::of_pimsim_nn(&decoded)?;
        }
        Ok(decoded)
    }

    pub fn core(&self, number: usize) -> &Core {
        self.target.core(CoreId::new(number))
    }

    /// Of the cores that have programs.
    pub fn leakage(&self) -> Leakage {
        self.target.leakage(self.cores.len())
    }

    pub fn job(&self, site: Site) -> Job<'_> {
        Job::new(site, self.cores[site.core as usize].ops[site.op as usize], &self.times)
    }

    fn gather_times(&mut self) {
        let mut known = FxHashMap::default();
        for stream in &mut self.cores {
            let share = |class: &OpClass| {
                *known.entry(class.times()).or_insert_with_key(|&times| {
                    self.times.push(times);
                    self.times.len() as u32 - 1
                })
            };
            let shared: Vec<u32> = stream.classes.iter().map(share).collect();
            stream.ops.iter_mut().for_each(|op| op.times = shared[op.times as usize]);
        }
    }

    /// More than the time of one round with nothing overlapped.
    fn serial_time(&self) -> f64 {
        let of_class =
            |class: &OpClass| class.price.phases.total().ps() as f64 * class.count as f64;
        let of_core = |(number, stream): (usize, &Stream)| {
            let most_to_issue = 8 * self.core(number).costs().cycle().ps() + ps(1.0);
            let work: f64 = stream.classes.iter().map(of_class).sum();
            work + stream.instructions as f64 * most_to_issue as f64
        };
        self.cores.iter().enumerate().map(of_core).sum()
    }

    fn stream(&self, number: usize) -> Result<Stream> {
        let core = self.core(number);
        let control = (!core.costs().control_is_free()).then(Control::default);
        let mut decoder = Decoder {
            decoded: self,
            number,
            core,
            stream: Stream { control, ..Stream::default() },
            registers: Registers::new(self.model),
            known: FxHashMap::default(),
            window: Window::new(core.rob_size() - 1),
            opening: Vec::new(),
        };
        self.programs.stream(number, &mut |some| {
            self.monitor.check()?;
            some.iter().try_for_each(|instruction| decoder.push(instruction))
        })?;
        Ok(decoder.finish())
    }
}

struct Decoder<'a> {
    decoded: &'a Decoded<'a>,
    number: usize,
    core: &'a Core,
    stream: Stream,
    registers: Registers,
    known: FxHashMap<Signature, usize>,
    window: Window,
    /// The first ops, which may wait for the last of the round before.
    opening: Vec<Footprint>,
}

impl Decoder<'_> {
    #[inline]
    fn push(&mut self, instruction: &Instruction) -> Result<()> {
        let pc = self.stream.instructions;
        self.stream.instructions += 1;
        let operands = self.registers.operands(instruction);
        let written = self.registers.execute(instruction, operands);
        if let Some(control) = &mut self.stream.control {
            control.note(instruction, operands, written, &self.registers);
        }
        if instruction.op.unit() == Unit::Scalar {
            return Ok(());
        }
        let aligned = Signature::of(instruction, self.registers.widths, operands[2]);
        let mut index = self.class_of(aligned);
        let footprint = self.footprint(instruction, operands, &self.stream.classes[index])?;
        let traffic = self.stream.classes[index].price.traffic;
        let straddled = footprint.straddled(self.core.costs(), traffic);
        if straddled != aligned.straddled {
            index = self.class_of(Signature { straddled, ..aligned });
        }
        self.stream.classes[index].count += 1;
        let OpClass { signature, unit, .. } = self.stream.classes[index];
        self.window.push(&footprint, unit);
        if self.opening.len() < self.window.depth() {
            self.opening.push(footprint);
        } else {
            self.window.dependencies(self.is_strict(), &mut self.stream.dependencies);
        }
        self.stream.ops.push(Op {
            pc: pc as u32,
            times: index as u32,
            dependencies_end: self.stream.dependencies.len() as u32,
            target: signature.target as u16,
            opcode: signature.op,
            unit,
        });
        Ok(())
    }

    fn is_strict(&self) -> bool {
        self.decoded.model == TimingModel::Strict
    }

    fn class_of(&mut self, signature: Signature) -> usize {
        let Decoded { programs, target, .. } = self.decoded;
        let classes = &mut self.stream.classes;
        *self.known.entry(signature).or_insert_with(|| {
            let groups = &programs.groups()[self.number];
            classes.push(OpClass::new(signature, target, CoreId::new(self.number), groups));
            classes.len() - 1
        })
    }

    #[inline]
    fn footprint(
        &self,
        instruction: &Instruction,
        operands: Operands,
        class: &OpClass,
    ) -> Result<Footprint> {
        let crossbar_rows = self.core.cells().rows() as u64;
        let local_bytes = self.core.local_bytes();
        if !self.is_strict() {
            return Ok(Footprint::pimsim_nn(instruction, operands, class, crossbar_rows));
        }
        let footprint = Footprint::strict(instruction, operands, class, crossbar_rows);
        let Some(address) = footprint.outside(instruction.op, local_bytes) else {
            return Ok(footprint);
        };
        Err(Error::Check(format!(
            "core {}, instruction {} ({instruction}) reaches address {address}, outside the \
             scratchpad of {local_bytes} bytes; `--model pimsim-nn` does not check this",
            self.number,
            self.stream.instructions - 1
        )))
    }

    /// Finds what the opening ops wait for, by playing them again after the last.
    fn finish(mut self) -> Stream {
        let is_strict = self.is_strict();
        let opening = self.opening.len();
        let Stream { ops, dependencies, .. } = &mut self.stream;
        // A program shorter than the window fills it with several rounds of itself.
        let rounds = if ops.len() == opening { self.window.depth() / opening.max(1) } else { 0 };
        for (footprint, op) in self.opening.iter().zip(&*ops).cycle().take(rounds * opening) {
            self.window.push(footprint, op.unit);
        }
        let mut found = Vec::new();
        for (footprint, op) in self.opening.iter().zip(ops.iter_mut()) {
            self.window.push(footprint, op.unit);
            self.window.dependencies(is_strict, &mut found);
            op.dependencies_end = found.len() as u32;
        }
        ops[opening..].iter_mut().for_each(|op| op.dependencies_end += found.len() as u32);
        dependencies.splice(..0, found);
        ops.shrink_to_fit();
        self.stream
    }
}

pub struct Registers {
    values: [i32; REGISTERS],
    /// As `setbw` last left them.
    widths: Widths,
}

impl Registers {
    pub fn new(model: TimingModel) -> Self {
        let before_setbw = if model == TimingModel::Strict { 8 } else { 0 };
        Self { values: [0; REGISTERS], widths: Widths::both(before_setbw) }
    }

    #[inline]
    pub fn operands(&self, instruction: &Instruction) -> Operands {
        let rs2 = if instruction.op.has_rs2() { instruction.arg as usize } else { 0 };
        [instruction.rd.into(), instruction.rs1.into(), rs2].map(|r| self.values[r % REGISTERS])
    }

    /// Gives the value written to rd, if one is.
    #[inline]
    pub fn execute(&mut self, instruction: &Instruction, [_, rs1, rs2]: Operands) -> Option<i32> {
        let value = match instruction.op {
            Opcode::Sldi => instruction.arg,
            Opcode::Saddi => rs1.wrapping_add(instruction.arg),
            Opcode::Smuli => rs1.wrapping_mul(instruction.arg),
            Opcode::Sadd => rs1.wrapping_add(rs2),
            Opcode::Ssub => rs1.wrapping_sub(rs2),
            Opcode::Smul => rs1.wrapping_mul(rs2),
            Opcode::Setbw => {
                let bits = |field: i32| field.clamp(0, 1024) as u32;
                self.widths = Widths { input: bits(instruction.a), output: bits(instruction.b) };
                return None;
            }
            _ => return None,
        };
        self.values[usize::from(instruction.rd) % REGISTERS] = value;
        Some(value)
    }
}
