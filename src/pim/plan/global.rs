//! Global memory: ports and constant tensors, then blocks of vector constants, then spills.

use crate::pim::kernel::Constant;
use crate::spatial::{GlobalId, LayerId, Network};
use index_vec::IndexVec;
use std::sync::Arc;

index_vec::define_index_type! {
    pub struct BlockId = u32;
}

#[derive(Debug, Clone, Default)]
pub struct GlobalLayout {
    /// The address of each of the network's global tensors.
    pub tensors: IndexVec<GlobalId, u64>,
    pub blocks: IndexVec<BlockId, ConstantBlock>,
    pub bytes: u64,
}

/// A routine's constants for the tiles whose channels start at `first_channel`.
#[derive(Debug, Clone)]
pub struct ConstantBlock {
    pub layer: LayerId,
    pub constants: Arc<[Constant]>,
    pub first_channel: usize,
    pub address: u64,
    pub bytes: usize,
}

impl GlobalLayout {
    pub fn new(network: &Network) -> Self {
        let mut layout = Self::default();
        for tensor in &network.globals {
            let address =
                layout.reserve(tensor.shape.elements() * network.bytes_of(tensor.element));
            layout.tensors.push(address);
        }
        layout
    }

    /// Appends `bytes`, and gives their address.
    pub fn reserve(&mut self, bytes: usize) -> u64 {
        let address = self.bytes;
        self.bytes += bytes as u64;
        address
    }
}
