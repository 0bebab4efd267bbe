//! Small graphs for unit tests. Each tensor has one position.

use super::{
    Code, Element, Evaluator, Graph, Linear, Node, NodeId, Op, Operand, Port, Shape, View,
    WeightFormat, Weights, Window,
};
use pimc_base::tensor::Array;

impl Graph {
    pub fn test_input(&mut self, channels: usize) -> NodeId {
        let node = self.test_node(Op::Input, channels, &[]);
        self.inputs.push(self.test_port(node));
        node
    }

    pub fn test_output(&mut self, node: NodeId) {
        self.outputs.push(self.test_port(node));
    }

    /// `rows` has the weights of each output channel.
    pub fn test_layer<const N: usize>(&mut self, input: NodeId, rows: &[[f32; N]]) -> NodeId {
        let weights = Weights {
            bytes: rows.iter().flatten().flat_map(|weight| weight.to_le_bytes()).collect(),
            format: WeightFormat::F32,
            strides: [N, 1, 0, 0],
            input_order: None,
            scale: None,
        };
        let layer = Linear { window: Window::POINT, groups: 1, weights, bias: None, padding: 0 };
        self.test_node(Op::Linear(layer), rows.len(), &[input])
    }

    pub fn test_map<const N: usize>(
        &mut self,
        operands: [NodeId; N],
        write: impl FnOnce(&mut Code, [Operand; N]) -> Operand,
    ) -> NodeId {
        let mut code = Code::default();
        let result = write(&mut code, std::array::from_fn(Operand::Input));
        let (expr, used) = code.finish(&result);
        let used = Vec::from_iter(used.into_iter().map(|place| operands[place]));
        self.test_node(Op::Map(expr), self[operands[0]].shape.c, &used)
    }

    /// The real values of the only output, given those of the only input.
    pub fn test_run(&self, input: &[f32]) -> Vec<f32> {
        let array = Array::floats(vec![input.len()], input.into());
        let inputs = [(self.inputs[0].view.name.clone(), array)].into();
        let values = Evaluator::new(self).run(&inputs).unwrap();
        self.output_arrays(&values)[&self.outputs[0].view.name].to_f32().to_vec()
    }

    fn test_node(&mut self, op: Op, c: usize, operands: &[NodeId]) -> NodeId {
        let name = format!("{}{}", op.name(), self.id_bound());
        let shape = Shape { n: 1, h: 1, w: 1, c };
        let node = Node { name, origins: vec![], op, shape, element: Element::Real, value: None };
        self.add(node, operands)
    }

    fn test_port(&self, node: NodeId) -> Port {
        let name = self[node].name.clone();
        let shape = vec![self[node].shape.c];
        Port { node, view: View { name, shape, strides: vec![1], quantization: None } }
    }
}
