//! Attention over a cache that stays where it lies.
//!
//! A decoder joins its cached keys and its new ones, and multiplies by the result. Done so, each
//! token would copy the whole cache, and transpose it too. Instead the join is only noted, as a
//! [`JoinedCache`]. When a product reads it, the past and the new entries are multiplied apart:
//! `q·[K, k]` is `[q·K, q·k]` for keys, and `[p, p']·[V; v]` is `p·V + p'·v` for values. The join
//! is then dead, unless something else reads it.
//!
//! The cache is an input, whose layout is ours to choose. So it is *relaid* in the order in which
//! its product reads it, and the model's output for it is the same layout with the new entries
//! appended.

use super::indexing::{Axes, Digit, inverse_permutation};
use super::{Builder, Storage, Value};
use crate::graph::{IndexRule, NodeId, Op, Shape};
use pimc_base::Result;
use rustc_hash::{FxHashMap, FxHashSet};

/// What the builder knows of the caches.
#[derive(Default)]
pub struct Caches {
    /// The inputs whose layout no product has fixed yet.
    movable: FxHashSet<NodeId>,
    /// By the node that holds each.
    joined: FxHashMap<NodeId, JoinedCache>,
}

/// A node that holds `past` and then `new`, times `factor`. All three have a row for each position.
#[derive(Clone)]
struct JoinedCache {
    /// The name of the cache's input.
    input: String,
    past: NodeId,
    new: NodeId,
    factor: f64,
    /// The model's own views of the new entries, and of the whole.
    entries: Value,
    whole: Value,
    /// The whole, laid out as the cache is.
    appended: Option<NodeId>,
}

/// A factor of a tensor's axes, with its stride before and after a change of layout.
struct MovedDigit {
    size: usize,
    from: usize,
    to: usize,
}

impl Builder {
    /// Says that `input` is a cache, which the model will add entries to.
    pub fn expect_entries(&mut self, input: &Value) {
        self.caches.movable.extend(input.node());
    }

    /// Joins the two along `axis`, if `past` is a cache, and notes that.
    pub(super) fn join_cache(
        &mut self,
        past: &Value,
        new: &Value,
        axis: usize,
    ) -> Result<Option<Value>> {
        let others = (0..past.rank()).filter(|&other| other != axis);
        let order = Vec::from_iter(std::iter::once(axis).chain(others));
        let Some(input) = self.cache_name(past) else { return Ok(None) };
        let past_rows = self.by_position(past, &order)?;
        let Some(past_node) = self.relaid(&past_rows)? else { return Ok(None) };
        let new_rows = self.by_position(new, &order)?;
        let new_node = self.materialize(&new_rows)?;

        let length = past.shape()[axis] + new.shape()[axis];
        let shape = Shape { w: length, ..self.graph[past_node].shape };
        let Some(rule) = IndexRule::appending(self.graph[past_node].shape, shape) else {
            return Ok(None);
        };
        let node = self.add(Op::Gather(rule), shape, &[past_node, new_node])?;
        let mut view = |node, positions| {
            let sizes = order[1..].iter().map(|&other| past.shape()[other]);
            let rows = Value::dense(node, std::iter::once(positions).chain(sizes).collect());
            self.transpose(&rows, &inverse_permutation(&order))
        };
        let entries = view(new_node, new.shape()[axis])?;
        let whole = view(node, length)?;
        let past = past_node;
        let new = new_node;
        let joined = JoinedCache {
            input,
            past,
            new,
            factor: 1.0,
            entries,
            whole: whole.clone(),
            appended: None,
        };
        self.caches.joined.insert(node, joined);
        Ok(Some(whole))
    }

    /// `value` times `factor`, if it is a view of a joined cache. The product that reads it will
    /// scale its other operand instead.
    pub fn scaled_cache(&mut self, value: &Value, factor: f64) -> Result<Option<Value>> {
        let Some((node, joined)) = self.joined_cache_of(value) else {
            return self.scaled_context(value, factor);
        };
        let Some(scaled) = self.scaled_node(node, factor)? else { return Ok(None) };
        self.caches.joined.insert(scaled, JoinedCache { factor: joined.factor * factor, ..joined });
        Ok(Some(Value { source: Storage::Node(scaled), indexing: value.indexing.clone() }))
    }

    /// A node whose elements are those of `node`, in their order, times `factor`.
    pub(super) fn scaled_node(&mut self, node: NodeId, factor: f64) -> Result<Option<NodeId>> {
        let dense = Value::dense(node, self.graph[node].shape.dims().into());
        Ok(self.scaled(&dense, factor)?.node())
    }

