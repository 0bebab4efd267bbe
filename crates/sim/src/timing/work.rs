//! What one instruction does and costs, wherever its operands lie.

use super::{Time, ps};
use pimc_target::isa::{Instruction, Opcode, Unit};
use pimc_target::{Costs, CrossbarParts, Node, Operation, Route, Widths};

/// All that an instruction's cost depends on. A program has few shapes, and each is priced once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub op: Opcode,
    pub input_bits: u32,
    pub output_bits: u32,
    /// Elements, bytes, the count of a `wait`, or the weight bits of an `mvmul`.
    pub len: u32,
    /// The array group or the other core.
    pub target: u32,
    /// The event, or the stride of `vmv` and `vavg`.
    pub detail: i32,
    pub straddled: Straddled,
}

/// The further words of the scratchpad that operands touch because they start inside a word.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Straddled {
    pub read: u16,
    pub written: u16,
}

impl Shape {
    pub fn of(instruction: &Instruction, [input_bits, output_bits]: [u32; 2], rs2: i32) -> Self {
        let Instruction { op, arg, a, b, n, .. } = *instruction;
        let (len, target, detail) = match op {
            Opcode::Mvmul => (arg, b, 0),
            Opcode::Vmv | Opcode::Vavg => (n, 0, rs2),
            Opcode::Send | Opcode::Recv => (n, arg, 0),
            Opcode::Sync => (0, arg, a),
            Opcode::Wait => (b, 0, a),
            _ => (n, 0, 0),
        };
        let len = len.max(0) as u32;
        let target = target as u32;
        Self { op, input_bits, output_bits, len, target, detail, straddled: Straddled::default() }
    }

    pub fn input_bytes(&self) -> u64 {
        self.input_bits.div_ceil(8).into()
    }

    pub fn output_bytes(&self) -> u64 {
        self.output_bits.div_ceil(8).into()
    }

    /// The width of a vector instruction's results.
    pub fn result_bytes(&self) -> u64 {
        use Opcode::{Vmv, Vrelu, Vvadd, Vvmax, Vvsub};
        match self.op {
            Vvadd | Vvsub | Vvmax | Vrelu | Vmv => self.input_bytes(),
            _ => self.output_bytes(),
        }
    }

    pub fn reads_two_vectors(&self) -> bool {
        use Opcode::{Vvadd, Vvdmul, Vvmax, Vvmul, Vvsll, Vvsra, Vvsub};
        matches!(self.op, Vvadd | Vvsub | Vvmul | Vvdmul | Vvmax | Vvsll | Vvsra)
    }

    fn operation(&self, crossbars: usize, route: Route) -> Operation {
        let len = self.len as usize;
        let stride = self.detail.unsigned_abs() as usize;
        let widths = Widths { input: self.input_bits, output: self.output_bits };
        match self.op {
            Opcode::Mvmul => Operation::Mvmul { crossbars, widths, weight_bits: self.len },
            Opcode::Vmv => Operation::Pick { len, stride, bits: widths.input },
            Opcode::Vavg => Operation::Mean { len, stride, widths },
            Opcode::Vvdmul => Operation::Dot { len, widths },
            Opcode::Lmv => Operation::Copy { bytes: len },
            Opcode::Lldi => Operation::Fill { bytes: len },
            Opcode::Ld => Operation::Load { bytes: len, route },
            Opcode::St => Operation::Store { bytes: len, route },
            Opcode::Send => Operation::Send { bytes: len, route },
            Opcode::Recv => Operation::Recv { bytes: len, route },
            Opcode::Sync => Operation::Sync { route },
            Opcode::Wait => Operation::Wait,
            _ => Operation::Elementwise {
                operands: 1 + usize::from(self.reads_two_vectors()),
                len,
                widths: Widths { output: 8 * self.result_bytes() as u32, ..widths },
            },
        }
    }
}

/// A shape with its prices on one core.
#[derive(Debug, Clone)]
pub struct Work {
    pub shape: Shape,
    pub unit: Unit,
    /// How often the program does it.
    pub count: u64,
    /// Of each operand.
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub times: Times,
    pub energy: Energy,
}

