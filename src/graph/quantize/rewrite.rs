//! Walks the real graph and builds the integer one.

use super::accumulator::Accumulator;
use super::affine::Affine;
use super::fixed_point::{INNER_BITS, fixed_point, within_reason};
use super::interval::Interval;
use super::steps::{Integer, Steps};
use super::{Quantized, Ranges, Refusal, scales};
use crate::graph::{
    ChannelReduction, Element, Expr, Graph, IndexRule, Node, NodeId, Op, Operand, PoolKind, Port,
    Quantization, Shape, View, Window,
};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// The integer graph, and for each of its nodes the real node that it comes from.
pub fn rewrite(real: &Graph, ranges: &Ranges) -> Rewritten<(Quantized, Vec<NodeId>)> {
    let order = real.order();
    let mut rewrite = Rewrite {
        real,
        ranges,
        scales: scales::choose(real, ranges),
        forms: vec![Vec::new(); real.id_bound()],
        graph: Graph::default(),
        sources: Vec::new(),
        rounded_layers: Vec::new(),
        names: order.iter().map(|&id| real[id].name.clone()).collect(),
    };
    for id in order {
        if let Some(tensor) = rewrite.node(id)? {
            rewrite.label(id, tensor);
            rewrite.forms[id.index()].push(tensor);
        }
    }
    rewrite.graph.inputs = rewrite.ports(&real.inputs)?;
    rewrite.graph.outputs = rewrite.ports(&real.outputs)?;
    let Rewrite { graph, sources, rounded_layers, .. } = rewrite;
    Ok((Quantized { graph, rounded_layers }, sources))
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Format {
    quantization: Quantization,
    bits: u8,
}

/// A node of the integer graph, and what its integers stand for.
#[derive(Debug, Clone, Copy)]
struct Tensor {
    node: NodeId,
    format: Format,
    bounds: Interval,
}

/// What an integer expression reads.
enum Source {
    Tensor(Tensor),
    /// This real layer, which is built once the expression has tuned it.
    Layer(NodeId),
}

struct Rewrite<'a> {
    real: &'a Graph,
    ranges: &'a Ranges,
    scales: Vec<Option<Quantization>>,
    /// For each real node: its own integer form, and then any in other formats.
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
            Op::Product => return Err(Refusal::NotInteger(id)),
            Op::Input => {
                let format = self.byte_format(id).ok_or(Refusal::NoRange(id))?;
                self.add(id, None, Op::Input, format, &[])
            }
            Op::Linear(_) | Op::ReduceChannels(ChannelReduction::Mean) => {
                if real.consumers(id).iter().any(|&reader| self.fused_layer(reader) == Some(id)) {
                    return Ok(None);
                }
                self.rounded(id, Source::Layer(id), self.byte_format(id))?
            }
            Op::Map(expr) => self.map(id, expr)?,
            Op::Pool(PoolKind::Sum, window) => self.sum_pool(id, *window)?,
            Op::Pool(..) | Op::ReduceChannels(_) | Op::Concat(_) | Op::Gather(_) => {
                self.selection(id)?
            }
        };
        Ok(Some(tensor))
    }

    /// The layer whose accumulator a map reads directly. Of several it takes the widest window.
    fn fused_layer(&self, map: NodeId) -> Option<NodeId> {
        let real = self.real;
        let operands = if matches!(real[map].op, Op::Map(_)) { real.operands(map) } else { vec![] };
        let layers = operands.iter().filter_map(|&id| {
            let taps = match &real[id].op {
                Op::Linear(layer) => layer.window.taps(),
                Op::ReduceChannels(ChannelReduction::Mean) => 0,
                _ => return None,
            };
            let is_private = real.consumers(id) == [map]
                && operands.iter().filter(|&&operand| operand == id).count() == 1
                && !real.is_output(id)
                && scales::stated(real, id).is_none();
            (is_private && real[id].shape == real[map].shape).then_some((taps, id))
        });
        layers.max().map(|(_, id)| id)
    }

    fn map(&mut self, id: NodeId, expr: &Expr) -> Rewritten {
        let constants =
            expr.steps.iter().flat_map(|step| step.operands()).flat_map(|operand| match operand {
                Operand::Scalar(value) => std::slice::from_ref(value),
                Operand::Channel(values) => values,
                Operand::Input(_) | Operand::Step(_) => &[],
            });
        if !constants.copied().all(f64::is_finite) {
            return Err(Refusal::NotFinite(id));
        }
        let fused = self.fused_layer(id);
        let mut sources = Vec::new();
        for operand in self.real.operands(id) {
            let is_fused = fused == Some(operand);
            sources.push(if is_fused {
                Source::Layer(operand)
            } else {
                Source::Tensor(self.tensor(operand)?)
            });
        }
        let format = self.byte_format(id).or(match sources[..] {
            [Source::Tensor(Tensor { format, .. })] if format.bits == 8 => {
                scales::only_selects(self.real, id, format.quantization).then_some(format)
            }
            _ => None,
        });
        self.expression(id, None, expr, &sources, format)
    }

    /// `source`, which holds the value of `id`, in another format.
    fn rounded(&mut self, id: NodeId, source: Source, format: Option<Format>) -> Rewritten {
        self.expression(id, Some("requantize"), &Expr::default(), &[source], format)
    }

    /// Without a format, the result gets 16 bits and a scale that holds it for any input.
    fn expression(
        &mut self,
        id: NodeId,
        suffix: Option<&str>,
        expr: &Expr,
        sources: &[Source],
        format: Option<Format>,
    ) -> Rewritten {
        let mut layer = None;
        let mut values = Vec::new();
        for (place, source) in sources.iter().enumerate() {
            values.push(match *source {
                Source::Tensor(tensor) => {
                    let Quantization { scale, zero_point } = tensor.format.quantization;
                    Affine::of_integer(
                        tensor.operand(place, self.real[id].shape),
                        scale.into(),
                        zero_point,
                    )
                }
                Source::Layer(id) => {
                    let value = layer.insert(self.accumulator(id)?).0.value(Operand::Input(place));
                    within_reason(value, expr, self.ranges.get(&self.real[id].name))
                }
            });
        }
        let bits = format.map_or(INNER_BITS, |format| format.bits);
        let quantization = format.map(|format| format.quantization);
        let fixed = fixed_point(expr, values, quantization, bits).ok_or(Refusal::Overflow(id))?;
        let format = Format { quantization: fixed.quantization, bits };
        if let (Operand::Input(place), true) = (&fixed.result, fixed.expr.steps.is_empty())
            && let Source::Tensor(tensor) = sources[*place]
        {
            return Ok(self.broadcast(id, suffix, Tensor { format, ..tensor }));
        }

        let mut operands = Vec::new();
        for source in sources {
            operands.push(match (source, &layer, &fixed.tuning) {
                (Source::Tensor(tensor), ..) => tensor.node,
                (Source::Layer(id), Some((accumulator, input)), Some(tuning)) => {
                    let op = Op::Linear(accumulator.integer_layer(tuning));
                    self.add(*id, None, op, Format { bits: 32, ..format }, &[*input]).node
                }
                _ => return Err(Refusal::Overflow(id)),
            });
        }
        Ok(self.add(id, suffix, Op::Map(fixed.expr), format, &operands))
    }

    /// `tensor`, repeated to the shape of `id` if it is smaller.
    fn broadcast(&mut self, id: NodeId, suffix: Option<&str>, tensor: Tensor) -> Tensor {
        let shape = self.real[id].shape;
        if self.graph[tensor.node].shape == shape {
            return tensor;
        }
        let mut steps = Steps::default();
        steps.copy(&tensor.operand(0, shape), tensor.format.bits);
        self.add(id, suffix, Op::Map(steps.expr), tensor.format, &[tensor.node])
    }

    /// A layer's measured weights, and its 8-bit input.
    fn accumulator(&mut self, id: NodeId) -> Rewritten<(Accumulator, NodeId)> {
        let operand = self.real.operands(id)[0];
        let own = self.forms[operand.index()].first().map(|tensor| tensor.format);
        let format = own.filter(|format| format.bits == 8).or(self.byte_format(operand));
        let input = self.converted(operand, format.ok_or(Refusal::NoRange(operand))?)?;
        let (inputs, outputs) = (self.real[operand].shape.c, self.real[id].shape.c);
        let layer = match &self.real[id].op {
            Op::Linear(layer) => layer,
            _ => &Accumulator::mean(inputs),
        };
        let accumulator = Accumulator::new(layer, inputs, outputs, input.format.quantization);
        let accumulator = accumulator.ok_or(Refusal::NotFinite(id))?;
        if !accumulator.is_exact {
            self.rounded_layers.push(self.real[id].name.clone());
        }
        Ok((accumulator, input.node))
    }

    /// Widens the operand first. Windows at an edge have fewer taps, so the zero point goes too.
    fn sum_pool(&mut self, id: NodeId, window: Window) -> Rewritten {
        let operand = self.real.operands(id)[0];
        let (input, shape) = (self.tensor(operand)?, self.real[operand].shape);
        let Quantization { scale, zero_point } = input.format.quantization;
        let centre = -i64::from(zero_point);
        let taps = Interval { min: 1, max: window.taps() as i64 };
        let bounds = input.bounds.plus(Interval::point(centre)).times(taps);
        let bits = bounds.width().max(input.format.bits);
        let format = Format { quantization: Quantization { scale, zero_point: 0 }, bits };

        let mut steps = Steps::default();
        let wide = steps.resize(input.operand(0, shape), bits);
        steps.add_constant(wide, &vec![centre; shape.c]);
        let mut terms = input.node;
        if !steps.expr.steps.is_empty() {
            terms = self.add(id, Some("widen"), Op::Map(steps.expr), format, &[terms]).node;
            self.graph[terms].shape = shape;
        }
        let sum =
            Tensor { bounds, ..self.add(id, None, self.real[id].op.clone(), format, &[terms]) };
        let is_map = |reader: &NodeId| matches!(self.real[*reader].op, Op::Map(_));
        let is_private = !self.real.is_output(id) && scales::stated(self.real, id).is_none();
        if is_private && self.real.consumers(id).iter().all(is_map) {
            return Ok(sum);
        }
        self.rounded(id, Source::Tensor(sum), self.byte_format(id))
    }

    /// A node that picks among its operands' elements, which must therefore share one format.
    fn selection(&mut self, id: NodeId) -> Rewritten {
        let real_operands = self.real.operands(id);
        let format = self.shared_format(id, &real_operands)?;
        let mut operands = Vec::new();
        for &operand in &real_operands {
            operands.push(self.converted(operand, format)?.node);
        }
        let mut op = self.real[id].op.clone();
        let zero_point = format.quantization.zero_point;
        if let Op::Gather(rule) = &mut op
            && zero_point != 0
            && rule.has_holes()
        {
            let end: usize = operands.iter().map(|&node| self.graph[node].shape.elements()).sum();
            *rule = IndexRule::Filled { rule: rule.clone().into(), filler: end };
            let zero = Op::Constant(Arc::new([zero_point.into()]));
            let zero = self.add(id, Some("zero"), zero, format, &[]).node;
            self.graph[zero].shape = Shape { n: 1, h: 1, w: 1, c: 1 };
            operands.push(zero);
        }
        let picked = self.add(id, None, op, format, &operands);
        match scales::stated(self.real, id) {
            Some(_) => self.rounded(id, Source::Tensor(picked), self.byte_format(id)),
            None => Ok(picked),
        }
    }

    /// The operands' own format if they agree, since a second rounding could only lose.
    fn shared_format(&self, id: NodeId, operands: &[NodeId]) -> Rewritten<Format> {
        let own =
            |operand: &NodeId| self.forms[operand.index()].first().map(|tensor| tensor.format);
        let agreed =
            own(&operands[0]).filter(|&first| operands.iter().all(|id| own(id) == Some(first)));
        if let Some(format) = agreed.or(self.byte_format(id)) {
            return Ok(format);
        }
        let mut hull = [0.0, 0.0];
        for &operand in operands {
            let [min, max] = self.range(operand)?;
            hull = [min.min(hull[0]), max.max(hull[1])];
        }
        Ok(Format::covering(hull))
    }

    /// The values that a real node's integer form can stand for.
    fn range(&self, id: NodeId) -> Rewritten<[f64; 2]> {
        if let Op::Constant(values) = &self.real[id].op {
            let range = values.iter().fold([0.0, 0.0], |[min, max], v| [v.min(min), v.max(max)]);
            let is_finite = values.iter().all(|value| value.is_finite());
            return is_finite.then_some(range).ok_or(Refusal::NotFinite(id));
        }
        let Tensor { format, bounds, .. } = self.forms[id.index()][0];
        Ok([bounds.min, bounds.max].map(|end| format.quantization.dequantize(end as i32).into()))
    }

    /// A real node's own integer form.
    fn tensor(&mut self, id: NodeId) -> Rewritten {
        match self.real[id].op {
            Op::Constant(_) => self.converted(id, Format::covering(self.range(id)?)),
            _ => Ok(self.forms[id.index()][0]),
        }
    }

    fn converted(&mut self, id: NodeId, format: Format) -> Rewritten {
        let forms = &self.forms[id.index()];
        if let Some(tensor) = forms.iter().find(|tensor| tensor.format == format) {
            return Ok(*tensor);
        }
        let tensor = if let Op::Constant(values) = &self.real[id].op {
            let round = |&value| format.quantization.quantize(value as f32, format.bits).into();
            let op = Op::Constant(values.iter().map(round).collect());
            self.add(id, Some("rounded"), op, format, &[])
        } else {
            self.rounded(id, Source::Tensor(forms[0]), Some(format))?
        };
        self.forms[id.index()].push(tensor);
        Ok(tensor)
    }

    fn byte_format(&self, id: NodeId) -> Option<Format> {
        self.scales[id.index()].map(|quantization| Format { quantization, bits: 8 })
    }

    /// Adds a node that does the work of the real node `source`, or the `suffix` part of it.
    fn add(
        &mut self,
        source: NodeId,
        suffix: Option<&str>,
        op: Op,
        format: Format,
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
        let (origins, element) = (real.origins.clone(), Element::Int(format.bits));
        let node = Node { name, origins, op, shape: real.shape, element, value: None };
        self.sources.push(source);
        Tensor {
            node: self.graph.add(node, operands),
            format,
            bounds: Interval::of_width(format.bits),
        }
    }

    /// Records which of the model's tensors an integer node holds.
    fn label(&mut self, id: NodeId, tensor: Tensor) {
        if let Some(view) = &self.real[id].value {
            self.graph[tensor.node].value = Some(tensor.view(view));
        }
    }

    fn ports(&mut self, ports: &[Port]) -> Rewritten<Vec<Port>> {
        let port = |port: &Port| {
            let tensor = self.tensor(port.node)?;
            Ok(Port { node: tensor.node, view: tensor.view(&port.view) })
        };
        ports.iter().map(port).collect()
    }
}

impl Format {
    fn covering(range: [f64; 2]) -> Self {
        Self { quantization: Quantization::covering(range, INNER_BITS), bits: INNER_BITS }
    }
}

impl Tensor {
    /// As the operand at `place` of an expression whose result has this shape.
    fn operand(self, place: usize, result: Shape) -> Integer {
        let bounds = vec![self.bounds; result.c];
        Integer { operand: Operand::Input(place), bits: self.format.bits, bounds }
    }

    fn view(self, real: &View) -> View {
        View { quantization: Some(self.format.quantization), ..real.clone() }
    }
}
