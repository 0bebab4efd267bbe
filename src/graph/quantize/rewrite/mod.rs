//! Walks the real graph and builds the integer one.

mod carriers;
mod equalized;
mod maps;
mod selections;
mod sums;

use super::equalization::Equalization;
use super::fixed_point::{Goal, INNER_BITS};
use super::interval::Interval;
use super::steps::Integer;
use super::{Precision, Quantized, Refusal, Terms, implied, scales};
use crate::graph::{
    ChannelReduction, Element, Graph, Node, NodeId, Op, Operand, PoolKind, Port, Quantization,
    Shape, View,
};
use equalized::EqualizationId;
use index_vec::IndexVec;
use maps::Source;
use rustc_hash::{FxHashMap, FxHashSet};

/// The integer graph, and for each of its nodes the real node that it comes from.
pub fn rewrite(real: &Graph, terms: Terms) -> Rewritten<(Quantized, Vec<NodeId>)> {
    let order = real.order();
    let mut rewrite = Rewrite {
        real,
        terms,
        goals: scales::choose(real, terms),
        equalized: vec![None; real.id_bound()],
        equalizations: IndexVec::new(),
        carriers: FxHashMap::default(),
        weight_uses: weight_uses(real),
        is_bounded: implied::bounded(real),
        forms: vec![Vec::new(); real.id_bound()],
        graph: Graph::default(),
        sources: Vec::new(),
        rounded_layers: Vec::new(),
        names: order.iter().map(|&id| real[id].name.clone()).collect(),
    };
    rewrite.fit_equalizations();
    rewrite.tie_state();
    for id in order {
        if let Some(tensor) = rewrite.node(id)? {
            rewrite.label(id, tensor);
            rewrite.forms[id.index()].push(tensor);
        }
    }
    rewrite.graph.inputs = rewrite.ports(&real.inputs)?;
    rewrite.graph.outputs = rewrite.ports(&real.outputs)?;
    let input_limits = rewrite.input_limits();
    let Rewrite { graph, sources, rounded_layers, .. } = rewrite;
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
struct Tensor {
    node: NodeId,
    quantization: Quantization,
    equalization: Option<EqualizationId>,
    bounds: Interval,
}

/// What an expression's result is to be.
#[derive(Clone, Copy)]
struct Form {
    goal: Goal,
    equalization: Option<EqualizationId>,
}

impl From<Goal> for Form {
    fn from(goal: Goal) -> Self {
        Self { goal, equalization: None }
    }
}

/// Its side tables go by the real graph's nodes.
struct Rewrite<'a> {
    real: &'a Graph,
    terms: Terms<'a>,
    goals: Vec<Option<Goal>>,
    /// These take the place of the goals, which stay for readers that need one scale.
    equalized: Vec<Option<Form>>,
    equalizations: IndexVec<EqualizationId, Equalization>,
    carriers: FxHashMap<NodeId, Tensor>,
    weight_uses: FxHashMap<*const u8, usize>,
    is_bounded: Vec<bool>,
    /// A node's own integer form, and then any in other quantizations.
    forms: Vec<Vec<Tensor>>,
    graph: Graph,
    sources: Vec<NodeId>,
    rounded_layers: Vec<String>,
    names: FxHashSet<String>,
}

type Rewritten<T = Tensor> = Result<T, Refusal>;

