//! The graph as the chip sees it: layers, each one primitive with the vector work fused after it.
//!
//! A [`Layer`] is what gets cores and tiles. Its *head* is the primitive, such as a convolution, and its
//! *tail* the element-wise steps that are applied to each tile while it is still on the core. Its operands
//! are [`Source`]s: channels of earlier layers, side by side, so that a concatenation needs no layer.
//!
//! [`fuse`] builds the network, with [`weights`] to tell which layers can share crossbars,
//! [`split_reduction`] for long reductions, and [`state`] for what stays between samples. [`narrow`]
//! gives integers their widths. [`block`] has the parts of a tensor, and [`gather`] what a tile of a re-indexing reads.

pub mod block;
pub mod fuse;
pub mod gather;
mod narrow;
mod print;
pub mod split_reduction;
pub mod state;
#[cfg(test)]
mod tests;
pub mod weights;

use super::{Axes, Block, Dim, Gather, Pick, Point, Span};
use crate::graph::{
    Axis, ChannelReduction, Element, Expr, Linear, Operand, PoolKind, Shape, Step, StepOp, View,
    Window,
};
use index_vec::IndexVec;
use pimc_target::{Cells, GroupUse, Operation, Widths};
use std::ops::Range;
use std::sync::Arc;

/// In a layer's tail, the `Operand::Input` that stands for the result of its head.
pub const HEAD: usize = usize::MAX;

index_vec::define_index_type! {
    pub struct LayerId = u32;
    DISPLAY_FORMAT = "l{}";
}

index_vec::define_index_type! {
    pub struct GlobalId = u32;
    DISPLAY_FORMAT = "g{}";
}

index_vec::define_index_type! {
    /// Layers with the same one apply the same matrices in the same way.
    pub struct WeightId = u32;
    DISPLAY_FORMAT = "w{}";
}

index_vec::define_index_type! {
    pub struct StateId = u32;
    DISPLAY_FORMAT = "m{}";
}

/// A side table with a value for each layer.
pub type ByLayer<T> = IndexVec<LayerId, T>;

/// A model, as layers.
#[derive(Debug, Clone)]
pub struct Network {
    /// Each after the layers that it reads.
    pub layers: ByLayer<Layer>,
    pub globals: IndexVec<GlobalId, GlobalTensor>,
    /// The layers that use each set of weights, in order.
    pub users: IndexVec<WeightId, Vec<LayerId>>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub states: IndexVec<StateId, State>,
    /// Whether it is a step of a model with state, or a part of one. Steps never overlap.
    pub is_step: bool,
    /// The width of the widest weights, and of a real element.
    pub bits: u32,
}

/// An input or an output of the model, and where it lies.
#[derive(Debug, Clone)]
pub struct Port {
    pub view: View,
    pub global: GlobalId,
}

/// A tensor that stays in the scratchpads from one sample to the next.
#[derive(Debug, Clone)]
pub struct State {
    /// The model's input.
    pub view: View,
    /// The layer whose result it is, with a [`Head::ReadState`].
    pub read_layer: LayerId,
    /// Whether each sample overwrites it. If not, it is context, which the host loads.
    pub is_updated: bool,
}

/// A dense tensor in global memory. A cache that is kept there has one for its input and its
/// output: its first entries are loaded, and the new ones are stored after them.
#[derive(Debug, Clone)]
pub struct GlobalTensor {
    pub shape: Shape,
    pub element: Element,
    /// What it is preloaded with, unless it is a port.
    pub values: Option<Arc<[f64]>>,
}

/// One primitive, and the element-wise steps that are fused after it.
#[derive(Debug, Clone)]
pub struct Layer {
    pub name: String,
    /// The model's nodes whose work it does.
    pub origins: Vec<String>,
    pub head: Head,
    /// The type of the head's result, which the tail may narrow.
    pub head_element: Element,
    /// Applied to each tile as it is made. Its inputs are [`HEAD`] and indices into `sources`.
    pub tail: Expr,
    /// The head's operands, and then the tail's.
    pub sources: Vec<Source>,
    /// How many of them are the head's.
    pub head_sources: usize,
    pub shape: Shape,
    pub element: Element,
    /// The model's tensor that its result is, where it is one.
    pub value: Option<View>,
}