    /// `[batch.., m, k]` times `[batch.., k, p]`, if the latter is a view of a joined cache with
    /// its positions along `k` or `p`. Heads that share entries become rows of one product.
    pub(super) fn times_cache(&mut self, left: &Value, right: &Value) -> Result<Option<Value>> {
        let Some((node, joined)) = self.joined_cache_of(right) else {
            return self.times_context(left, right);
        };
        let Shape { w: length, c: width, .. } = self.graph[node].shape;
        let Some(Axes { offset: 0, mut digits }) = right.indexing.axes() else { return Ok(None) };
        let matrix = digits.split_off(right.rank() - 2);
        let positions = [Digit::Strided { size: length, stride: width }];
        let Some(axis) = matrix.iter().position(|own| *own == positions) else { return Ok(None) };
        let heads = Heads::new(digits.concat());

        let part = |node: NodeId, size: usize| {
            let mut digits = [vec![heads.distinct()], matrix.clone()].concat();
            digits[1 + axis] = vec![Digit::Strided { size, stride: width }];
            Value { source: Storage::Node(node), indexing: Axes { offset: 0, digits }.join() }
        };
        let kept = self.graph[joined.past].shape.w;
        let past = part(joined.past, kept);
        let new = part(joined.new, length - kept);
        let past = self.settled_cache(&past)?;
        let scaled = self.scaled(left, joined.factor)?;
        let rows = heads.folded(self, &scaled)?;
        let result = self.in_two_parts(&rows, [past, new])?;
        self.appended_node(&joined)?;
        heads.unfolded(self, &result, left.shape()[left.rank() - 2]).map(Some)
    }

    /// If `value` is the cache `input` joined with its new entries, the node that holds it in the
    /// cache's layout.
    pub(super) fn appended(&mut self, input: &str, value: &Value) -> Result<Option<NodeId>> {
        let is_whole = |own: &JoinedCache| {
            (&*own.input, own.whole.node(), &own.whole.indexing)
                == (input, value.node(), &value.indexing)
        };
        match self.joined_cache_of(value).filter(|(_, joined)| is_whole(joined)) {
            Some((_, joined)) => self.appended_node(&joined),
            None => Ok(None),
        }
    }

    /// That node. It is made beside the cache's product, so that a cut between chips leaves the two
    /// together.
    fn appended_node(&mut self, joined: &JoinedCache) -> Result<Option<NodeId>> {
        let own = self.joined_cache_of(&joined.whole);
        if let Some(known) = own.as_ref().and_then(|(_, own)| own.appended) {
            return Ok(Some(known));
        }
        let Some(layout) = self.state_layout(&joined.input, joined.whole.shape())? else {
            return Ok(None);
        };
        let shape = layout.fitted(joined.whole.shape()).shape();
        let Some(rule) = IndexRule::appending(self.graph[layout.node].shape, shape) else {
            return Ok(None);
        };
        let new = self.place(&joined.entries, &layout.fitted(joined.entries.shape()))?;
        let appended = Some(self.add(Op::Gather(rule), shape, &[layout.node, new])?);
        self.caches.movable.remove(&layout.node);
        self.caches.joined.extend(own.map(|(node, own)| (node, JoinedCache { appended, ..own })));
        Ok(appended)
    }

    /// `rows` times two matrices that lie side by side, or else one above the other.
    fn in_two_parts(&mut self, rows: &Value, [past, new]: [Value; 2]) -> Result<Value> {
        let heads = &rows.shape()[..1];
        let depth = rows.shape()[2];
        let kept = past.shape()[1];
        if kept == depth {
            let past = self.times_activation(rows, &past, heads)?;
            let new = self.times_activation(rows, &new, heads)?;
            return self.concat(&[past, new], 2);
        }
        let early = self.slice(rows, 2, 0..kept)?;
        let late = self.slice(rows, 2, kept..depth)?;
        let new = self.times_activation(&late, &new, heads)?;
        let past = self.times_activation(&early, &past, heads)?;
        self.sum(&new, &past)
    }

    /// The cache as `[heads, k, p]`. If its layout is still open, it is fixed as the one that a
    /// product reads.
    pub(super) fn settled_cache(&mut self, past: &Value) -> Result<Value> {
        let rows = self.swap_last_axes(past)?;
        let arranged = rows.reshape([&rows.shape()[..1], &[1], &rows.shape()[1..]].concat())?;
        let Some(node) = self.relaid(&arranged)? else { return Ok(past.clone()) };
        self.caches.movable.remove(&node);
        self.swap_last_axes(&Value::dense(node, rows.shape().into()))
    }

    /// Changes the layout of a cache's port to that of `arranged`, a view of it with four axes, and
    /// gives the new input node. The old node becomes a gather of the new, for whatever reads it
    /// already.
    fn relaid(&mut self, arranged: &Value) -> Result<Option<NodeId>> {
        let (Some((place, old)), &[n, h, w, c]) = (self.movable_port(arranged), arranged.shape())
        else {
            return Ok(None);
        };
        let Some(moves) = permutation(arranged, self.elements(old)) else { return Ok(None) };
        let view = &self.graph.inputs[place].view;
        let strides =
            view.shape.iter().zip(&view.strides).map(|(&size, &from)| moved(&moves, size, from));
        let Some(strides) = strides.collect() else { return Ok(None) };

        let node = self.add(Op::Input, Shape { n, h, w, c }, &[])?;
        let back = moves.iter().map(|one| Digit::Strided { size: one.size, stride: one.to });
        self.graph[old].op = Op::Gather(IndexRule::Digits { offset: 0, digits: back.collect() });
        self.graph.set_operands(old, &[node]);
        let name = self.graph[old].name.clone();
        self.graph[old].name = format!("{name}.gather");
        self.name_input(node, name);
        self.graph.inputs[place].node = node;
        self.graph.inputs[place].view.strides = strides;
        self.caches.movable.remove(&old);
        self.caches.movable.insert(node);
        Ok(Some(node))
    }

