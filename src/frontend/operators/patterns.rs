//! Recognises operators that an exporter has spelled out, so that they cost what one node would.
//!
//! There are three: a variance, whose known range shortens the root after it; Gelu; and the guard
//! with which PyTorch zeroes a wholly masked row of a Softmax. Each search starts at the last node
//! of its pattern and walks back through the producers. The nodes before it are lowered as usual,
//! and are left unread.

use super::{Call, Rule, Scope};
use crate::frontend::builder::{Builder, Value};
use crate::graph::{Requirement, recipes};
use pimc_base::Result;
use pimc_base::tensor::DataType;
use pimc_onnx::{NodeExt, NodeProto, Stored};

pub const SOFTMAX_GUARD: Rule = Rule("the form Where(IsNaN(s), 0, s), where s is a Softmax");

/// How many nodes back a pattern may reach.
const DEPTH: usize = 6;

/// What Gelu multiplies its input by: the normal distribution function, or its `tanh` form.
#[derive(Debug, Clone, Copy)]
pub enum Gate {
    Normal,
    Tanh { linear: f64, cubic: f64 },
}

/// `factor * input * gate(input)`.
pub struct Gelu<'a> {
    pub input: &'a Value,
    pub gate: Gate,
    pub factor: f64,
    /// The names of the nodes that it stands for.
    pub nodes: Vec<String>,
}

fn scalar(scope: &dyn Scope, name: &str) -> Option<f64> {
    scope.value(name)?.to_scalar()
}

fn pair(node: &NodeProto) -> Option<[&str; 2]> {
    if let [left, right] = &*node.input { Some([left, right]) } else { None }
}

/// The other input and the constant, if `name` is the sum of a tensor and a scalar.
fn plus_scalar<'a>(scope: &'a dyn Scope, name: &str) -> Option<(&'a str, f64)> {
    let [left, right] = pair(scope.producer(name).filter(|node| node.is("Add"))?)?;
    let with = |tensor, constant| Some((tensor, scalar(scope, constant)?));
    with(left, right).or(with(right, left))
}

/// The range of `name`, if it is a mean of squares plus an epsilon.
pub fn variance_range(scope: &dyn Scope, name: &str) -> Option<Requirement> {
    let (variance, epsilon) = plus_scalar(scope, name)?;
    let mean = scope.producer(variance).filter(|node| node.is("ReduceMean"))?;
    let square = scope.producer(mean.input.first()?)?;
    let [base, other] = pair(square)?;
    let is_square =
        (square.is("Mul") && base == other) || (square.is("Pow") && scalar(scope, other)? == 2.0);
    (is_square && epsilon > 0.0 && epsilon < 1e12).then(|| recipes::variance_range(epsilon))
}

/// A product of scalars, of `x`, and of `1 + erf(x/√2)` or `1 + tanh(a·x + b·x³)`, in any order.
pub fn gelu<'a>(call: &Call<'a>) -> Option<Gelu<'a>> {
    let mut search = GeluSearch { scope: call.scope, nodes: Vec::new() };
    let mut tensors = Vec::new();
    let mut factor = 2.0;
    for name in pair(call.node)? {
        factor *= search.factors(name, 1, &mut tensors);
    }
    let [first, second] = tensors[..] else { return None };
    let (input, gate) = search.gate(first, second).or_else(|| search.gate(second, first))?;
    // A scalar with more axes than the input would have changed the shape.
    let same_rank = call.inputs.iter().flatten().all(|value| value.rank() <= input.rank());
    same_rank.then_some(Gelu { input, gate, factor, nodes: search.nodes })
}

struct GeluSearch<'a> {
    scope: &'a dyn Scope,
    nodes: Vec<String>,
}

/// Coefficients, lowest power first.
type Cubic = [f64; 4];

impl<'a> GeluSearch<'a> {
    /// The scalar part of a product, whose other factors go into `tensors`.
    fn factors(&mut self, name: &'a str, depth: usize, tensors: &mut Vec<&'a str>) -> f64 {
        if let Some(value) = scalar(self.scope, name) {
            return value;
        }
        let product = self.scope.producer(name).filter(|node| node.is("Mul") && depth > 0);
        let Some((node, names)) = product.and_then(|node| Some((node, pair(node)?))) else {
            tensors.push(name);
            return 1.0;
        };
        self.nodes.push(node.name.clone());
        names.into_iter().map(|name| self.factors(name, depth - 1, tensors)).product()
    }