/// The primitive of a layer.
#[derive(Debug, Clone)]
pub enum Head {
    Load(GlobalId),
    Store(GlobalId),
    /// The state as the last sample left it. It takes no instruction.
    ReadState(StateId),
    /// Overwrites the state with its sources, laid end to end, less their first `dropped` entries.
    WriteState {
        state: StateId,
        dropped: Point,
    },
    /// Its bias is the first step of the tail.
    Linear(Linear, WeightId),
    Pool(PoolKind, Window),
    /// Each channel of the result reduces the next `span` channels of the source.
    ReduceChannels {
        reduction: ChannelReduction,
        span: usize,
    },
    Gather(Arc<Gather>),
    Product,
    /// The tail is all of the layer.
    Elementwise,
}

/// An operand: channel ranges of earlier layers, side by side.
#[derive(Debug, Clone)]
pub struct Source {
    pub shape: Shape,
    pub element: Element,
    pub parts: Vec<Part>,
}

/// Some channels of one layer, in a [`Source`].
#[derive(Debug, Clone)]
pub struct Part {
    pub layer: LayerId,
    pub channels: Range<usize>,
    /// The source's channel at which it starts.
    pub at: usize,
}

/// A layer whose head is linear.
#[derive(Debug, Clone, Copy)]
pub struct Convolution<'a> {
    pub layer: &'a Layer,
    pub linear: &'a Linear,
    pub weights: WeightId,
}

/// A block of one of a layer's sources.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Read {
    pub source: usize,
    pub block: Block,
}

impl Network {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = LayerId> + use<> {
        (0..self.layers.len()).map(LayerId::new)
    }

    pub fn bits_of(&self, element: Element) -> u32 {
        match element {
            Element::Real => self.bits,
            Element::Int(bits) => bits.into(),
        }
    }

    pub fn bytes_of(&self, element: Element) -> usize {
        self.bits_of(element).div_ceil(8) as usize
    }

    /// The bits that a step of a layer's tail reads and writes.
    pub fn step_widths(&self, layer: &Layer, step: &Step) -> Widths {
        Widths { input: self.bits_of(layer.read_by(step)), output: self.bits_of(step.element) }
    }

    /// That step on `len` elements. A shift that leaves just the top bytes of each element is a
    /// strided copy of those, which reads no vector of counts.
    pub fn step_operation(&self, layer: &Layer, step: &Step, len: usize) -> Operation {
        let widths @ Widths { input, output } = self.step_widths(layer, step);
        let keeps_top = step.op == StepOp::ShiftRight
            && step.right == Some(Operand::Scalar(f64::from(input) - f64::from(output)))
            && input.is_multiple_of(output);
        if keeps_top {
            Operation::Pick { len, stride: (input / output) as usize, bits: output }
        } else {
            Operation::Elementwise { operands: step.operands().count(), len, widths }
        }
    }

    pub fn result_bytes(&self, layer: &Layer) -> usize {
        layer.shape.elements() * self.bytes_of(layer.element)
    }

    /// Whether this constant may stay in the scratchpads between samples, and so need no load. Only
    /// a program with state has a first run that could leave it there.
    pub fn may_be_resident(&self, global: GlobalId) -> bool {
        !self.states.is_empty() && self.globals[global].values.is_some()
    }

    pub fn state_bytes(&self) -> usize {
        self.states.iter().map(|state| self.result_bytes(&self[state.read_layer])).sum()
    }

    pub fn is_integer(&self) -> bool {
        self.layers.first().is_some_and(|layer| layer.element != Element::Real)
    }

    /// For each layer, those that read it, once for each part that they read.
    pub fn readers(&self) -> ByLayer<Vec<LayerId>> {
        let mut readers = index_vec::index_vec![Vec::new(); self.layers.len()];
        for (id, layer) in self.layers.iter_enumerated() {
            layer.producers().for_each(|producer| readers[producer].push(id));
        }
        readers
    }
}

impl std::ops::Index<LayerId> for Network {
    type Output = Layer;

    fn index(&self, id: LayerId) -> &Layer {
        &self.layers[id]
    }
}

impl Source {
    /// The parts that hold some of these channels.
    pub fn parts_in(&self, channels: Span) -> &[Part] {
        let Range { start, end } = channels.range();
        let first = self.parts.partition_point(|part| part.at + part.channels.len() <= start);
        &self.parts[first..self.parts.partition_point(|part| part.at < end)]
    }
}

impl Part {
    /// What turns its layer's channels into the source's.
    pub fn shift(&self) -> isize {
        self.at as isize - self.channels.start as isize
    }

    /// What it holds of a block of the source, in its layer's own channels.
    pub fn share_of(&self, block: Block) -> Block {
        let channels = block.channels.shifted(-self.shift()).overlap(self.channels.clone().into());
        Block { channels, ..block }
    }
}

