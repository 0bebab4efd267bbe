//! The text form of the IR.

use super::{Axis, Expr, Graph, Op, Operand, Port, StepOp, Window};
use std::fmt;

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.inputs.iter().try_for_each(|port| writeln!(f, "input {port}"))?;
        for id in self.order() {
            let node = &self[id];
            let operands: Vec<_> = self.operands(id).iter().map(ToString::to_string).collect();
            write!(f, "{id}: {}", node.shape)?;
            if let super::Element::Int(bits) = node.element {
                write!(f, " i{bits}")?;
            }
            write!(f, " = {}({})", node.op.name(), operands.join(", "))?;
            details(&node.op, f)?;
            writeln!(f, "  ; {}", node.name)?;
            if let Op::Map(expr) = &node.op {
                write!(f, "{expr}")?;
            }
        }
        self.outputs.iter().try_for_each(|port| writeln!(f, "output {port}"))
    }
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Op::Input => "input",
            Op::Constant(_) => "constant",
            Op::Linear(_) => "linear",
            Op::Pool(..) => "pool",
            Op::ReduceChannels(_) => "reduce",
            Op::Map(_) => "map",
            Op::Concat(_) => "concat",
            Op::Gather(_) => "gather",
            Op::Product => "product",
        }
    }
}

fn details(op: &Op, f: &mut fmt::Formatter) -> fmt::Result {
    match op {
        Op::Linear(linear) => {
            write!(f, " {}", linear.window)?;
            if linear.groups > 1 {
                write!(f, " groups {}", linear.groups)?;
            }
            let marks = [
                (linear.weights.input_order.is_some(), " reordered"),
                (linear.weights.scale.is_some(), " scaled"),
                (linear.bias.is_some(), " bias"),
            ];
            marks.iter().filter(|(on, _)| *on).try_for_each(|(_, mark)| f.write_str(mark))
        }
        Op::Pool(kind, window) => write!(f, " {} {window}", lowercase(kind)),
        Op::ReduceChannels(kind) => write!(f, " {}", lowercase(kind)),
        Op::Concat(ranges) => write!(f, " {ranges:?}"),
        Op::Gather(rule) => write!(f, " {rule}"),
        Op::Input | Op::Constant(_) | Op::Map(_) | Op::Product => Ok(()),
    }
}

fn lowercase(value: &impl fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let view = &self.view;
        write!(f, "{:?} = {} as {:?} by {:?}", view.name, self.node, view.shape, view.strides)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let y = self.y;
        let x = self.x;
        let point = Axis::POINT;
        write!(f, "{}x{}", y.taps, x.taps)?;
        let fields = [
            ("stride", y.stride, x.stride, point.stride),
            ("dilation", y.dilation, x.dilation, point.dilation),
            ("pad", y.pad, x.pad, point.pad),
        ];
        let mut unusual = fields.iter().filter(|(_, y, x, usual)| y != usual || x != usual);
        unusual.try_for_each(|(name, y, x, _)| write!(f, " {name} {y}x{x}"))
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (place, step) in self.steps.iter().enumerate() {
            match step.op {
                StepOp::AtMost(bound) => write!(f, "    s{place} = at_most {}, {bound}", step.left),
                StepOp::AtLeast(bound) => {
                    write!(f, "    s{place} = at_least {}, {bound}", step.left)
                }
                op => write!(f, "    s{place} = {} {}", lowercase(&op), step.left),
            }?;
            if let Some(right) = &step.right {
                write!(f, ", {right}")?;
            }
            if let Some(range) = step.requires {
                write!(f, "  ; {} needs {:e} to {:e}", range.recipe, range.min, range.max)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Operand::Input(place) => write!(f, "in{place}"),
            Operand::Step(place) => write!(f, "s{place}"),
            Operand::Scalar(value) => write!(f, "{:?}", *value as f32),
            Operand::Channel(values) => write!(f, "[{} channels]", values.len()),
        }
    }
}
