//! The traffic between cores, by the layer that it serves.

use super::data::Traffic;
use pimc_bundle::{DebugInfo, Programs};
use pimc_target::isa::Opcode;
use std::collections::BTreeMap;

/// For each layer, the bytes of its `send`s between each pair of cores.
pub fn by_layer(programs: &Programs, debug: &DebugInfo) -> Vec<Vec<Traffic>> {
    let mut layers: Vec<Vec<Traffic>> = vec![Vec::new(); debug.layers.len()];
    for (from, program) in programs.cores.iter().enumerate() {
        let mut sent = BTreeMap::<_, u64>::new();
        for (index, send) in program.iter().enumerate().filter(|(_, i)| i.op == Opcode::Send) {
            if let Some(layer) = debug.layer_at(from, index) {
                *sent.entry((layer, send.arg as usize)).or_default() += send.n as u64;
            }
        }
        for ((layer, to), bytes) in sent {
            layers[layer].push(Traffic { from, to, bytes });
        }
    }
    layers
}
