//! What the user is told when a model has no integer form, or loses much in it.

use super::weight_bits;
use crate::graph::quantize::{QuantizeError, Quantized};
use crate::graph::{Graph, NodeId, WeightWidths};
use pimc_base::Error;
use pimc_base::fidelity::{DEFAULT_MIN_SNR_DB, Errors};

pub const HOW_TO_CALIBRATE: &str = "pass --calibrate SAMPLES.npy, a file of typical inputs stacked along an extra \
    leading axis (for several inputs, an .npz with an array for each)";

/// How many names a notice lists.
const LISTED: usize = 3;

pub fn explain(graph: &Graph, error: QuantizeError) -> Error {
    let name = |id: NodeId| &graph[id].name;
    match error {
        QuantizeError::NotInteger(id) => {
            Error::Unsupported(format!("layer {:?} cannot be computed in integers", name(id)))
        }
        QuantizeError::NoRange(id) => Error::Usage(format!(
            "the model does not quantize {:?}, which int8 must; {HOW_TO_CALIBRATE}",
            name(id)
        )),
        QuantizeError::NotFinite(id) => Error::Unsupported(format!(
            "layer {:?} has an infinite constant, which no integer can stand for",
            name(id)
        )),
        QuantizeError::Overflow(id) => Error::Unsupported(format!(
            "some inputs would overflow the 32-bit integers of layer {:?}: it sums too many terms, \
             or its result's range is tiny beside theirs; split the layer, or quantize it with \
             more varied samples",
            name(id)
        )),
    }
}

/// The notice for an output that calibration has found to be poor, as a whole or in some channels.
/// Those are not judged if they are the scores of words, since most words have no chance.
pub fn loss(
    name: &str,
    Errors { whole, channels, .. }: &Errors,
    has_words: bool,
) -> Option<String> {
    if let Some(db) = whole.db().filter(|&db| db < DEFAULT_MIN_SNR_DB) {
        return Some(format!(
            "rounding leaves {name:?} a signal-to-noise ratio of only {db:.1} dB on the calibration \
             samples, which --verify would refuse"
        ));
    }
    let worst = channels.worst().filter(|_| !has_words)?;
    let count = channels.lost();
    (count > 0).then(|| {
        format!("{count} channel(s) of {name:?} are smaller than their rounding errors ({worst})")
    })
}

/// The notice for a quantized model whose weights could not stay as they were.
pub fn rounded_anew(Quantized { graph, rounded_layers: layers, .. }: &Quantized) -> String {
    let nodes = graph.order().into_iter().map(|id| &graph[id]);
    let widths = nodes.filter(|node| layers.contains(&node.name)).filter_map(weight_bits);
    let width = WeightWidths::of(widths).map(|all| format!("{all} ")).unwrap_or_default();
    let mut names = layers[..layers.len().min(LISTED)].join(", ");
    if layers.len() > LISTED {
        names += &format!(" and {} more", layers.len() - LISTED);
    }
    format!(
        "the weights of {names} were rounded anew, since crossbars hold signed {width}weights with \
         no zero point; quantize weights symmetrically to keep them exact"
    )
}

pub fn blank_input(name: &str) -> String {
    format!(
        "{name:?} is zero in every sample, so other values may saturate; add a sample that has some"
    )
}
