//! The one place that prices time. The estimator, the bounds, the schedulers and the simulator all
//! describe an [`Operation`] and get its [`Phases`].

use crate::{Costs, Node, Time};

/// Cycles from the end of one instruction to the start of one that waits for it.
const TURNAROUND_CYCLES: usize = 2;

/// The bits of an operation's source elements and of its results.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Widths {
    pub input: u32,
    pub output: u32,
}

/// The way between two nodes of the mesh.
#[derive(Debug, Clone, Copy, Default)]
pub struct Route {
    /// Paid once, where flits are pipelined.
    head_ns: f64,
    flit_ns: f64,
}

/// All that the cost of an instruction depends on. A `len` counts elements.
#[derive(Debug, Clone, Copy)]
pub enum Operation {
    Mvmul {
        crossbars: usize,
        widths: Widths,
        weight_bits: u32,
    },
    Elementwise {
        operands: usize,
        len: usize,
        widths: Widths,
    },
    Pick {
        len: usize,
        stride: usize,
        bits: u32,
    },
    Mean {
        len: usize,
        stride: usize,
        widths: Widths,
    },
    Dot {
        len: usize,
        widths: Widths,
    },
    Copy {
        bytes: usize,
    },
    Fill {
        bytes: usize,
    },
    Load {
        bytes: usize,
        route: Route,
    },
    Store {
        bytes: usize,
        route: Route,
    },
    Send {
        bytes: usize,
        route: Route,
    },
    /// Its route leads back to the sender.
    Recv {
        bytes: usize,
        route: Route,
    },
    Sync {
        route: Route,
    },
    Wait,
}

/// How long an operation holds each resource, in this order, when nothing makes it wait.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Phases {
    /// The mesh, for a one-flit message to the other end.
    pub signal: Time,
    /// The scratchpad port.
    pub read: Time,
    /// The mesh, for the data. That of a load travels after `compute`.
    pub flight: Time,
    /// The array group, the vector unit or the global-memory port.
    pub compute: Time,
    /// The scratchpad port again.
    pub write: Time,
}

/// What an operation moves through the scratchpad port.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub reads: usize,
    /// Of each read.
    pub read_bytes: u64,
    pub written_bytes: u64,
}

/// A `send` with its `recv`.
#[derive(Debug, Clone, Copy)]
pub struct Message {
    pub send: Phases,
    pub recv: Phases,
}

impl Route {
    pub fn mean(routes: &[Self]) -> Self {
        let mean = |part: fn(&Self) -> f64| {
            routes.iter().map(part).sum::<f64>() / routes.len().max(1) as f64
        };
        Self { head_ns: mean(|route| route.head_ns), flit_ns: mean(|route| route.flit_ns) }
    }

    /// On an empty mesh.
    #[inline]
    pub fn ns(self, flits: u64) -> f64 {
        self.head_ns + flits as f64 * self.flit_ns
    }
}

impl Widths {
    pub fn both(bits: u32) -> Self {
        Self { input: bits, output: bits }
    }

    pub fn input_bytes(self) -> usize {
        self.input.div_ceil(8) as usize
    }

    pub fn output_bytes(self) -> usize {
        self.output.div_ceil(8) as usize
    }
}

impl Phases {
    pub fn port(self) -> Time {
        self.read + self.write
    }

    pub fn total(self) -> Time {
        self.signal + self.read + self.flight + self.compute + self.write
    }
}

impl Costs {
    #[inline]
    pub fn route(&self, from: Node, to: Node) -> Route {
        match self.links() {
            Some(links) => Route {
                head_ns: links.hops(from, to) as f64 * links.hop_ns,
                flit_ns: links.flit_ns,
            },
            None => Route { head_ns: 0.0, flit_ns: self.network.latency_ns(from, to) },
        }
    }

    pub fn turnaround(&self) -> Time {
        Time::from_ns(self.cycle()) * TURNAROUND_CYCLES
    }

    /// From its start until an operation that waits for it can start.
    pub fn alone(&self, operation: Operation) -> Time {
        self.phases(operation).total() + self.turnaround()
    }