    /// `[1, 1, positions, the rest]`, where `order` starts with the axis of the positions.
    fn by_position(&mut self, value: &Value, order: &[usize]) -> Result<Value> {
        let positions = value.shape()[order[0]];
        self.transpose(value, order)?.reshape(vec![1, 1, positions, value.elements() / positions])
    }

    pub(super) fn is_movable(&self, input: NodeId) -> bool {
        self.caches.movable.contains(&input)
    }

    fn movable_port(&self, value: &Value) -> Option<(usize, NodeId)> {
        let node = value.node().filter(|&node| self.is_movable(node))?;
        Some((self.graph.inputs.iter().position(|port| port.node == node)?, node))
    }

    /// The input's name, if `value` is a whole cache just as the model takes it.
    fn cache_name(&self, value: &Value) -> Option<String> {
        let (place, node) = self.movable_port(value)?;
        if self.contexts.contains_key(&node) {
            return None;
        }
        let view = &self.graph.inputs[place].view;
        (self.whole_view(&view.name, value)? == *view).then(|| view.name.clone())
    }

    fn joined_cache_of(&self, value: &Value) -> Option<(NodeId, JoinedCache)> {
        let node = value.node()?;
        Some((node, self.caches.joined.get(&node)?.clone()))
    }
}

/// The batch axes of a product, as the digits that pick the right operand's matrix.
pub(super) struct Heads {
    digits: Vec<Digit>,
    /// Those that give another matrix, and then those that repeat one.
    order: Vec<usize>,
}

impl Heads {
    pub fn new(digits: Vec<Digit>) -> Self {
        let mut order = Vec::from_iter(0..digits.len());
        order.sort_by_key(|&digit| repeats(&digits[digit]));
        Self { digits, order }
    }

    pub fn distinct(&self) -> Vec<Digit> {
        self.digits.iter().filter(|digit| !repeats(digit)).cloned().collect()
    }

    /// `[batch.., m, k]` as `[distinct heads, rows, k]`.
    pub fn folded(&self, builder: &mut Builder, left: &Value) -> Result<Value> {
        let matrix = &left.shape()[left.rank() - 2..];
        let fine =
            left.reshape(self.digits.iter().map(Digit::size).chain(matrix.to_vec()).collect())?;
        let heads: usize = self.distinct().iter().map(Digit::size).product();
        let rows = left.elements() / heads / matrix[1];
        builder.transpose(&fine, &self.with_matrix())?.reshape(vec![heads, rows, matrix[1]])
    }

    /// The other way, for a result with `m` rows in each head. The batch axes stay as digits.
    pub fn unfolded(&self, builder: &mut Builder, result: &Value, m: usize) -> Result<Value> {
        let sizes = self.order.iter().map(|&digit| self.digits[digit].size());
        let fine = result.reshape(sizes.chain([m, result.shape()[2]]).collect())?;
        builder.transpose(&fine, &inverse_permutation(&self.with_matrix()))
    }

    fn with_matrix(&self) -> Vec<usize> {
        [&self.order[..], &[self.order.len(), self.order.len() + 1]].concat()
    }
}

fn repeats(digit: &Digit) -> bool {
    matches!(digit, Digit::Strided { stride: 0, .. })
}

/// How each digit moves, outermost first in the present layout. `None` unless `arranged` shows each
/// of the `elements` once.
fn permutation(arranged: &Value, elements: usize) -> Option<Vec<MovedDigit>> {
    let IndexRule::Digits { offset: 0, digits } = arranged.indexing.rule() else { return None };
    let mut to = arranged.elements();
    let moved = |digit: &Digit| {
        let &Digit::Strided { size, stride: from } = digit else { return None };
        to /= size;
        Some(MovedDigit { size, from, to })
    };
    let mut moves = digits.iter().map(moved).collect::<Option<Vec<_>>>()?;
    moves.sort_by_key(|one| std::cmp::Reverse(one.from));
    let last = moves
        .iter()
        .try_fold(elements, |all, one| (one.from * one.size == all).then_some(one.from));
    (last? == 1).then_some(moves)
}

/// The new stride of an axis, unless the move cuts it in two.
fn moved(moves: &[MovedDigit], size: usize, stride: usize) -> Option<usize> {
    let holds =
        |one: &&MovedDigit| stride.is_multiple_of(one.from) && stride * size <= one.from * one.size;
    if size == 1 { Some(1) } else { moves.iter().find(holds).map(|one| stride / one.from * one.to) }
}
