//! The tensors that wait in global memory between segments, for one sample.

use super::TimedSegment;
use pimc_bundle::{Manifest, Port};
use std::collections::BTreeMap;

pub struct LiveTensors(Vec<Lifetime>);

/// Of one tensor.
struct Lifetime {
    bytes: u64,
    /// The segment that first has it as a port,
    first: usize,
    /// and the last.
    last: usize,
    /// Otherwise the host gives it to each chip that reads it.
    is_made: bool,
}

impl LiveTensors {
    pub fn new(parts: &[TimedSegment]) -> Self {
        let mut lifetimes = BTreeMap::new();
        for (index, TimedSegment { manifest, .. }) in parts.iter().enumerate() {
            for (ports, is_made) in [(&manifest.inputs, false), (&manifest.outputs, true)] {
                for port in ports {
                    let lifetime = Lifetime {
                        bytes: bytes(port, manifest),
                        first: index,
                        last: index,
                        is_made,
                    };
                    lifetimes.entry(&port.name).or_insert(lifetime).last = index;
                }
            }
        }
        Self(lifetimes.into_values().collect())
    }

    /// The bytes that earlier segments make for this one and for later ones.
    pub fn arriving_at(&self, segment: usize) -> u64 {
        self.sum(|lifetime| {
            lifetime.is_made && lifetime.first < segment && segment <= lifetime.last
        })
    }

    pub fn live_in(&self, segment: usize) -> u64 {
        self.sum(|lifetime| (lifetime.first..=lifetime.last).contains(&segment))
    }

    fn sum(&self, counts: impl Fn(&Lifetime) -> bool) -> u64 {
        self.0.iter().filter(|lifetime| counts(lifetime)).map(|lifetime| lifetime.bytes).sum()
    }
}

/// Constants and spills.
pub fn bytes_besides_ports(manifest: &Manifest) -> u64 {
    let ports = manifest.inputs.iter().chain(&manifest.outputs);
    let by_address = BTreeMap::from_iter(ports.map(|port| (port.address, bytes(port, manifest))));
    manifest.global_bytes.saturating_sub(by_address.values().sum())
}

fn bytes(port: &Port, manifest: &Manifest) -> u64 {
    let width =
        port.quantization.map_or(manifest.element_bytes(), |integer| (integer.bits / 8).into());
    port.shape.iter().product::<usize>() as u64 * width
}
