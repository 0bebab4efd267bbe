//! What its readers ask of each layer: how often, and how soon.

use crate::spatial::cost::factors;
use crate::spatial::{ByLayer, Head, LayerId, Network};

/// What bears on the cost of a layer, of those that read it.
pub struct Readers {
    /// About how often each element of the result is sent.
    pub sends: f64,
    /// How many layers deeper than it its first reader is, less one: the time that it has to spare.
    pub slack: usize,
}

pub fn of(network: &Network) -> ByLayer<Readers> {
    let depths = depths(network);
    let sends_to = |&reader: &LayerId| match network[reader].head {
        Head::Product => factors::SENDS_TO_A_PRODUCT,
        _ => 1.0,
    };
    let of_layer = |(id, readers): (LayerId, &Vec<LayerId>)| Readers {
        sends: readers.iter().map(sends_to).sum::<f64>().max(1.0),
        slack: readers.iter().map(|&reader| depths[reader] - depths[id] - 1).min().unwrap_or(0),
    };
    network.readers().iter_enumerated().map(of_layer).collect()
}

/// The longest chain of layers before each.
fn depths(network: &Network) -> ByLayer<usize> {
    let mut depths = ByLayer::<usize>::new();
    for layer in &network.layers {
        depths.push(layer.producers().map(|producer| depths[producer] + 1).fold(0, usize::max));
    }
    depths
}