impl Layer {
    pub fn convolution(&self) -> Option<Convolution<'_>> {
        match &self.head {
            Head::Linear(linear, weights) => {
                Some(Convolution { layer: self, linear, weights: *weights })
            }
            _ => None,
        }
    }

    pub fn is_depthwise(&self) -> bool {
        self.convolution().is_some_and(|conv| conv.linear.groups > 1 && conv.group_inputs() == 1)
    }

    pub fn is_fully_connected(&self) -> bool {
        self.convolution().is_some_and(|Convolution { linear, .. }| {
            linear.window == Window::POINT && linear.groups == 1 && self.shape.h == 1
        })
    }

    pub fn window(&self) -> Window {
        match &self.head {
            Head::Linear(linear, _) => linear.window,
            Head::Pool(_, window) => *window,
            _ => Window::POINT,
        }
    }

    /// The layers that it reads, once for each part.
    pub fn producers(&self) -> impl Iterator<Item = LayerId> {
        self.sources.iter().flat_map(|source| source.parts.iter().map(|part| part.layer))
    }

    /// As reports name it.
    pub fn kind(&self) -> &'static str {
        match &self.head {
            Head::Load(_) => "load",
            Head::Store(_) => "store",
            Head::ReadState(_) => "state",
            Head::WriteState { .. } => "update",
            Head::Linear(..) if self.is_depthwise() => "depthwise",
            Head::Linear(..) if self.is_fully_connected() => "matmul",
            Head::Linear(..) => "conv",
            Head::Pool(PoolKind::Max, _) => "max pool",
            Head::Pool(PoolKind::Sum, _) => "sum pool",
            Head::ReduceChannels { .. } => "reduce",
            Head::Gather(_) => "reindex",
            Head::Product => "product",
            Head::Elementwise => "elementwise",
        }
    }

    pub fn multiply_adds(&self) -> u64 {
        let each = match (self.convolution(), &self.head) {
            (Some(conv), _) => conv.fan_in(),
            (None, Head::Product) => self.sources[0].shape.c,
            _ => 0,
        };
        each as u64 * self.shape.elements() as u64
    }

    /// The type of the operands of a step of the tail. A constant takes that of the other.
    pub fn read_by(&self, step: &Step) -> Element {
        let element = |operand: &Operand| match operand {
            Operand::Input(HEAD) => Some(self.head_element),
            Operand::Input(source) => Some(self.sources[*source].element),
            Operand::Step(earlier) => Some(self.tail.steps[*earlier].element),
            Operand::Scalar(_) | Operand::Channel(_) => None,
        };
        step.operands().find_map(element).unwrap_or(step.element)
    }

    /// The bias, if the tail starts by adding one to the head and reads the head nowhere else.
    pub fn bias(&self) -> Option<&Arc<[f64]>> {
        let (first, rest) = self.tail.steps.split_first()?;
        let head = Operand::Input(HEAD);
        match &first.right {
            Some(Operand::Channel(bias))
                if first.op == StepOp::Add && first.left == head && !any_reads(rest, &head) =>
            {
                Some(bias)
            }
            _ => None,
        }
    }

    /// Whether the step after the first `done` is a ReLU of the value so far, which no later step
    /// reads. An `mvmul` can then apply it.
    pub fn relu_follows(&self, done: usize) -> bool {
        let so_far = done.checked_sub(1).map_or(Operand::Input(HEAD), Operand::Step);
        self.tail.steps[done..].split_first().is_some_and(|(first, rest)| {
            first.op == StepOp::Relu && first.left == so_far && !any_reads(rest, &so_far)
        })
    }

    /// What `tile` needs when the vector unit makes it. Padding is left out, so a block may be empty.
    pub fn reads(&self, tile: Block) -> Vec<Read> {
        let windowed = |channels: Span| {
            let under = self.under_window(tile);
            let whole = Block::whole(self.sources[0].shape);
            Block { channels, ..Block::from_fn(|dim| under[dim].overlap(whole[dim])) }
        };
        let blocks = match (self.convolution(), &self.head) {
            (Some(conv), _) => vec![windowed(conv.inputs_of(&tile.channels.range()).into())],
            (_, Head::Gather(gather)) => return gather.picks(tile).reads,
            (_, Head::Store(_)) => vec![tile],
            (_, &Head::WriteState { dropped, .. }) => {
                let inside = |read: Read| {
                    Some(Read {
                        block: read
                            .block
                            .intersect(Block::whole(self.sources[read.source].shape))?,
                        ..read
                    })
                };
                return self.kept_from(tile, dropped).filter_map(inside).collect();
            }
            (_, Head::Pool(..)) => vec![windowed(tile.channels)],
            (_, Head::ReduceChannels { span, .. }) => {
                let Range { start, end } = tile.channels.range();
                let channels = (start * span..self.sources[0].shape.c.min(end * span)).into();
                vec![Block { channels, ..tile }]
            }
            (_, Head::Product) => {
                let left = Block { channels: Span::first(self.sources[0].shape.c), ..tile };
                vec![left, Block { columns: tile.channels, ..left }]
            }
            (_, Head::Load(_) | Head::ReadState(_) | Head::Elementwise | Head::Linear(..)) => {
                vec![]
            }
        };
        let own = blocks.into_iter().enumerate().map(|(source, block)| Read { source, block });
        own.chain(self.tail_reads(tile)).collect()
    }

    /// The [reads](Self::reads) of `tile`, and for a gather the instructions that pick from them.
    pub fn reads_and_picks(&self, tile: Block) -> (Vec<Read>, Vec<Pick>) {
        let Head::Gather(gather) = &self.head else { return (self.reads(tile), Vec::new()) };
        let found = gather.picks(tile);
        (found.reads, found.picks)
    }

    /// For a [`Head::WriteState`], where `tile` lies in each source, inside it or not.
    pub fn kept_from(&self, tile: Block, dropped: Point) -> impl Iterator<Item = Read> {
        let first = Axes::from(self.sources[0].shape);
        (0..self.sources.len()).map(move |source| {
            let before =
                |dim: Dim| if dropped[dim] > 0 { (source * first[dim]) as isize } else { 0 };
            Read {
                source,
                block: Block::from_fn(|dim| tile[dim].shifted(dropped[dim] - before(dim))),
            }
        })
    }

    /// What the tail needs for `tile`. An axis of size 1 is broadcast.
    pub fn tail_reads(&self, tile: Block) -> impl Iterator<Item = Read> {
        (self.head_sources..self.sources.len()).map(move |source| {
            let from = Axes::from(self.sources[source].shape);
            let to = Axes::from(self.shape);
            let span = |dim: Dim| if from[dim] < to[dim] { Span::first(1) } else { tile[dim] };
            Read { source, block: Block::from_fn(span) }
        })
    }

    /// The input positions that the window covers as it slides over `tile`, padding included.
    pub fn under_window(&self, tile: Block) -> Block {
        let covered = |outputs: Span, slide: Axis| Span {
            start: slide.input(outputs.start as usize, 0),
            len: slide.span(outputs.len),
        };
        let Window { y, x } = self.window();
        Block { rows: covered(tile.rows, y), columns: covered(tile.columns, x), ..tile }
    }
}

