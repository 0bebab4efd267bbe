//! Small networks for the tests of each pass, mapped by hand so that no policy bears on them.

use super::flow::{self, Flows};
use super::kernel::{self, Kernel, Routine, StepRun};
use super::{Context, Plan, Program, ScheduledPlan, plan};
use crate::graph::{
    Axis, Element, Expr, Graph, IndexRule, Linear, Node, NodeId, Op, Operand, PoolKind, Port,
    Shape, StatePair, Step, StepOp, View, WeightFormat, Weights, Window,
};
use crate::options::Options;
use crate::spatial::state::StateBudget;
use crate::spatial::{
    self, Layer, LayerId, Layout, Mapping, Network, Placement, Resident, SliceSize, Tile, Unfolding,
};
use pimc_base::Result;
use pimc_target::{Chip, CoreId, Target};

pub const CORES: usize = 4;

pub struct Fixture {
    pub network: Network,
    pub mapping: Mapping,
    pub target: Target,
    pub options: Options,
}

impl Fixture {
    /// `y = a + b` over a 6x6 image, where `a` is a padded 3x3 convolution of `x` with a bias, and
    /// `b` is one of `a`. Cores 0 and 1 each have a copy of `a`. Cores 2 and 3 each have half the
    /// inputs of `b`, and so add up terms.
    pub fn residual_block() -> Self {
        Self::residual_block_with(Unfolding::Im2col)
    }

    /// The same, with this unfolding of `a`.
    pub fn residual_block_with(unfolding: Unfolding) -> Self {
        let shape = |c| Shape { n: 1, h: 6, w: 6, c };
        let mut graph = Graph::default();
        let x = input(&mut graph, "x", shape(4));
        let a =
            add(&mut graph, "a", convolution(padded_window(3, 1), [4, 8], 1, true), shape(8), &[x]);
        let b = add(
            &mut graph,
            "b",
            convolution(padded_window(3, 1), [8, 8], 1, false),
            shape(8),
            &[a],
        );
        let y = add(&mut graph, "y", binary(StepOp::Add, Operand::Input(1)), shape(8), &[a, b]);
        output(&mut graph, "y", y);

        let chip = Chip::default().with_crossbar(16, 16).unwrap();
        let mut fixture = Self::unplaced(&graph, &[], &chip);
        let slice = SliceSize { outputs: 8, inputs: 4, rows: 3, columns: 3 };
        let layout = Layout { unfolding, shift: 1, in_core_copies: 1, slice, folds_bias: false };
        fixture.on_vectors([2, 6, 4], &[0]);
        fixture.on_crossbars([3, 6, 8], &[0, 1], 2, layout);
        fixture.on_crossbars(
            [2, 6, 8],
            &[2, 3],
            1,
            Layout { unfolding: Unfolding::Rows, ..layout },
        );
        fixture.on_vectors([2, 6, 8], &[3]);
        fixture
    }

    /// `y = x + max(x)`, where the maximum is down each column. So the first row of `y` needs all of
    /// `x`, which is larger than the scratchpads of cores 0 and 1 together.
    pub fn spilling() -> Self {
        let shape = Shape { n: 1, h: 16, w: 16, c: 16 };
        let mut graph = Graph::default();
        let x = input(&mut graph, "x", shape);
        let down = Window { y: Axis { taps: 16, ..Axis::POINT }, x: Axis::POINT };
        let max =
            add(&mut graph, "max", Op::Pool(PoolKind::Max, down), Shape { h: 1, ..shape }, &[x]);
        let y = add(&mut graph, "y", binary(StepOp::Add, Operand::Input(1)), shape, &[x, max]);
        output(&mut graph, "y", y);

        let mut fixture =
            Self::unplaced(&graph, &[], &Chip::default().with_local_memory(2048).unwrap());
        fixture.on_vectors([1, 16, 16], &[0, 1]);
        // The maximum is too long for one layer, and takes two.
        fixture.on_vectors([1, 4, 16], &[0]);
        fixture.on_vectors([1, 4, 16], &[0]);
        fixture.on_vectors([1, 16, 16], &[0, 1]);
        fixture.on_vectors([1, 16, 16], &[0, 1]);
        fixture
    }

    /// `y = 2 * past`, where `past` is a cache of four entries on cores 0 and 1, to which each sample
    /// appends its `x`.
    pub fn with_state() -> Self {
        let shape = |w| Shape { n: 1, h: 1, w, c: 8 };
        let mut graph = Graph::default();
        let past = input(&mut graph, "past", shape(4));
        let x = input(&mut graph, "x", shape(1));
        let y = add(&mut graph, "y", binary(StepOp::Mul, Operand::Scalar(2.0)), shape(4), &[past]);
        let append = Op::Gather(IndexRule::appending(shape(4), shape(5)).unwrap());
        let present = add(&mut graph, "present", append, shape(5), &[past, x]);
        output(&mut graph, "y", y);
        output(&mut graph, "present", present);

        let pair = StatePair {
            input: "past".into(),
            output: "present".into(),
            grows: None,
            is_aligned: true,
        };
        let mut fixture = Self::unplaced(&graph, &[pair], &Chip::default());
        for layer in fixture.network.layers.clone() {
            fixture.on_vectors([1, layer.shape.w.min(2), 8], &[0, 1]);
        }
        fixture
    }