/// All that the simulation needs of a [`Work`]. Steps that it lacks take no time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(align(64))]
pub struct Times {
    /// On the scratchpad port.
    pub read: Time,
    pub write: Time,
    /// On the crossbars, the vector unit or the global-memory port.
    pub compute: Time,
    /// On the mesh: a one-flit message to the other end, and the data.
    pub signal: Time,
    pub flight: Time,
    /// After this much of its `compute`, an array group can begin the next `mvmul`. Zero if it
    /// must first have written its result.
    pub interval: Time,
    /// The bits of an `f64`, which has no hash.
    energy_pj: u64,
    /// The bytes of a `send` or `recv`, or the count of a `wait`.
    pub len: u32,
    pub event: u8,
}

impl Times {
    pub fn energy_pj(&self) -> f64 {
        f64::from_bits(self.energy_pj)
    }

    /// With no waiting.
    pub fn total(&self) -> f64 {
        let steps = [self.read, self.write, self.compute, self.signal, self.flight];
        steps.map(|time| time as f64).iter().sum()
    }
}

/// In pJ.
#[derive(Debug, Clone, Copy, Default)]
pub struct Energy {
    pub scratchpad: f64,
    /// Of whatever `Times::compute` is spent on.
    pub compute: f64,
    pub mesh: f64,
    /// The `compute` of an `mvmul`.
    pub crossbars: CrossbarParts,
}

impl Work {
    pub fn new(shape: Shape, core: usize, groups: &[u32], costs: &Costs) -> Self {
        use Opcode::{Mvmul, Recv, Send, Sync, Wait};
        let crossbars = if shape.op == Mvmul { groups[shape.target as usize] } else { 0 };
        let from = Node::core(core);
        let to = if shape.op.has_peer() { Node::core(shape.target as usize) } else { Node::GLOBAL };
        let operation = shape.operation(crossbars as usize, costs.route(from, to));
        let phases = costs.phases(operation);
        let traffic = costs.traffic(operation);
        let [more_read, more_written] = [shape.straddled.read, shape.straddled.written]
            .map(|words| u64::from(words) * costs.local_word_bytes());
        let in_crossbars = costs.crossbar_pj(shape.input_bits) * f64::from(crossbars);
        let energy = Energy {
            scratchpad: costs.local_read_pj(traffic.read_bytes) * traffic.reads as f64
                + costs.local_write_pj(traffic.written_bytes)
                + costs.local_read_pj(more_read)
                + costs.local_write_pj(more_written),
            compute: if shape.op == Mvmul {
                in_crossbars.total()
            } else {
                compute_pj(shape, costs)
            },
            mesh: mesh_pj(shape, from, to, costs),
            crossbars: in_crossbars,
        };
        let interval = costs.mvmul_interval(shape.input_bits).filter(|_| shape.op == Mvmul);
        Self {
            shape,
            unit: shape.op.unit(),
            count: 0,
            read_bytes: traffic.read_bytes,
            written_bytes: traffic.written_bytes,
            times: Times {
                read: phases.read.ps().saturating_add(ps(costs.local_read(more_read))),
                write: phases.write.ps().saturating_add(ps(costs.local_write(more_written))),
                compute: phases.compute.ps(),
                signal: phases.signal.ps(),
                flight: phases.flight.ps(),
                interval: interval.unwrap_or_default().ps(),
                energy_pj: (energy.scratchpad + energy.compute + energy.mesh).to_bits(),
                len: if matches!(shape.op, Send | Recv | Wait) { shape.len } else { 0 },
                event: if matches!(shape.op, Sync | Wait) { shape.detail as u8 } else { 0 },
            },
            energy,
        }
    }
}

/// In the vector unit or in global memory.
fn compute_pj(Shape { op, len, .. }: Shape, costs: &Costs) -> f64 {
    match op {
        Opcode::Ld => costs.global_read_pj(len.into()),
        Opcode::St => costs.global_write_pj(len.into()),
        _ if op.unit() == Unit::Vector => costs.vector_pj(len as usize),
        _ => 0.0,
    }
}

fn mesh_pj(Shape { op, len, .. }: Shape, from: Node, to: Node, costs: &Costs) -> f64 {
    let data = costs.flits(len.into());
    let (there, back) = match op {
        Opcode::Send => (1 + data, 0),
        Opcode::St => (data, 0),
        Opcode::Ld if costs.delivers() => (1, data),
        Opcode::Ld | Opcode::Recv | Opcode::Sync => (1, 0),
        _ => (0, 0),
    };
    costs.message_pj(from, to, there) + costs.message_pj(to, from, back)
}