fn any_reads(steps: &[Step], operand: &Operand) -> bool {
    steps.iter().any(|step| step.operands().any(|read| read == operand))
}

impl<'a> Convolution<'a> {
    pub fn input(self) -> &'a Source {
        &self.layer.sources[0]
    }

    /// How its own weights lie in crossbars that hold the `widest` so.
    pub fn cells(self, widest: Cells) -> Cells {
        widest.holding(self.linear.weights.bits())
    }

    /// One of its multiplications, by a matrix of this many rows and columns.
    pub fn mvmul(self, network: &Network, widest: Cells, [rows, columns]: [usize; 2]) -> Operation {
        let widths = Widths {
            input: network.bits_of(self.input().element),
            output: network.bits_of(self.layer.head_element),
        };
        let cells = self.cells(widest);
        let group = GroupUse { crossbars: cells.crossbars(columns), rows, columns, activity: None };
        Operation::Mvmul { group, widths, weight_bits: cells.weight_bits() }
    }

    pub fn group_inputs(self) -> usize {
        self.input().shape.c / self.linear.groups
    }

    pub fn group_outputs(self) -> usize {
        self.layer.shape.c / self.linear.groups
    }

    /// The inputs of one output.
    pub fn fan_in(self) -> usize {
        self.linear.window.taps() * self.group_inputs()
    }

    /// The input channels that some output channels depend on.
    pub fn inputs_of(self, outputs: &Range<usize>) -> Range<usize> {
        let inputs = self.group_inputs();
        let per_group = self.group_outputs();
        outputs.start / per_group * inputs..outputs.end.div_ceil(per_group) * inputs
    }
}