    /// One operation, named `y`. Each layer is one tile on core 0.
    pub fn single(op: Op, operands: &[Shape], shape: Shape, chip: &Chip) -> Self {
        let mut graph = Graph::default();
        let inputs =
            operands.iter().zip(["x", "z"]).map(|(&shape, name)| input(&mut graph, name, shape));
        let inputs = Vec::from_iter(inputs);
        let y = add(&mut graph, "y", op, shape, &inputs);
        output(&mut graph, "y", y);
        let mut fixture = Self::unplaced(&graph, &[], chip);
        for Layer { shape, .. } in fixture.network.layers.clone() {
            fixture.on_vectors([shape.h, shape.w, shape.c], &[0]);
        }
        fixture
    }

    pub fn context(&self) -> Context<'_> {
        assert_eq!(self.mapping.layers.len(), self.network.layers.len(), "{}", self.network);
        Context::new(&self.network, &self.mapping, &self.target, &self.options)
    }

    /// Keeps the network and the mapping.
    pub fn retarget(&mut self, chip: &Chip) {
        self.target = chip.resolve(8, CORES).unwrap();
    }

    pub fn layer(&self, name: &str) -> LayerId {
        self.network.layers.position(|layer| layer.name == name).unwrap()
    }

    pub fn flows(&self) -> Flows {
        flow::analyse(&self.context())
    }

    /// Before the scheduler has added spills.
    pub fn plan(&self) -> Plan {
        plan::plan(&self.context(), &self.flows()).unwrap()
    }

    pub fn schedule(&self) -> ScheduledPlan {
        self.context().schedule().unwrap()
    }

    /// The program, once it has passed every check.
    pub fn checked(&self, scheduled: ScheduledPlan) -> Result<Program> {
        let program = Program::new(scheduled)?;
        program.check(&self.target)?;
        program.check_dataflow(&self.network, &self.mapping)?;
        Ok(program)
    }

    fn unplaced(graph: &Graph, pairs: &[StatePair], chip: &Chip) -> Self {
        let target = chip.resolve(8, CORES).unwrap();
        let capacity = target.plain_core().addressable_bytes();
        Self {
            network: spatial::network(
                graph,
                8,
                capacity,
                StateBudget { pairs, context: &[], cores: CORES, is_step: !pairs.is_empty() },
            ),
            mapping: Mapping { residents: vec![].into(), layers: vec![].into(), stages: vec![] },
            target,
            options: Options::default(),
        }
    }

    /// Places the next layer.
    fn on_vectors(&mut self, [rows, columns, channels]: [usize; 3], cores: &[usize]) {
        let tile = Tile { rows, columns, channels };
        self.mapping.layers.push(Placement::Vectors { tile, cores: core_ids(cores) });
    }

    /// Places the next layer.
    fn on_crossbars(&mut self, tile: [usize; 3], cores: &[usize], copies: usize, layout: Layout) {
        let [rows, columns, channels] = tile;
        let tile = Tile { rows, columns, channels };
        let owner = self.mapping.layers.next_idx();
        let resident =
            self.mapping.residents.push(Resident { owner, layout, copies, cores: core_ids(cores) });
        self.mapping.layers.push(Placement::Crossbars { resident, tile });
    }
}

/// A routine that runs `body` once.
pub fn routine_of(body: Vec<kernel::Op>) -> Routine {
    Routine {
        layer: LayerId::new(0),
        core: CoreId::new(0),
        kernels: vec![Kernel { steps: 1, body, ..Kernel::default() }].into(),
        runs: vec![StepRun { kernel: 0.into(), steps: 0..1 }],
        scratch_bytes: 0,
        constants: [].into(),
    }
}

fn core_ids(cores: &[usize]) -> Vec<CoreId> {
    cores.iter().copied().map(CoreId::new).collect()
}

fn add(graph: &mut Graph, name: &str, op: Op, shape: Shape, operands: &[NodeId]) -> NodeId {
    let name = name.into();
    let node = Node { name, origins: vec![], op, shape, element: Element::Real, value: None };
    graph.add(node, operands)
}

fn input(graph: &mut Graph, name: &str, shape: Shape) -> NodeId {
    let node = add(graph, name, Op::Input, shape, &[]);
    graph.inputs.push(port(graph, name, node));
    node
}

fn output(graph: &mut Graph, name: &str, node: NodeId) {
    graph.outputs.push(port(graph, name, node));
}

fn port(graph: &Graph, name: &str, node: NodeId) -> Port {
    let shape = vec![graph[node].shape.elements()];
    Port { node, view: View { name: name.into(), shape, strides: vec![1], quantization: None } }
}

/// Of the first operand and `right`.
pub fn binary(op: StepOp, right: Operand) -> Op {
    let left = Operand::Input(0);
    let step = Step { op, left, right: Some(right), element: Element::Real, requires: None };
    Op::Map(Expr { steps: vec![step] })
}

/// Its weights and its bias are small whole numbers, so that sums are exact in any order.
pub fn convolution(
    window: Window,
    [inputs, outputs]: [usize; 2],
    groups: usize,
    has_bias: bool,
) -> Op {
    let fan_in = inputs / groups * window.taps();
    let values = (0..outputs * fan_in).map(|index| (index * index % 11) as f32 - 5.0);
    let weights = Weights {
        bytes: Vec::from_iter(values.flat_map(f32::to_le_bytes)).into(),
        format: WeightFormat::F32,
        strides: [fan_in, window.taps(), window.x.taps, 1],
        input_order: None,
        scale: None,
    };
    let bias = has_bias.then(|| (0..outputs).map(|channel| channel as f64).collect());
    Op::Linear(Linear { window, groups, weights, bias, padding: 0 })
}

/// A square window, padded by half its size.
pub fn padded_window(taps: usize, stride: usize) -> Window {
    let axis = Axis { taps, stride, dilation: 1, pad: taps / 2 };
    Window { y: axis, x: axis }
}
