//! Rotary embeddings. The host looks up the angles, and the chip turns each pair of channels:
//! `y = x·cos + partner(x)·(∓sin)`, which is one element-wise step over whole heads.

use super::{Expansion, NamedTensor};
use crate::frontend::operators::row::*;
use crate::frontend::operators::{RUNTIME, Rule};
use pimc_base::{Result, invalid};
use pimc_onnx::{NodeExt, Stored};

pub const OPERATORS: &[Operator] = &[
    row(
        "RotaryEmbedding",
        Function,
        &[Int("interleaved"), Int("num_heads"), Int("rotary_embedding_dim")],
    )
    .expands(standard),
    row(
        "RotaryEmbedding",
        Function,
        &[
            Int("interleaved"),
            Int("is_packed_batching"),
            Int("num_heads"),
            Int("rotary_embedding_dim"),
            Float("scale"),
        ],
    )
    .in_domain(RUNTIME)
    .needs(&[WHOLE_ROWS])
    .expands(runtime),
];

const WHOLE_ROWS: Rule = Rule("no packed batching");

/// The cosines and sines of some tokens: `[samples, tokens, pairs]`, where `samples` may be 1.
pub(super) struct Angles {
    cosines: String,
    sines: String,
    samples: usize,
    tokens: usize,
    pairs: usize,
}

/// How the heads of a tensor lie, and which of their channels make pairs.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub width: usize,
    pub is_interleaved: bool,
}

/// The operator of opset 23.
fn standard(e: &mut Expansion) -> Result<()> {
    let tables = [e.input(1)?, e.input(2)?];
    let angles = match e.optional(3) {
        Some(positions) => Angles::at(e, &tables, &positions)?,
        None => {
            let [samples, tokens, pairs] = tables[0].sizes()?;
            tables[1].require_shape(&tables[0].shape)?;
            let [cosines, sines] = tables.map(|table| table.name);
            Angles { cosines, sines, samples, tokens, pairs }
        }
    };
    output_rotated(e, &angles)
}

/// ONNX Runtime's, where a single position is that of the first token.
fn runtime(e: &mut Expansion) -> Result<()> {
    e.require(!e.node.flag("is_packed_batching"), WHOLE_ROWS)?;
    let mut positions = e.input(1)?;
    if positions.shape.len() < 2 && positions.shape.iter().all(|&size| size == 1) {
        let shape = vec![1, tokens_of(&e.input(0)?)?];
        let steps = e.iota(&shape);
        positions = NamedTensor { name: e.op("Add", &[&positions, &steps]), shape };
    }
    let tables = [e.input(2)?, e.input(3)?];
    let angles = Angles::at(e, &tables, &positions)?;
    output_rotated(e, &angles)
}

fn tokens_of(x: &NamedTensor) -> Result<usize> {
    match *x.shape {
        [_, tokens, _] | [_, _, tokens, _] => Ok(tokens),
        _ => Err(x.wrong_shape("3 or 4 axes")),
    }
}

fn output_rotated(e: &mut Expansion, angles: &Angles) -> Result<()> {
    let x = e.input(0)?;
    let stated = e.node.int("rotary_embedding_dim").filter(|&turned| turned != 0);
    let width = match *x.shape {
        [_, _, _, width] => width,
        [_, _, hidden] if stated.is_some() || e.node.flag("num_heads") => {
            hidden / e.positive("num_heads")?
        }
        _ => 2 * angles.pairs,
    };
    let turned = stated.unwrap_or(width as i64);
    if turned != 2 * angles.pairs as i64 {
        invalid!("it turns {turned} channels, but its tables have {} angles", angles.pairs);
    }
    let result =
        angles.rotate(e, &x, Heads { width, is_interleaved: e.node.flag("interleaved") })?;
    e.set_output(0, &result);
    Ok(())
}