    pub fn message(&self, bytes: usize, there: Route, back: Route) -> Message {
        Message {
            send: self.phases(Operation::Send { bytes, route: there }),
            recv: self.phases(Operation::Recv { bytes, route: back }),
        }
    }

    pub fn phases(&self, operation: Operation) -> Phases {
        let traffic = self.traffic(operation);
        let mut phases = Phases {
            read: Time::from_ns(self.local_read(traffic.read_bytes)) * traffic.reads,
            compute: Time::from_ns(self.compute(operation)),
            write: Time::from_ns(self.local_write(traffic.written_bytes)),
            ..Phases::default()
        };
        use Operation::{Load, Recv, Send, Store, Sync};
        if let Load { route, .. } | Send { route, .. } | Recv { route, .. } | Sync { route } =
            operation
        {
            phases.signal = self.crossing(route, 1);
        }
        if let Store { bytes, route } | Send { bytes, route } | Load { bytes, route } = operation
            && (self.delivers() || !matches!(operation, Load { .. }))
        {
            phases.flight = self.crossing(route, self.flits(bytes as u64));
        }
        phases
    }

    pub fn traffic(&self, operation: Operation) -> Traffic {
        let traffic = |reads, read_bytes: usize, written_bytes: usize| Traffic {
            reads,
            read_bytes: read_bytes as u64,
            written_bytes: written_bytes as u64,
        };
        match operation {
            Operation::Mvmul { crossbars, widths, weight_bits } => Traffic {
                reads: 1,
                read_bytes: self.mvmul_read_bytes(widths.input),
                written_bytes: self.crossbar_outputs(weight_bits)
                    * (crossbars * widths.output_bytes()) as u64,
            },
            Operation::Elementwise { operands, len, widths } => {
                traffic(operands, len * widths.input_bytes(), len * widths.output_bytes())
            }
            Operation::Pick { len, stride, bits } => {
                let width = bits.div_ceil(8) as usize;
                traffic(1, self.picked_bytes(len, stride, width), len * width)
            }
            Operation::Mean { len, stride, widths } => {
                let read = self.picked_bytes(len, stride, widths.input_bytes());
                traffic(1, read, self.reduction_bytes(len, widths))
            }
            Operation::Dot { len, widths } => {
                traffic(2, len * widths.input_bytes(), self.reduction_bytes(len, widths))
            }
            Operation::Copy { bytes } => traffic(1, bytes, bytes),
            Operation::Store { bytes, .. } | Operation::Send { bytes, .. } => traffic(1, bytes, 0),
            Operation::Load { bytes, .. }
            | Operation::Fill { bytes }
            | Operation::Recv { bytes, .. } => traffic(0, 0, bytes),
            Operation::Sync { .. } | Operation::Wait => Traffic::default(),
        }
    }

    fn compute(&self, operation: Operation) -> f64 {
        match operation {
            Operation::Mvmul { widths, .. } => self.mvmul_compute(widths.input),
            Operation::Elementwise { len, .. }
            | Operation::Pick { len, .. }
            | Operation::Mean { len, .. }
            | Operation::Dot { len, .. } => self.vector_compute(len),
            Operation::Load { bytes, .. } => self.global_read(bytes as u64),
            Operation::Store { bytes, .. } => self.global_write(bytes as u64),
            _ => 0.0,
        }
    }

    fn crossing(&self, route: Route, flits: u64) -> Time {
        let latency = route.ns(flits);
        Time::from_ns(if self.strict { latency } else { latency.floor() })
    }

    /// pimsim-nn charges a strided read as a dense one.
    fn picked_bytes(&self, len: usize, stride: usize, width: usize) -> usize {
        if self.strict {
            self.strided_read_bytes(len, stride, width as u64) as usize
        } else {
            len * width
        }
    }

    /// pimsim-nn charges a reduction for writing a whole vector, and `strict` is no kinder.
    fn reduction_bytes(&self, len: usize, widths: Widths) -> usize {
        let vector = len * widths.input_bytes();
        if self.strict { vector.max(widths.output_bytes()) } else { vector }
    }
}
