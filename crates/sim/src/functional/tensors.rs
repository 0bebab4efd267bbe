//! Tensors as they enter the chip, leave it, or are seen in its scratchpads.

use super::Fallible;
use super::memory::Memory;
use pimc_base::strided::offsets;
use pimc_base::tensor::Array;
use pimc_bundle::{Manifest, Numerics, Piece, Probe, Quantization};

/// A NaN that no `f32` widens to. It marks an element that the program had no need to compute.
const SKIPPED: f64 = f64::from_bits(0x7ff8_0000_0000_0001);

/// A tensor with the values that the chip holds: under `int8`, its integers.
#[derive(Debug, Clone)]
pub struct Observed {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
    pub quantization: Option<Quantization>,
}

impl Observed {
    /// The numbers that the values stand for. An element that was not computed is NaN.
    pub fn real(&self) -> Array {
        let real = |&value: &f64| match self.quantization {
            Some(q) => (value - f64::from(q.zero_point)) as f32 * q.scale,
            None => value as f32,
        };
        Array::floats(self.shape.clone(), self.values.iter().map(real).collect())
    }

    pub fn is_computed(&self, index: usize) -> bool {
        self.values[index].to_bits() != SKIPPED.to_bits()
    }
}

pub fn observed(shape: Vec<usize>, values: Vec<f64>, element: Element) -> Observed {
    Observed { shape, values, quantization: element.0 }
}

/// How a tensor's elements lie in memory: as integers, or else as one `f32` cell each.
#[derive(Clone, Copy)]
pub struct Element(Option<Quantization>);

impl Element {
    pub fn new(manifest: &Manifest, quantization: Option<Quantization>) -> Self {
        const PLAIN_BYTE: Quantization = Quantization { bits: 8, scale: 1.0, zero_point: 0 };
        Self((manifest.numerics == Numerics::Int8).then(|| quantization.unwrap_or(PLAIN_BYTE)))
    }

    pub fn cells(self) -> usize {
        self.0.map_or(1, |integer| integer.bits as usize / 8)
    }

    pub fn encode(self, value: f32, bytes: &mut [u8]) {
        let Some(Quantization { bits, scale, zero_point }) = self.0 else {
            return bytes.copy_from_slice(&value.to_ne_bytes());
        };
        let limit = 1i64 << (bits - 1);
        let integer = ((value / scale).round_ties_even() as i64).saturating_add(zero_point.into());
        bytes.copy_from_slice(&integer.clamp(-limit, limit - 1).to_le_bytes()[..bytes.len()]);
    }

    /// The inverse of [`Self::decode`].
    pub fn restore(self, value: f64, bytes: &mut [u8]) {
        match self.0 {
            Some(_) => bytes.copy_from_slice(&(value as i64).to_le_bytes()[..bytes.len()]),
            None => bytes.copy_from_slice(&(value as f32).to_ne_bytes()),
        }
    }

    pub fn decode(self, bytes: &[u8]) -> f64 {
        match self.0 {
            Some(_) => super::integer::from_bytes(bytes) as f64,
            None => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        }
    }
}

/// One sample of a probed tensor, filling up piece by piece.
pub struct Capture<'a> {
    probe: &'a Probe,
    element: Element,
    dense: Vec<f64>,
}

impl<'a> Capture<'a> {
    pub fn new(probe: &'a Probe, manifest: &Manifest) -> Self {
        let element = Element::new(manifest, probe.quantization);
        Self { probe, element, dense: vec![SKIPPED; probe.dims.iter().product()] }
    }

    /// An element that was never written is taken as NaN.
    pub fn take(&mut self, piece: &Piece, scratchpad: &Memory) -> Fallible {
        let [_, height, width, depth] = self.probe.dims;
        let [image, top, left, front] = piece.origin.map(|at| at as usize);
        let [rows, columns, channels] = piece.extent.map(|size| size as usize);
        let cells = self.element.cells();
        let bytes = |elements: usize| (elements * cells * scratchpad.cell.span) as i64;
        for row in 0..rows {
            for column in 0..columns.min(width.saturating_sub(left)) {
                let address = i64::from(piece.address) + bytes((row * columns + column) * channels);
                let position = (image * height + top + row) * width + left + column;
                let values = &mut self.dense[position * depth + front..][..channels];
                let firsts = scratchpad.locate(address, bytes(channels))?.step_by(cells);
                for (value, first) in values.iter_mut().zip(firsts) {
                    let read = scratchpad.read(first..first + cells);
                    *value = read.map_or(f64::NAN, |bytes| self.element.decode(bytes));
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> (String, Observed) {
        let Probe { name, shape, strides, .. } = self.probe;
        let values = offsets(shape, strides).map(|at| self.dense[at]).collect();
        (name.clone(), observed(shape.clone(), values, self.element))
    }
}
