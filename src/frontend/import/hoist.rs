//! Joins the products that an unrolled loop takes of each row of one tensor, as Keras writes the
//! input side of a GRU, into one product of the whole tensor.

use super::tensors::Tensors;
use pimc_onnx::{NodeExt, NodeProto};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A tensor, and the weights that multiply its rows.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Factors<'a> {
    table: &'a str,
    weights: &'a str,
}

/// A MatMul, by its place among the nodes, and the Gather that gives it its row.
struct RowProduct<'a> {
    place: usize,
    gather: &'a NodeProto,
}

struct RowProductFinder<'a> {
    producers: FxHashMap<&'a str, &'a NodeProto>,
    tensors: &'a Tensors<'a>,
}

/// The result is not sorted, and has dead nodes.
pub fn join_row_products(nodes: &[NodeProto], tensors: &Tensors) -> Vec<NodeProto> {
    let producers = nodes.iter().flat_map(|node| node.writes().map(move |name| (name, node)));
    let finder = RowProductFinder { producers: producers.collect(), tensors };
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (place, node) in nodes.iter().enumerate() {
        if let Some((factors, gather)) = finder.row_product(node) {
            groups.entry(factors).or_default().push(RowProduct { place, gather });
        }
    }
    let mut joined = nodes.to_vec();
    for (Factors { table, weights }, products) in groups {
        if tensors.shape(table).is_none_or(|shape| products.len() < shape[0].max(2)) {
            continue;
        }
        let first = &nodes[products[0].place];
        let whole = tensors.fresh_name(&first.output[0], "rows");
        let product = NodeProto::new("MatMul", &[table, weights], &whole);
        joined.push(NodeProto { name: first.name.clone(), ..product });
        for RowProduct { place, gather } in products {
            let row =
                NodeProto::new("Gather", &[&whole, &gather.input[1]], &nodes[place].output[0]);
            joined[place] = NodeProto { name: gather.name.clone(), ..row };
        }
    }
    joined
}

impl<'a> RowProductFinder<'a> {
    fn row_product(&self, node: &'a NodeProto) -> Option<(Factors<'a>, &'a NodeProto)> {
        let ([row, weights], [_]) = (&*node.input, &*node.output) else { return None };
        let gather = *self.producers.get(self.source(row))?;
        let [table, index] = &*gather.input else { return None };
        let is_row_product = node.is("MatMul")
            && gather.is("Gather")
            && !gather.flag("axis")
            && self.tensors.constant(index)?.rank() == 0
            && self.tensors.constant(weights)?.rank() == 2
            && self.tensors.shape(table)?.len() > 1;
        let factors = Factors { table: self.source(table), weights: self.source(weights) };
        is_row_product.then_some((factors, gather))
    }

    /// The tensor of which `name` is only a copy. Each turn of a loop has names of its own for what
    /// it carries.
    fn source(&self, mut name: &'a str) -> &'a str {
        let copied = |name| self.producers.get(name).filter(|node| node.is("Identity"));
        while let Some(earlier) = copied(name).and_then(|node| node.input.first()) {
            name = earlier;
        }
        name
    }
}
