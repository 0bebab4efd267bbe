//! Routers, and the nodes that read their indices.
//!
//! A *pick* is one index that a router gives: the expert in one *slot* of one token. All picks of a
//! model are numbered, and a tensor of indices is bound to the constant that holds those numbers.
//! Reshaping or slicing it is then folded as any constant is, and a node that needs the indices'
//! values gets the picks' rows of the router's mask.

use super::{MOVES, Mark, axis_of, cannot_follow, cast_target, is_one_of, last_to, with_axis};
use crate::frontend::builder::{
    Builder, Reduction, Ties, Value, broadcast_shape, inverse_permutation,
};
use crate::frontend::import::{Importer, written};
use crate::frontend::operators::{self, Operator, Scope};
use crate::graph::NodeId;
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid, strided, too_large};
use pimc_onnx::{NodeExt, NodeProto, Stored};
use rustc_hash::FxHashMap;

/// The scores of one token that may be ranked. Their pairs must fit a scratchpad's tasks.
const MAX_EXPERTS: usize = 1024;

pub(super) struct Router {
    /// `[tokens, slots, experts]`, with a 1 where a slot of a token has picked an expert.
    pub mask: Value,
    /// The number of its first pick. The others follow, token by token.
    first_pick: usize,
    /// `[tokens, 1, experts]` tensors that have been made for all experts at once. The key is empty
    /// for the mask of those that are picked, and otherwise names the weight of each slot.
    pub gates: FxHashMap<Vec<(NodeId, Vec<i64>)>, Value>,
    /// The model's nodes that gather the weights of the experts that it picks.
    pub look_ups: Vec<String>,
}

impl Router {
    pub fn tokens(&self) -> usize {
        self.mask.shape()[0]
    }

    pub fn slots(&self) -> usize {
        self.mask.shape()[1]
    }

    pub fn experts(&self) -> usize {
        self.mask.shape()[2]
    }

    fn picks(&self) -> std::ops::Range<usize> {
        self.first_pick..self.first_pick + self.tokens() * self.slots()
    }
}

