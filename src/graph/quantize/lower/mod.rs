//! Walks the real graph in order, and builds the integer one.
//!
//! Each real node gets one integer tensor of its own. A reader that needs another quantization asks
//! for a conversion, which is made once and kept as a further *version* of the node. Two kinds of
//! node wait for their reader: a constant, which is rounded straight to the quantization wanted,
//! and a layer whose 32-bit sum a map reads directly (see [`fusing_map`]).
//!
//! | Module | Lowers |
//! |---|---|
//! | `maps` | Element-wise nodes, and so every conversion |
//! | `sums` | Layers, sum pools, means and matrix products |
//! | `selections` | Concatenations, gathers and maxima |
//! | `equalized`, `wide_copies` | Tensors that are refined by channel, or to 32 bits |

mod equalized;
mod maps;
mod selections;
mod sums;
mod wide_copies;

pub use maps::fusing_map;

use super::equalization::Equalization;
use super::fixed_point::{BoundedInt, Format};
use super::interval::Interval;
use super::quantization::INNER_BITS;
use super::{Precision, QuantizeError, QuantizeOptions, Quantized, formats, static_bounds};
use crate::graph::{
    ChannelReduction, Element, Graph, Node, NodeId, Op, Operand, PoolKind, Port, Quantization,
    Shape, View,
};
use equalized::EqualizationId;
use index_vec::IndexVec;
use maps::MapOperand;
use rustc_hash::{FxHashMap, FxHashSet};

/// The integer graph, and for each of its nodes the real node that it comes from.
pub fn lower(real: &Graph, options: QuantizeOptions) -> Lowered<(Quantized, Vec<NodeId>)> {
    let order = real.order();
    let mut lowering = Lowering {
        real,
        options,
        formats: formats::choose(real, options),
        equalized: vec![None; real.id_bound()],
        equalizations: IndexVec::new(),
        wide_copies: FxHashMap::default(),
        weight_uses: weight_uses(real),
        is_bounded: static_bounds::bounded(real),
        versions: vec![Vec::new(); real.id_bound()],
        graph: Graph::default(),
        sources: Vec::new(),
        rounded_layers: Vec::new(),
        names: order.iter().map(|&id| real[id].name.clone()).collect(),
    };
    lowering.fit_equalizations();
    lowering.tie_state();
    for id in order {
        if let Some(tensor) = lowering.node(id)? {
            lowering.label(id, tensor);
            lowering.versions[id.index()].push(tensor);
        }
    }
    lowering.graph.inputs = lowering.ports(&real.inputs)?;
    lowering.graph.outputs = lowering.ports(&real.outputs)?;
    let input_limits = lowering.input_limits();
    let Lowering { graph, sources, rounded_layers, .. } = lowering;
    Ok((Quantized { graph, rounded_layers, input_limits }, sources))
}

/// How many layers read the weights at each address.
fn weight_uses(real: &Graph) -> FxHashMap<*const u8, usize> {
    let mut uses = FxHashMap::default();
    for id in real.order() {
        if let Op::Linear(layer) = &real[id].op {
            *uses.entry(layer.weights.bytes.as_ptr()).or_default() += 1;
        }
    }
    uses
}

/// A node of the integer graph, and what its integers stand for.
#[derive(Debug, Clone, Copy)]
struct IntTensor {
    node: NodeId,
    quantization: Quantization,
    equalization: Option<EqualizationId>,
    bounds: Interval,
}

/// A format, and perhaps a scale for each channel on top of it.
#[derive(Clone, Copy)]
struct ResultFormat {
    format: Format,
    equalization: Option<EqualizationId>,
}

impl From<Format> for ResultFormat {
    fn from(format: Format) -> Self {
        Self { format, equalization: None }
    }
}

/// The state of the walk. Its side tables go by the real graph's nodes, unless they say otherwise.
struct Lowering<'a> {
    real: &'a Graph,
    options: QuantizeOptions<'a>,
    formats: Vec<Option<Format>>,
    /// For a node with a scale for each channel, this takes the place of its plain format. That
    /// stays for readers which need one scale.
    equalized: Vec<Option<ResultFormat>>,
    equalizations: IndexVec<EqualizationId, Equalization>,
    /// See [`wide_copies`].
    wide_copies: FxHashMap<NodeId, IntTensor>,
    weight_uses: FxHashMap<*const u8, usize>,
    /// See [`static_bounds`].
    is_bounded: Vec<bool>,
    /// A node's own integer tensor, and then its conversions.
    versions: Vec<Vec<IntTensor>>,
    /// The integer graph so far.
    graph: Graph,
    /// By its nodes, the real node whose work each does.
    sources: Vec<NodeId>,
    rounded_layers: Vec<String>,
    /// The node names that are taken.
    names: FxHashSet<String>,
}