impl Rewrite<'_> {
    /// Gives nothing for a node that is built along with its reader.
    fn node(&mut self, id: NodeId) -> Rewritten<Option<Tensor>> {
        let real = self.real;
        let tensor = match &real[id].op {
            Op::Constant(_) => return Ok(None),
            Op::Input if let Some(own) = self.carried_input(id)? => own,
            Op::Input => {
                let quantization = self.chosen(id).ok_or(Refusal::NoRange(id))?;
                self.add(id, None, Op::Input, quantization, &[])
            }
            Op::ReduceChannels(ChannelReduction::Mean) if self.is_mixed() => self.mean(id)?,
            Op::Linear(_) | Op::ReduceChannels(ChannelReduction::Mean) => {
                if real.consumers(id).iter().any(|&reader| self.fused_layer(reader) == Some(id)) {
                    return Ok(None);
                }
                self.rounded(id, Source::Layer(id), self.form(id))?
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

    /// A state's output is made in the form of its input, unless the model gives it another.
    fn tie_state(&mut self) {
        for ports in self.terms.state.iter().filter_map(|pair| self.real.state_ports(pair)) {
            let form = self.chosen(ports.input.node);
            let output = ports.output.node;
            if form.is_some() && scales::stated(self.real, output).is_none() {
                self.goals[output.index()] = form.map(Goal::Given);
                self.equalized[output.index()] = self.equalized[ports.input.node.index()];
            }
        }
    }

    /// The integers that a port carries.
    fn at_port(&mut self, port: &Port) -> Rewritten {
        let mut pairs = self.terms.state.iter().filter(|pair| pair.output == port.view.name);
        if let Some(ports) = pairs.find_map(|pair| self.real.state_ports(pair)) {
            let input = self.own(ports.input.node)?;
            let entry = self.carriers.get(&ports.input.node).map(|own| own.quantization);
            if let Some(entry) = entry.filter(|_| input.equalization.is_none()) {
                return self.loaded(port.node, entry);
            }
            // On the input's own grid, the state loses nothing on its way out and in again.
            let held = self.converted_to(port.node, input.quantization, input.equalization)?;
            let Some(entry) = entry else { return Ok(held) };
            return self.rounded(port.node, Source::Tensor(held), Goal::Given(entry).into());
        }
        if let Some(&carrier) = self.carriers.get(&port.node) {
            return Ok(carrier);
        }
        let own = self.own(port.node)?;
        match self.equalization(own) {
            Some(equalization) => self.converted(port.node, equalization.at_port(own.quantization)),
            None => Ok(own),
        }
    }

    fn is_mixed(&self) -> bool {
        self.terms.precision == Precision::Mixed
    }

    fn goal(&self, id: NodeId) -> Goal {
        self.goals[id.index()].unwrap_or(Goal::Wide { reach: None })
    }

    fn form(&self, id: NodeId) -> Form {
        self.equalized[id.index()].unwrap_or(self.goal(id).into())
    }

    fn chosen(&self, id: NodeId) -> Option<Quantization> {
        let is_blank = self.goals[id.index()] == Some(Goal::Wide { reach: None });
        self.goal(id).quantization().or(is_blank.then(|| Quantization::symmetric(1.0, INNER_BITS)))
    }

    /// Without calibration, only a bound keeps a value from being lost beside its worst case.
    fn require_range(&self, id: NodeId) -> Rewritten<()> {
        let is_known = self.goals[id.index()].is_some() || self.is_bounded[id.index()];
        is_known.then_some(()).ok_or(Refusal::NoRange(id))
    }

    /// The values that a real node's integer form can stand for.
    fn range(&self, id: NodeId) -> Rewritten<[f64; 2]> {
        if let Op::Constant(values) = &self.real[id].op {
            let range = values.iter().fold([0.0, 0.0], |[min, max], v| [v.min(min), v.max(max)]);
            let is_finite = values.iter().all(|value| value.is_finite());
            return is_finite.then_some(range).ok_or(Refusal::NotFinite(id));
        }
        let Tensor { quantization, bounds, .. } = self.forms[id.index()][0];
        Ok([bounds.min, bounds.max].map(|end| quantization.dequantize(end as i32).into()))
    }

    /// A real node in one scale for all channels.
    fn tensor(&mut self, id: NodeId) -> Rewritten {
        match self.own_equalized(id) {
            Some(own) => self.levelled(id, own),
            None => self.own(id),
        }
    }

    /// A real node's own integer form.
    fn own(&mut self, id: NodeId) -> Rewritten {
        match self.real[id].op {
            Op::Constant(_) => {
                self.converted(id, Quantization::covering(self.range(id)?, INNER_BITS))
            }
            _ => Ok(self.forms[id.index()][0]),
        }
    }

    fn converted(&mut self, id: NodeId, quantization: Quantization) -> Rewritten {
        self.converted_to(id, quantization, None)
    }

    fn converted_to(
        &mut self,
        id: NodeId,
        quantization: Quantization,
        equalization: Option<EqualizationId>,
    ) -> Rewritten {
        let forms = &self.forms[id.index()];
        let is_wanted =
            |form: &&Tensor| form.quantization == quantization && form.equalization == equalization;
        if let Some(tensor) = forms.iter().find(is_wanted) {
            return Ok(*tensor);
        }
        let tensor = if let Op::Constant(values) = &self.real[id].op {
            let integers = values.iter().map(|&value| quantization.quantize(value as f32));
            let op = Op::Constant(integers.clone().map(f64::from).collect());
            let bounds = Interval::hull(integers.map(|integer| Interval::point(integer.into())));
            let tensor = self.add(id, Some("rounded"), op, quantization, &[]);
            self.bounded(tensor, bounds)
        } else {
            let form = Form { goal: Goal::Given(quantization), equalization };
            self.rounded(id, Source::Tensor(forms[0]), form)?
        };
        self.forms[id.index()].push(tensor);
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
    ) -> Tensor {
        let real = &self.real[source];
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
        Tensor { node: self.graph.add(node, operands), quantization, equalization: None, bounds }
    }

    /// Bytes are taken to fill their width.
    fn bounded(&self, tensor: Tensor, bounds: Interval) -> Tensor {
        if self.is_mixed() { Tensor { bounds, ..tensor } } else { tensor }
    }

    /// Records which of the model's tensors an integer node holds. A view has only one scale.
    fn label(&mut self, id: NodeId, tensor: Tensor) {
        if let Some(view) = self.real[id].value.as_ref().filter(|_| tensor.equalization.is_none()) {
            self.graph[tensor.node].value = Some(tensor.view(view));
        }
    }

    fn ports(&mut self, ports: &[Port]) -> Rewritten<Vec<Port>> {
        let port = |port: &Port| {
            let tensor = self.at_port(port)?;
            Ok(Port { node: tensor.node, view: tensor.view(&port.view) })
        };
        ports.iter().map(port).collect()
    }
}

impl Tensor {
    /// As the operand at `place` of an expression whose result has this shape.
    fn operand(self, place: usize, result: Shape) -> Integer {
        let bounds = vec![self.bounds; result.c];
        Integer { operand: Operand::Input(place), bits: self.quantization.bits, bounds }
    }

    /// Its integers less the zero point.
    fn centred_bounds(self) -> Interval {
        self.bounds.plus(Interval::point((-self.quantization.zero_point).into()))
    }

    fn view(self, real: &View) -> View {
        View { quantization: Some(self.quantization), ..real.clone() }
    }
}
