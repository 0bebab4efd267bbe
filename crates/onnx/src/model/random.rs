//! Seeded weights for a model that is stored without them, scaled to keep activations near 1.

use super::proto::NodeProto;
use super::{NodeExt, Stored};
use pimc_base::tensor::DataType;
use pimc_base::{Result, too_large};
use rand::{Rng, SeedableRng};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The external-data location that marks an initializer as left out.
pub const LOCATION: &str = "pimc-random-weights";
/// The most values that are drawn for one model. A larger one's tensors overlap.
pub const MOST_DRAWN: usize = 1 << 29;
/// The most weights that one model may ask for.
const MOST_WEIGHTS: usize = 1 << 38;

const PASS_THROUGH: [&str; 6] =
    ["Identity", "Cast", "Reshape", "Unsqueeze", "Squeeze", "Transpose"];

/// The name, the type and the shape of a tensor that is left out.
pub type Wanted = (String, DataType, Vec<usize>);

/// The first reader of each tensor, with the tensor's position among its inputs.
pub struct Readers<'a>(FxHashMap<&'a str, (&'a NodeProto, usize)>);

impl<'a> Readers<'a> {
    pub fn of(nodes: &'a [NodeProto]) -> Self {
        let reads = |node: &'a NodeProto| {
            node.input.iter().enumerate().map(move |(position, name)| (&**name, (node, position)))
        };
        Self(nodes.iter().rev().filter(|node| !node.is("Shape")).flat_map(reads).collect())
    }

    /// The values depend only on the seed, the name and the tensor's use.
    pub fn fill(&self, name: &str, kind: DataType, shape: Vec<usize>, seed: u64) -> Stored {
        let distribution = self.distribution(name, &shape);
        drawn(name, kind, shape, distribution, seed)
    }

    /// For a model that is too large to have each value drawn. The tensors of one distribution are
    /// slices of one pool, each an element further on, so they differ and take no memory of their own.
    pub fn fill_from_pools(&self, wanted: Vec<Wanted>, seed: u64) -> Result<Vec<(String, Stored)>> {
        let elements = |(.., shape): &Wanted| shape.iter().product::<usize>();
        let total = wanted.iter().map(elements).fold(0, usize::saturating_add);
        if total > MOST_WEIGHTS {
            too_large!("{total} random weights are more than the limit of {MOST_WEIGHTS}");
        }
        let mut pools = BTreeMap::<_, Vec<Wanted>>::new();
        for tensor in wanted {
            let (mean, deviation) = self.distribution(&tensor.0, &tensor.2);
            pools
                .entry((mean.to_bits(), deviation.to_bits(), tensor.1.code()))
                .or_default()
                .push(tensor);
        }
        let length =
            |pool: &Vec<Wanted>| pool.iter().map(elements).fold(0, usize::max) + pool.len();
        let lengths: usize = pools.values().map(length).sum();
        if lengths > 4 * MOST_DRAWN {
            too_large!(
                "the largest random weights have {lengths} values, past the limit of {}",
                4 * MOST_DRAWN
            );
        }
        let mut filled = Vec::new();
        for pool in pools.into_values() {
            let (name, kind, shape) = &pool[0];
            let all = drawn(name, *kind, vec![length(&pool)], self.distribution(name, shape), seed);
            for (start, tensor) in pool.into_iter().enumerate() {
                let end = start + elements(&tensor);
                let (name, kind, shape) = tensor;
                let bytes = all.bytes.slice(start * kind.bytes()..end * kind.bytes());
                filled.push((name, Stored { kind, shape, bytes }));
            }
        }
        Ok(filled)
    }

    /// A mean and a standard deviation.
    fn distribution(&self, name: &str, shape: &[usize]) -> (f64, f64) {
        let mut transposed = false;
        let mut reader = self.0.get(name).copied();
        for _ in 0..MAX_HOPS {
            let Some((node, 0)) = reader.filter(|(node, _)| PASS_THROUGH.contains(&&*node.op_type))
            else {
                break;
            };
            transposed ^= node.is("Transpose");
            reader = self.next(node);
        }
        let Some((node, position)) = reader else { return (0.0, 0.1) };
        let from_end = |last: bool| shape.iter().rev().nth(usize::from(!last)).map_or(1, |&n| n);
        let fan_in = match (&*node.op_type, position) {
            ("Conv", 1) => shape.iter().skip(1).product(),
            ("ConvTranspose", 1) => {
                let strides = node.ints("strides").unwrap_or_default().iter();
                let spread = strides.fold(1usize, |n, &s| n.saturating_mul(s.max(1) as usize));
                let inputs = shape.first().unwrap_or(&1)
                    / node.int("group").map_or(1, |g| g.max(1) as usize);
                inputs * (shape.iter().skip(2).product::<usize>() / spread).max(1)
            }
            ("Gemm" | "MatMul", 1) => from_end(node.flag("transB") != transposed),
            ("Gemm" | "MatMul", 0) => from_end(node.flag("transA") == transposed),
            ("BatchNormalization", 1 | 4) | ("Mul" | "Div", _) => return (1.0, 0.1),
            (op, 1) if op.ends_with("Normalization") => return (1.0, 0.1),
            ("PRelu", 1) => return (0.25, 0.05),
            ("Gather", 0) => return (0.0, 1.0),
            _ => return (0.0, 0.1),
        };
        (0.0, (self.gain(node) / fan_in.max(1) as f64).sqrt())
    }

    /// A rectifier halves the variance, and a residual sum adds to it.
    fn gain(&self, layer: &NodeProto) -> f64 {
        let mut reader = self.next(layer);
        if let Some((node, _)) = reader.filter(|(node, _)| node.is("BatchNormalization")) {
            reader = self.next(node);
        }
        match reader.map_or("", |(node, _)| &node.op_type) {
            "Relu" | "Clip" | "LeakyRelu" | "PRelu" => 2.0,
            "HardSwish" | "HardSigmoid" | "Sigmoid" | "Gelu" => 2.0,
            "Add" | "Sum" if !layer.is("MatMul") => 0.5,
            _ => 1.0,
        }
    }

    fn next(&self, node: &NodeProto) -> Option<(&'a NodeProto, usize)> {
        self.0.get(node.writes().next()?).copied()
    }
}

/// Uniform values with this mean and deviation.
fn drawn(
    name: &str,
    kind: DataType,
    shape: Vec<usize>,
    (mean, deviation): (f64, f64),
    seed: u64,
) -> Stored {
    let centre = mean as f32;
    let half_width = (deviation * 3f64.sqrt()) as f32;
    let key = name.bytes().fold(seed, |key, byte| (key ^ u64::from(byte)).wrapping_mul(FNV_PRIME));
    let mut random = rand_pcg::Pcg32::seed_from_u64(key);
    let mut draw = || centre + half_width * (random.next_u32() as i32 as f32 / -(i32::MIN as f32));
    let mut bytes = vec![0; shape.iter().product::<usize>() * kind.bytes()];
    match kind {
        DataType::F16 => {
            bytes.as_chunks_mut().0.fill_with(|| half::f16::from_f32(draw()).to_le_bytes());
        }
        DataType::F64 => bytes.as_chunks_mut().0.fill_with(|| f64::from(draw()).to_le_bytes()),
        _ => bytes.as_chunks_mut().0.fill_with(|| draw().to_le_bytes()),
    }
    Stored { kind, shape, bytes: bytes.into() }
}

const FNV_PRIME: u64 = 0x0100_0000_01b3;
const MAX_HOPS: usize = 8;
