//! NonZero, which lists the tokens that are routed to an expert.
//!
//! The list's length depends on the data, so the chip works on the longest one that there can be.
//! Each of its *rows* is then present or absent, as the mask says. The rows' coordinates are
//! constants, so all arithmetic on them is folded.
//!
//! Most exports search a mask of tokens and slots. A token picks an expert in at most one slot, so
//! such a list has a row for each token and not for each pair. Only the slot is then unknown, and
//! the coordinates come in a *variant* for each.

use super::Mark;
use super::picks::Router;
use super::rows::Rows;
use crate::frontend::builder::{Reduction, Value};
use crate::frontend::import::Importer;
use pimc_base::tensor::DataType;
use pimc_base::{Result, strided};
use pimc_onnx::{NodeProto, Stored};

/// An index into the routing's lists.
pub(super) type ListId = usize;

pub(super) struct List {
    pub length: usize,
    /// The index of the router that came last before it.
    pub router: usize,
    /// The one of that router's experts whose tokens it lists, if that is all that it does.
    pub expert: Option<usize>,
    /// The mask that was searched, less the axes that only repeat it.
    mask: Value,
    /// The model's nodes that compute on its rows.
    pub nodes: Vec<String>,
}

impl List {
    /// Whether each row stands for a single pick, and not for any slot of a token.
    pub fn is_one_slot(&self, router: &Router) -> bool {
        self.expert.is_none() && self.mask.node() == router.mask.node()
    }
}

/// A list that holds one expert's tokens.
struct TokenList {
    expert: usize,
    /// For each slot, the place of each token in the mask.
    places: Vec<Vec<usize>>,
}

impl Importer<'_> {
    pub(super) fn add_list(&mut self, node: &NodeProto, searched: &Value) -> Result<()> {
        // `x[mask] = y` searches the mask again, with each row's bit repeated for its features.
        let compact = self.builder.without_repeats(searched)?;
        let rank = compact.shape().iter().rposition(|&size| size > 1).map_or(0, |axis| axis + 1);
        let repeats: usize = searched.shape()[rank..].iter().product();
        let mask = compact.reshape(compact.shape()[..rank].into())?;
        let mask = self.builder.broadcast(&mask, &searched.shape()[..rank])?;

        let router = self.routing.routers.len() - 1;
        let (expert, places) = match self.as_token_list(router, &mask) {
            Some(TokenList { expert, places }) => (Some(expert), places),
            None => (None, vec![Vec::from_iter(0..mask.elements())]),
        };
        let is_same = |list: &List| {
            list.mask.node() == mask.node()
                && list.mask.indexing.offsets().eq(mask.indexing.offsets())
        };
        let list = self.routing.lists.iter().position(is_same).unwrap_or_else(|| {
            let length = places[0].len();
            self.routing.lists.push(List { length, router, expert, mask, nodes: Vec::new() });
            self.routing.lists.len() - 1
        });
        let variants =
            Vec::from_iter(places.iter().map(|own| coordinates(searched.shape(), own, repeats)));
        self.define_values(node, vec![variants[0].clone().into()])?;
        self.mark_results(node, &Mark::Rows(Rows::of_indices(list, 1, variants)))
    }

    /// `None` unless `mask` is one expert's part of the router's, with the tokens in their order.
    fn as_token_list(&self, router: usize, mask: &Value) -> Option<TokenList> {
        let router = &self.routing.routers[router];
        let (tokens, slots, experts) = (router.tokens(), router.slots(), router.experts());
        if mask.node() != router.mask.node() || mask.elements() != tokens * slots {
            return None;
        }
        let whole = Vec::from_iter(router.mask.indexing.offsets());
        let own = Vec::from_iter(mask.indexing.offsets());
        let expert = whole[..experts].iter().position(|&offset| offset == own[0])?;
        // The slots may lie along any axis, with this many tokens inside it.
        let mut inners = strided::dense_strides(mask.shape()).into_iter().chain([1]);
        inners.find_map(|inner| {
            let place =
                |slot: usize, token: usize| (token / inner * slots + slot) * inner + token % inner;
            let agrees = |pick: usize| {
                own.get(place(pick % slots, pick / slots)) == Some(&whole[pick * experts + expert])
            };
            let places_of = |slot| (0..tokens).map(|token| place(slot, token)).collect();
            (0..tokens * slots)
                .all(agrees)
                .then(|| TokenList { expert, places: (0..slots).map(places_of).collect() })
        })
    }

    /// `[rows]`, with a 1 for each row that is present.
    pub(super) fn presence(&mut self, list: ListId) -> Result<Value> {
        let List { length, router, expert, ref mask, .. } = self.routing.lists[list];
        let Some(expert) = expert else { return mask.reshape(vec![length]) };
        let router = &mut self.routing.routers[router];
        let all = match router.gates.get(&Vec::new()) {
            Some(all) => all.clone(),
            None => self.builder.reduce(&router.mask, &[1], Reduction::Max)?,
        };
        router.gates.insert(Vec::new(), all.clone());
        self.builder.slice(&all, 2, expert..expert + 1)?.reshape(vec![length])
    }

    /// `[rows, variants]`, with a 1 where a row is present in a variant.
    pub(super) fn presence_by_variant(&mut self, list: ListId) -> Result<Value> {
        let List { length, router, expert, ref mask, .. } = self.routing.lists[list];
        let Some(expert) = expert else { return mask.reshape(vec![length, 1]) };
        let router = &self.routing.routers[router];
        let own = self.builder.slice(&router.mask, 2, expert..expert + 1)?;
        own.reshape(vec![length, router.slots()])
    }
}

/// What NonZero gives for these `places` of a mask, each of which stands for `repeats` elements of
/// a tensor of this shape.
fn coordinates(shape: &[usize], places: &[usize], repeats: usize) -> Stored {
    let elements = || places.iter().flat_map(|place| place * repeats..(place + 1) * repeats);
    let axes = strided::dense_strides(shape).into_iter().zip(shape);
    let all = axes.flat_map(|(stride, size)| elements().map(move |at| (at / stride % size) as i64));
    Stored::from_ints(DataType::I64, vec![shape.len(), places.len() * repeats], all)
}