type Lowered<T = IntTensor> = Result<T, QuantizeError>;

impl Lowering<'_> {
    /// The node's own integer tensor. `None` for one that waits for its reader.
    fn node(&mut self, id: NodeId) -> Lowered<Option<IntTensor>> {
        let real = self.real;
        let tensor = match &real[id].op {
            Op::Constant(_) => return Ok(None),
            Op::Input if let Some(own) = self.wide_input(id)? => own,
            Op::Input => {
                let quantization =
                    self.chosen_quantization(id).ok_or(QuantizeError::NoRange(id))?;
                self.add(id, None, Op::Input, quantization, &[])
            }
            Op::ReduceChannels(ChannelReduction::Mean) if self.is_mixed() => self.mean(id)?,
            Op::Linear(_) | Op::ReduceChannels(ChannelReduction::Mean) => {
                if fusing_map(real, id, self.options.precision).is_some() {
                    return Ok(None);
                }
                self.requantized(id, MapOperand::Layer(id), self.result_format(id))?
            }
            Op::Map(expr) => self.map(id, expr)?,
            Op::Product => self.product(id)?,
            Op::Pool(PoolKind::Sum, window) => self.sum_pool(id, *window)?,
            Op::Pool(..) | Op::ReduceChannels(_) | Op::Concat(_) | Op::Gather(_) => {
                self.selection(id)?
            }
        };
        Ok(Some(tensor))
    }

    /// Gives each state's output the format of its input, unless the model states another.
    fn tie_state(&mut self) {
        for ports in self.options.state.iter().filter_map(|pair| self.real.state_ports(pair)) {
            let result_format = self.chosen_quantization(ports.input.node);
            let output = ports.output.node;
            if result_format.is_some() && formats::stated(self.real, output).is_none() {
                self.formats[output.index()] = result_format.map(Format::Given);
                self.equalized[output.index()] = self.equalized[ports.input.node.index()];
            }
        }
    }

    /// The integers that a port carries.
    fn at_port(&mut self, port: &Port) -> Lowered {
        let mut pairs = self.options.state.iter().filter(|pair| pair.output == port.view.name);
        if let Some(ports) = pairs.find_map(|pair| self.real.state_ports(pair)) {
            let input = self.own(ports.input.node)?;
            let entry = self.wide_copies.get(&ports.input.node).map(|own| own.quantization);
            if let Some(entry) = entry.filter(|_| input.equalization.is_none()) {
                return self.as_wide_copy(port.node, entry);
            }
            // On the input's own grid, the state loses nothing on its way out and in again.
            let held = self.converted_to(port.node, input.quantization, input.equalization)?;
            let Some(entry) = entry else { return Ok(held) };
            return self.requantized(
                port.node,
                MapOperand::Tensor(held),
                Format::Given(entry).into(),
            );
        }
        if let Some(&wide_copy) = self.wide_copies.get(&port.node) {
            return Ok(wide_copy);
        }
        let own = self.own(port.node)?;
        match self.equalization(own) {
            Some(equalization) => self.converted(port.node, equalization.at_port(own.quantization)),
            None => Ok(own),
        }
    }

    fn is_mixed(&self) -> bool {
        self.options.precision == Precision::Mixed
    }

    fn format(&self, id: NodeId) -> Format {
        self.formats[id.index()].unwrap_or(Format::Wide { clip: None })
    }

    fn result_format(&self, id: NodeId) -> ResultFormat {
        self.equalized[id.index()].unwrap_or(self.format(id).into())
    }

    /// The quantization that was chosen for the node, if any was.
    fn chosen_quantization(&self, id: NodeId) -> Option<Quantization> {
        match self.formats[id.index()]? {
            // Calibration saw only zeros, so any scale will do.
            Format::Wide { clip: None } => Some(Quantization::symmetric(1.0, INNER_BITS)),
            format => format.quantization(),
        }
    }

    /// Fails unless the node has a range or a static bound. Its scale would otherwise come from its
    /// worst case, and lose its usual values.
    fn require_range(&self, id: NodeId) -> Lowered<()> {
        let is_known = self.formats[id.index()].is_some() || self.is_bounded[id.index()];
        if is_known { Ok(()) } else { Err(QuantizeError::NoRange(id)) }
    }

    /// The values that a real node's integer form can stand for.
    fn range(&self, id: NodeId) -> Lowered<[f64; 2]> {
        if let Op::Constant(values) = &self.real[id].op {
            let range = values.iter().fold([0.0, 0.0], |[min, max], v| [v.min(min), v.max(max)]);
            let is_finite = values.iter().all(|value| value.is_finite());
            return if is_finite { Ok(range) } else { Err(QuantizeError::NotFinite(id)) };
        }
        let IntTensor { quantization, bounds, .. } = self.versions[id.index()][0];
        Ok([bounds.min, bounds.max].map(|end| quantization.dequantize(end as i32).into()))
    }

    /// A real node in one scale for all channels.
    fn with_one_scale(&mut self, id: NodeId) -> Lowered {
        match self.own_equalized(id) {
            Some(own) => self.unequalized(id, own),
            None => self.own(id),
        }
    }

    /// A real node's own integer tensor, which may be equalized.
    fn own(&mut self, id: NodeId) -> Lowered {
        match self.real[id].op {
            Op::Constant(_) => {
                self.converted(id, Quantization::covering(self.range(id)?, INNER_BITS))
            }
            _ => Ok(self.versions[id.index()][0]),
        }
    }

    /// A real node in this quantization, with one scale for all channels.
    fn converted(&mut self, id: NodeId, quantization: Quantization) -> Lowered {
        self.converted_to(id, quantization, None)
    }

    /// The version of a real node that has this quantization and equalization. It is made if need
    /// be.
    fn converted_to(
        &mut self,
        id: NodeId,
        quantization: Quantization,
        equalization: Option<EqualizationId>,
    ) -> Lowered {
        let versions = &self.versions[id.index()];
        let is_wanted =
            |own: &&IntTensor| own.quantization == quantization && own.equalization == equalization;
        if let Some(tensor) = versions.iter().find(is_wanted) {
            return Ok(*tensor);
        }
        let tensor = if let Op::Constant(values) = &self.real[id].op {
            let integers = values.iter().map(|&value| quantization.quantize(value as f32));
            let op = Op::Constant(integers.clone().map(f64::from).collect());
            let bounds = Interval::hull(integers.map(|integer| Interval::point(integer.into())));
            let tensor = self.add(id, Some("rounded"), op, quantization, &[]);
            self.with_bounds(tensor, bounds)
        } else {
            let result_format = ResultFormat { format: Format::Given(quantization), equalization };
            self.requantized(id, MapOperand::Tensor(versions[0]), result_format)?
        };
        self.versions[id.index()].push(tensor);
        Ok(tensor)
    }

    /// Adds a node that does the work of the real node `source`, or the `suffix` part of it.
    fn add(
        &mut self,
        source: NodeId,
        suffix: Option<&str>,
        op: Op,
        quantization: Quantization,
        operands: &[NodeId],
    ) -> IntTensor {
        let real = &self.real[source];
        debug_assert_eq!(self.sources.len(), self.graph.id_bound(), "each node has a source");
        let mut name = real.name.clone();
        if let Some(suffix) = suffix {
            name = format!("{name}.{suffix}");
            while !self.names.insert(name.clone()) {
                name.push('\'');
            }
        }
        let origins = real.origins.clone();
        let element = Element::Int(quantization.bits);
        let node = Node { name, origins, op, shape: real.shape, element, value: None };
        self.sources.push(source);
        let bounds = Interval::of_width(quantization.bits);
        IntTensor { node: self.graph.add(node, operands), quantization, equalization: None, bounds }
    }

    /// Notes that a tensor stays within `bounds`. Only mixed precision makes use of that: otherwise
    /// a tensor is taken to fill its width.
    fn with_bounds(&self, tensor: IntTensor, bounds: Interval) -> IntTensor {
        if self.is_mixed() { IntTensor { bounds, ..tensor } } else { tensor }
    }

    /// Records which of the model's tensors an integer node holds. A view has only one scale.
    fn label(&mut self, id: NodeId, tensor: IntTensor) {
        if let Some(view) = self.real[id].value.as_ref().filter(|_| tensor.equalization.is_none()) {
            self.graph[tensor.node].value = Some(tensor.view(view));
        }
    }

    fn ports(&mut self, ports: &[Port]) -> Lowered<Vec<Port>> {
        let port = |port: &Port| {
            let tensor = self.at_port(port)?;
            Ok(Port { node: tensor.node, view: tensor.view(&port.view) })
        };
        ports.iter().map(port).collect()
    }
}

impl IntTensor {
    /// As the operand at `place` of an expression whose result has this shape.
    fn operand(self, place: usize, result: Shape) -> BoundedInt {
        let bounds = vec![self.bounds; result.c];
        BoundedInt { operand: Operand::Input(place), bits: self.quantization.bits, bounds }
    }

    /// The bounds of its integers less the zero point.
    fn centred_bounds(self) -> Interval {
        self.bounds.plus(Interval::point((-self.quantization.zero_point).into()))
    }

    fn view(self, real: &View) -> View {
        View { quantization: Some(self.quantization), ..real.clone() }
    }
}