    /// `x`'s value and its gate, if `sum` is 1 plus the Erf or the Tanh of a polynomial in `x`.
    fn gate(&mut self, x: &str, sum: &str) -> Option<(&'a Value, Gate)> {
        let (squashed, _) = plus_scalar(self.scope, sum).filter(|&(_, one)| one == 1.0)?;
        let node =
            self.scope.producer(squashed).filter(|node| node.is("Erf") || node.is("Tanh"))?;
        let [0.0, linear, 0.0, cubic] = self.polynomial(node.input.first()?, x, DEPTH)? else {
            return None;
        };
        let gate = if node.is("Tanh") {
            Gate::Tanh { linear, cubic }
        } else if cubic == 0.0 && (linear * 2f64.sqrt() - 1.0).abs() < 1e-6 {
            Gate::Normal
        } else {
            return None;
        };
        self.nodes.extend([node.name.clone(), self.scope.producer(sum)?.name.clone()]);
        Some((self.scope.value(x)?, gate))
    }

    /// `name` as a polynomial in `x`, if it is one of at most the third degree.
    fn polynomial(&mut self, name: &str, x: &str, depth: usize) -> Option<Cubic> {
        if name == x {
            return Some([0.0, 1.0, 0.0, 0.0]);
        }
        if let Some(value) = scalar(self.scope, name) {
            return Some([value, 0.0, 0.0, 0.0]);
        }
        let node = self.scope.producer(name).filter(|node| node.is_standard())?;
        let [left, right] = pair(node)?;
        let depth = depth.checked_sub(1)?;
        let left = self.polynomial(left, x, depth)?;
        let right = self.polynomial(right, x, depth)?;
        self.nodes.push(node.name.clone());
        match (&*node.op_type, right) {
            ("Add", _) => Some(std::array::from_fn(|power| left[power] + right[power])),
            ("Mul", _) => times(left, right),
            ("Div", [divisor, 0.0, 0.0, 0.0]) => Some(left.map(|c| c / divisor)),
            ("Pow", [2.0, 0.0, 0.0, 0.0]) => times(left, left),
            ("Pow", [3.0, 0.0, 0.0, 0.0]) => times(times(left, left)?, left),
            _ => None,
        }
    }
}

fn times(left: Cubic, right: Cubic) -> Option<Cubic> {
    let mut product = [0.0; 4];
    for (i, a) in left.iter().enumerate().filter(|(_, a)| **a != 0.0) {
        for (j, b) in right.iter().enumerate().filter(|(_, b)| **b != 0.0) {
            *product.get_mut(i + j)? += a * b;
        }
    }
    Some(product)
}

/// Whether the model replaces the NaN of a wholly masked row of this Softmax result with zero,
/// as PyTorch's export of attention does.
pub fn is_guarded(scope: &dyn Scope, softmax: &str) -> bool {
    let replaces = |node: &&NodeProto| {
        let zeroes = |zero| scalar(scope, zero) == Some(0.0);
        node.is("Where")
            && matches!(&*node.input, [_, zero, kept] if zeroes(zero) && kept == softmax)
    };
    let guards = |test: &&NodeProto| {
        test.is("IsNaN")
            && test.writes().all(|flags| {
                !scope.readers(flags).is_empty() && scope.readers(flags).iter().all(replaces)
            })
    };
    let readers = scope.readers(softmax);
    readers.iter().any(guards) && readers.iter().filter(|node| node.is("IsNaN")).all(guards)
}

/// A guarded Softmax already gives zero in place of NaN.
pub fn is_nan(builder: &mut Builder, call: &Call) -> Result<Value> {
    let shape = call.input(0)?.shape();
    let name = &call.input[0];
    let is_softmax = call.scope.producer(name).is_some_and(|node| node.is("Softmax"));
    call.require(is_softmax && is_guarded(call.scope, name), SOFTMAX_GUARD)?;
    builder.broadcast(&Stored::from_ints(DataType::Bool, vec![], [0]).into(), shape)
}