impl Angles {
    /// The rows of the cosines' and the sines' tables at `positions`.
    pub(super) fn at(
        e: &mut Expansion,
        tables: &[NamedTensor; 2],
        positions: &NamedTensor,
    ) -> Result<Self> {
        let [samples, tokens] = positions.sizes()?;
        let [_, pairs] = tables[0].sizes()?;
        tables[1].require_shape(&tables[0].shape)?;
        let [cosines, sines] = tables.each_ref().map(|table| e.gather(table, 0, positions));
        Ok(Self { cosines, sines, samples, tokens, pairs })
    }

    /// `x` is `[batch, tokens, heads × width]` or `[batch, heads, tokens, width]`.
    pub(super) fn rotate(
        &self,
        e: &mut Expansion,
        x: &NamedTensor,
        heads: Heads,
    ) -> Result<String> {
        let Self { samples, tokens, pairs, .. } = *self;
        let width = heads.width;
        if tokens_of(x)? != tokens || ![1, x.shape[0]].contains(&samples) {
            return Err(
                x.wrong_shape(&format!("{tokens} tokens in {samples} samples, as its angles do"))
            );
        }
        if pairs == 0 || 2 * pairs > width || !x.shape[x.shape.len() - 1].is_multiple_of(width) {
            return Err(x.wrong_shape(&format!("whole heads of at least {} channels", 2 * pairs)));
        }
        let (by_head, spread) = match *x.shape {
            [batch, _, hidden] => {
                let split = e.reshape(x, &[batch, tokens, hidden / width, width]);
                (split, [samples, tokens, 1, width])
            }
            _ => (x.name.clone(), [samples, 1, tokens, width]),
        };
        let channels = Vec::from_iter((0..width).map(|at| Channel::new(at, pairs, heads)));
        let [cosines, sines] = self.by_channel(e, &channels).map(|all| e.reshape(&all, &spread));
        let order = e.ints(&[width], channels.iter().map(|channel| channel.partner));
        let partners = e.gather(&by_head, 3, &order);
        let own = e.op("Mul", &[&by_head, &cosines]);
        let other = e.op("Mul", &[&partners, &sines]);
        let sum = e.op("Add", &[&own, &other]);
        Ok(e.reshape(&sum, &x.shape))
    }

    /// The factors of each channel, and of its partner. Those that are not turned get 1 and 0.
    fn by_channel(&self, e: &mut Expansion, channels: &[Channel]) -> [String; 2] {
        let list = |e: &mut Expansion, value: fn(&Channel) -> f32| {
            e.constant(Stored::from_floats(vec![channels.len()], channels.iter().map(value)))
        };
        let pairs = e.ints(&[channels.len()], channels.iter().map(|channel| channel.pair));
        let mut cosines = e.gather(&self.cosines, 2, &pairs);
        if channels.len() > 2 * self.pairs {
            let turned = list(e, |channel| channel.sign.abs());
            let still = list(e, |channel| 1.0 - channel.sign.abs());
            let kept = e.op("Mul", &[&cosines, &turned]);
            cosines = e.op("Add", &[&kept, &still]);
        }
        let sines = e.gather(&self.sines, 2, &pairs);
        let signs = list(e, |channel| channel.sign);
        [cosines, e.op("Mul", &[&sines, &signs])]
    }
}

/// One channel of a head.
struct Channel {
    pair: usize,
    partner: usize,
    /// That of the partner's term, or 0 where the channel is not turned.
    sign: f32,
}

impl Channel {
    fn new(at: usize, pairs: usize, heads: Heads) -> Self {
        if at >= 2 * pairs {
            return Self { pair: 0, partner: at, sign: 0.0 };
        }
        let (pair, partner) = if heads.is_interleaved {
            (at / 2, at ^ 1)
        } else {
            (at % pairs, (at + pairs) % (2 * pairs))
        };
        Self { pair, partner, sign: if at < partner { -1.0 } else { 1.0 } }
    }
}
