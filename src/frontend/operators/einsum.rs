//! Einsum, as diagonals, sums and matrix products.
//!
//! A label that an input has twice takes that input's diagonal. The inputs are then multiplied from
//! left to right. Before each product, the labels that nothing later needs are summed out, and the
//! rest are sorted into the batch, rows, inner axis and columns of a MatMul.

use super::Call;
use super::row::*;
use crate::frontend::builder::{Builder, Reduction, Value};
use pimc_base::Result;
use pimc_onnx::NodeExt;
use pimc_onnx::equation::{Equation, Label};

pub const OPERATORS: &[Operator] = &[row("Einsum", Layer, &[Text("equation")]).lowers(einsum)];

/// A tensor with a label for each axis. No axis has size 1.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

fn einsum(builder: &mut Builder, call: &Call) -> Result<Value> {
    let inputs = call.all_inputs()?;
    let shapes: Vec<_> = inputs.iter().map(Value::shape).collect();
    let equation = Equation::parse(call.text("equation").unwrap_or_default(), &shapes)?;
    let mut terms = Vec::new();
    for (value, labels) in inputs.iter().zip(&equation.inputs).rev() {
        terms.push(Term::new(value, labels)?.diagonal(builder)?);
    }
    let mut all = Term { value: Value::scalar(1.0), labels: Vec::new() };
    while let Some(next) = terms.pop() {
        let later = terms.iter().flat_map(|term| &term.labels);
        let wanted = Vec::from_iter(later.chain(&equation.output).copied());
        let next = next.summed(builder, &[&*wanted, &all.labels].concat())?;
        all = all.times(builder, next, &wanted)?;
    }
    let order = Vec::from_iter(equation.output.iter().copied().filter(|l| all.labels.contains(l)));
    let shape = equation.output.iter().map(|label| equation.sizes[label]).collect();
    all.arranged(builder, &order)?.reshape(shape)
}

impl Term {
    fn new(value: &Value, labels: &[Label]) -> Result<Self> {
        let axes = labels.iter().copied().zip(value.shape().iter().copied());
        let (labels, shape) = axes.filter(|&(_, size)| size != 1).unzip();
        Ok(Self { value: value.reshape(shape)?, labels })
    }

    fn axis(&self, label: &Label) -> usize {
        self.labels.iter().position(|own| own == label).expect("the term has the label")
    }

    fn sizes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().map(|label| self.value.shape()[self.axis(label)]).collect()
    }

    fn arranged(&self, builder: &mut Builder, labels: &[Label]) -> Result<Value> {
        builder.transpose(&self.value, &Vec::from_iter(labels.iter().map(|label| self.axis(label))))
    }

    /// With one axis for each label.
    fn diagonal(self, builder: &mut Builder) -> Result<Self> {
        let rank = self.labels.len();
        let Some(second) = (0..rank).find(|&axis| self.axis(&self.labels[axis]) != axis) else {
            return Ok(self);
        };
        let first = self.axis(&self.labels[second]);
        let size = self.value.shape()[second];
        let mut order = Vec::from_iter((0..rank).filter(|&axis| axis != first && axis != second));
        let shape =
            order.iter().map(|&axis| self.value.shape()[axis]).chain([size * size]).collect();
        let labels = order.iter().chain([&first]).map(|&axis| self.labels[axis]).collect();
        order.extend([first, second]);
        let squares = builder.transpose(&self.value, &order)?.reshape(shape)?;
        let value = builder.take(&squares, rank - 2, size, |index| Some(index * (size + 1)))?;
        Self { value, labels }.diagonal(builder)
    }

    /// Summed over the labels that are not `wanted`.
    fn summed(self, builder: &mut Builder, wanted: &[Label]) -> Result<Self> {
        let axes =
            Vec::from_iter((0..self.labels.len()).filter(|&a| !wanted.contains(&self.labels[a])));
        if axes.is_empty() {
            return Ok(self);
        }
        Self::new(&builder.reduce(&self.value, &axes, Reduction::Sum)?, &self.labels)
    }

    fn times(self, builder: &mut Builder, other: Self, wanted: &[Label]) -> Result<Self> {
        if self.labels.is_empty() {
            let value = match self.value.to_scalar() {
                Some(1.0) => other.value,
                _ => builder.product(&self.value, &other.value)?,
            };
            return Ok(Self { value, labels: other.labels });
        }
        let (shared, rows): (Vec<_>, Vec<_>) =
            self.labels.iter().partition(|l| other.labels.contains(l));
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|l| wanted.contains(l));
        let columns = Vec::from_iter(other.labels.iter().copied().filter(|l| !shared.contains(l)));
        let mut matrices = |term: &Self, first: &[Label], second: &[Label]| {
            let sides = [first, second].map(|labels| term.sizes(labels).iter().product());
            let arranged = term.arranged(builder, &[&batch, first, second].concat())?;
            arranged.reshape([&*term.sizes(&batch), &sides].concat())
        };
        let left = matrices(&self, &rows, &inner)?;
        let right = matrices(&other, &inner, &columns)?;
        let product = if inner.is_empty() {
            builder.product(&left, &right)?
        } else {
            builder.matmul(&left, &right)?
        };
        let shape = [self.sizes(&batch), self.sizes(&rows), other.sizes(&columns)].concat();
        Ok(Self { value: product.reshape(shape)?, labels: [batch, rows, columns].concat() })
    }
}