impl Importer<'_> {
    pub(super) fn is_router(&self, node: &NodeProto, operator: &Operator) -> bool {
        is_one_of(node, "TopK ArgMax ArgMin") && self.is_between_layers(node, operator)
    }

    pub(super) fn add_router(&mut self, node: &NodeProto) -> Result<()> {
        let input = self.operand(node, 0)?;
        let is_top_k = node.is("TopK");
        let axis = axis_of(node, if is_top_k { -1 } else { 0 }, input.rank())?;
        let experts = input.shape()[axis];
        let slots = self.slots_of(node, experts)?;
        let tokens = input.elements() / experts;
        self.name_layer(node);

        let back = last_to(axis, input.rank());
        let scores = self.builder.transpose(&input, &inverse_permutation(&back))?;
        let mut shape = scores.shape().to_vec();
        shape[input.rank() - 1] = slots;
        let scores = scores.reshape(vec![tokens, experts])?;
        let mut keys = self.builder.without_infinities(&scores)?;
        if node.is("ArgMin") || node.int("largest") == Some(0) {
            keys = self.builder.scaled(&keys, -1.0)?;
        }
        let ties = if node.flag("select_last_index") { Ties::Last } else { Ties::First };
        let mask = self.builder.largest(&keys, slots, ties)?;

        let first_pick = self.routing.routers.last().map_or(0, |router| router.picks().end);
        let router = Router { mask, first_pick, gates: FxHashMap::default(), look_ups: Vec::new() };
        let numbers = router.picks().map(|pick| pick as i64);
        let picks = Stored::from_ints(DataType::I64, shape.clone(), numbers).into();
        let mut results = vec![self.builder.transpose(&picks, &back)?];
        if is_top_k {
            let values = self.builder.picked(&router.mask, &with_axis(&scores, 1)?, 2)?;
            results.insert(0, self.builder.transpose(&values.reshape(shape)?, &back)?);
        } else if node.int("keepdims") == Some(0) {
            shape.pop();
            results[0] = results[0].reshape(shape)?;
        }
        self.routing.routers.push(router);
        let indices = node.output.get(results.len() - 1).filter(|name| !name.is_empty());
        self.define_values(node, written(node, results).collect())?;
        indices.map_or(Ok(()), |name| self.mark(name, Mark::Picks))
    }

    /// How many of its `experts` a router picks for each token.
    fn slots_of(&self, node: &NodeProto, experts: usize) -> Result<usize> {
        let slots = match node.int("k") {
            _ if !node.is("TopK") => 1,
            Some(k) => k,
            None => self.setting(node, 1)?.ints().next().unwrap_or(0),
        };
        if !(1..=experts as i64).contains(&slots) {
            invalid!("it asks for {slots} of {experts} elements");
        }
        if experts > MAX_EXPERTS {
            too_large!(
                "it stands between layers, so the chip must compare each pair of its {experts} \
                 elements, which are past the limit of {MAX_EXPERTS}"
            );
        }
        Ok(slots as usize)
    }

    pub(super) fn on_picks(&mut self, node: &NodeProto, operator: &'static Operator) -> Result<()> {
        let is_marked = |place: &usize| self.mark_of(node, *place).is_some();
        let marked = Vec::from_iter((0..node.input.len()).filter(is_marked));
        let are_picks = |&place: &usize| matches!(self.mark_of(node, place), Some(Mark::Picks));
        if !marked.iter().all(are_picks) {
            return cannot_follow();
        }
        let moved = if node.is("Concat") { node.input.len() } else { 1 };
        let holds_numbers = |kind| matches!(kind, DataType::I32 | DataType::I64);
        if (is_one_of(node, MOVES) || cast_target(node).is_some_and(holds_numbers))
            && marked.iter().copied().eq(0..moved)
        {
            self.fold_stand_ins(node, operator)?;
            return self.mark_results(node, &Mark::Picks);
        }
        self.name_layer(node);
        let data_kind = self.kind_of(node, 0).unwrap_or(DataType::F32);
        let (value, kind) = match (&*node.op_type, &marked[..]) {
            ("OneHot", [0]) => (self.one_hot(node)?, self.setting(node, 2)?.kind),
            ("Equal", &[place @ (0 | 1)]) => (self.equals(node, place)?, DataType::Bool),
            ("Gather", [1]) => (self.picked_slices(node)?, data_kind),
            ("GatherElements", [1]) => (self.picked_elements(node)?, data_kind),
            ("Scatter" | "ScatterElements", [1]) => (self.scattered(node)?, data_kind),
            _ => return cannot_follow(),
        };
        self.define_as(node, value, kind)
    }

    /// The picks at `place` as a mask, with one more axis for the experts. An axis along which they
    /// repeat has size 1.
    fn mask_of(&mut self, node: &NodeProto, place: usize) -> Result<Value> {
        let numbers = self.operand(node, place)?;
        let numbers = self.builder.without_repeats(&numbers)?;
        let picks = Vec::from_iter(numbers.to_integers().into_iter().map(|pick| pick as usize));
        let (Some(&least), Some(&most)) = (picks.iter().min(), picks.iter().max()) else {
            return cannot_follow();
        };
        let is_used = |router: &&Router| router.picks().end > least && router.first_pick <= most;
        let routers = Vec::from_iter(self.routing.routers.iter().filter(is_used));
        let Some(&first) = routers.first() else { return cannot_follow() };
        let experts = first.experts();
        if routers.iter().any(|router| router.experts() != experts) {
            return cannot_follow();
        }
        let by_pick = |router: &&Router| router.mask.reshape(vec![router.picks().len(), experts]);
        let masks = routers.iter().map(by_pick).collect::<Result<Vec<_>>>()?;
        let all = self.builder.concat(&masks, 0)?;
        let row = |at: usize| Some(picks[at] - first.first_pick);
        self.builder
            .take(&all, 0, picks.len(), row)?
            .reshape([numbers.shape(), &[experts]].concat())
    }

    /// The same, with `size` places for the experts and with those just after `axis`.
    fn mask_along(&mut self, node: &NodeProto, axis: usize, size: usize) -> Result<Value> {
        let mask = self.mask_of(node, 1)?;
        let mask = self.widened(&mask, size)?;
        self.builder.transpose(&mask, &last_to(axis + 1, mask.rank()))
    }

    /// A mask whose last axis has `size` places, of which no pick names the added ones.
    fn widened(&mut self, mask: &Value, size: usize) -> Result<Value> {
        let axis = mask.rank() - 1;
        let experts = mask.shape()[axis];
        if size < experts {
            invalid!("its indices reach {}, and it has only {size} places", experts - 1);
        }
        self.builder.take(mask, axis, size, |place| (place < experts).then_some(place))
    }

    fn one_hot(&mut self, node: &NodeProto) -> Result<Value> {
        let depth = self.setting(node, 1)?.reals().next().unwrap_or(0.0) as usize;
        let [off, on] = Vec::from_iter(self.setting(node, 2)?.reals())[..] else {
            invalid!("it needs two values");
        };
        let shape = [self.operand(node, 0)?.shape(), &[depth]].concat();
        checked_elements(&shape)?;
        let mask = self.mask_of(node, 0)?;
        let mask = self.widened(&mask, depth)?;
        let mask = self.builder.unary(&mask, |code, mask| {
            let step = code.mul(mask, on - off);
            code.add(step, off)
        })?;
        let mask = self.builder.broadcast(&mask, &shape)?;
        self.builder.transpose(&mask, &last_to(axis_of(node, -1, shape.len())?, shape.len()))
    }

    /// A comparison with one expert, or with several along an axis of their own.
    fn equals(&mut self, node: &NodeProto, place: usize) -> Result<Value> {
        // The comparison is no work of the chip's, which could not do it in integers.
        self.builder.origins.clear();
        let experts = Value::from(self.setting(node, 1 - place)?);
        let shape = broadcast_shape(&[self.operand(node, place)?.shape(), experts.shape()])?;
        let rank = shape.len();
        let mask = self.mask_of(node, place)?.with_rank(rank + 1);
        let listed = experts.to_integers();
        let count = mask.shape()[rank];
        let column = |at: usize| usize::try_from(listed[at]).ok().filter(|&own| own < count);
        let mut mask = self.builder.take(&mask, rank, listed.len(), column)?;
        if listed.len() > 1 {
            let sizes = experts.with_rank(rank).shape().to_vec();
            let axis = sizes.iter().position(|&size| size == listed.len());
            let Some(axis) = axis.filter(|&axis| mask.shape()[axis] == 1) else {
                return cannot_follow();
            };
            mask = self.builder.swap_axes(&mask, axis, rank)?;
        }
        let mask = mask.reshape(mask.shape()[..rank].into())?;
        self.builder.broadcast(&mask, &shape)
    }

    /// Gather, as a product with the mask.
    fn picked_slices(&mut self, node: &NodeProto) -> Result<Value> {
        let data = self.operand(node, 0)?;
        let named = self.operand(node, 1)?.shape().to_vec();
        let axis = axis_of(node, 0, data.rank())?;
        let (outer, rest) = data.shape().split_at(axis);
        let (size, inner) = (rest[0], &rest[1..]);
        let mask = self.mask_of(node, 1)?;
        let mask = self.widened(&mask, size)?;
        if let Some(router) =
            self.routing.routers.last_mut().filter(|_| data.is_constant() && inner.len() > 1)
        {
            router.look_ups.push(node.name.clone());
        }
        let distinct = [outer, &mask.shape()[..named.len()], inner].concat();
        let selector = mask.reshape(vec![mask.elements() / size, size])?;
        let slices = data.reshape(vec![outer.iter().product(), size, inner.iter().product()])?;
        // Weights are finite, and stay in their file.
        let slices =
            if slices.is_constant() { slices } else { self.builder.without_infinities(&slices)? };
        let picked = self.builder.matmul(&selector, &slices)?.reshape(distinct)?;
        self.builder.broadcast(&picked, &[outer, &named, inner].concat())
    }

    /// The data of an operator on elements, its axis, and the shape of its indices.
    fn by_element(&mut self, node: &NodeProto) -> Result<(Value, usize, Vec<usize>)> {
        let data = self.operand(node, 0)?;
        let named = self.operand(node, 1)?.shape().to_vec();
        let axis = axis_of(node, 0, data.rank())?;
        let mut covered = data.shape().to_vec();
        covered[axis] = named.get(axis).copied().unwrap_or(0);
        if covered == named { Ok((data, axis, named)) } else { cannot_follow() }
    }

    /// GatherElements.
    fn picked_elements(&mut self, node: &NodeProto) -> Result<Value> {
        let (data, axis, named) = self.by_element(node)?;
        let mask = self.mask_along(node, axis, data.shape()[axis])?;
        let picked = self.builder.picked(&mask, &with_axis(&data, axis)?, axis + 1)?;
        let mut shape = picked.shape().to_vec();
        shape.remove(axis + 1);
        self.builder.broadcast(&picked.reshape(shape)?, &named)
    }

    /// ScatterElements, as it spreads a token's few weights over all the experts.
    fn scattered(&mut self, node: &NodeProto) -> Result<Value> {
        let (data, axis, named) = self.by_element(node)?;
        let updates = self.operand(node, 2)?;
        if updates.shape() != named {
            invalid!("its updates have the shape {:?}, not {named:?}", updates.shape());
        }
        let adds = match node.text("reduction").unwrap_or("none") {
            "add" => true,
            "none" if self.are_apart(node, axis)? => false,
            _ => return cannot_follow(),
        };
        let mask = self.mask_along(node, axis, data.shape()[axis])?;
        let over_slots = |builder: &mut Builder, value: &Value, reduction| {
            let joined = builder.reduce(value, &[axis], reduction)?;
            let mut shape = joined.shape().to_vec();
            shape.remove(axis);
            builder.broadcast(&joined.reshape(shape)?, data.shape())
        };
        let is_picked = over_slots(&mut self.builder, &mask, Reduction::Max)?;
        let uniform = self.builder.without_repeats(&updates)?.to_scalar().filter(|_| !adds);
        if let Some(update) = uniform {
            return self.chosen_or(node, is_picked, Value::scalar(update), data.clone());
        }
        let updates = self.builder.without_infinities(&with_axis(&updates, axis + 1)?)?;
        let offers = self.builder.product(&mask, &updates)?;
        let arrivals = over_slots(&mut self.builder, &offers, Reduction::Sum)?;
        if adds || data.is_everywhere(0.0) {
            return self.builder.sum(&data, &arrivals);
        }
        self.chosen_or(node, is_picked, arrivals, data.clone())
    }

    /// Whether the node's picks along `axis` are different slots of one token, and so never name
    /// the same expert.
    fn are_apart(&mut self, node: &NodeProto, axis: usize) -> Result<bool> {
        let numbers = self.operand(node, 1)?;
        let picks = numbers.to_integers();
        let token_of = |pick: usize| {
            let router = self.routing.routers.iter().find(|own| own.picks().contains(&pick))?;
            Some(pick - (pick - router.first_pick) % router.slots())
        };
        let stride = strided::dense_strides(numbers.shape())[axis];
        let size = numbers.shape()[axis];
        let follows = |at: usize| {
            let (earlier, own) = (picks[at - stride] as usize, picks[at] as usize);
            earlier < own && token_of(earlier) == token_of(own)
        };
        Ok((0..picks.len()).filter(|at| !(at / stride).is_multiple_of(size)).all(follows))
    }

    /// A Where under the node's name. It knows what to do with a mask's infinities.
    fn chosen_or(
        &mut self,
        node: &NodeProto,
        mask: Value,
        chosen: Value,
        other: Value,
    ) -> Result<Value> {
        if self.tensors.kind(&node.input[0]).is_some_and(|kind| !kind.is_float()) {
            return self.builder.blend(&mask, &chosen, &other);
        }
        let names = [1, 2, 0].map(|place| &*node.input[place]);
        let step = NodeProto::new("Where", &names, &node.output[0]);
        let step = NodeProto { name: node.name.clone(), ..step };
        let inputs = [mask, chosen, other].map(Some).into();
        Ok(self.lower(&step, operators::understood(&step)?, inputs)?.remove(0))
    }
}
