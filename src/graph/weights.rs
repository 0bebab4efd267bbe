//! Lazy views of weights, which stay in the mapped model file until they stream to the bundle.

use super::Window;
use bytes::Bytes;
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Arc;

/// How one weight is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WeightFormat {
    F32,
    F16,
    /// A byte each, which holds a signed integer of this many bits.
    Int(u8),
}

impl WeightFormat {
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 => 2,
            Self::Int(_) => 1,
        }
    }
}

/// A layer's weights, indexed by output channel, input channel within its group, tap row and tap
/// column.
#[derive(Clone)]
pub struct Weights {
    /// Little-endian elements.
    pub bytes: Bytes,
    pub format: WeightFormat,
    /// In elements, for each of the four indices.
    pub strides: [usize; 4],
    /// Where each input channel is stored, when a re-indexing was absorbed.
    pub input_order: Option<Arc<[u32]>>,
    /// A factor for each output channel, when a scaling was absorbed.
    pub scale: Option<Arc<[f32]>>,
}

impl Weights {
    /// Without the bytes past the last weight, where the four indices have these sizes.
    pub fn trimmed(&self, mut sizes: [usize; 4]) -> Self {
        if let Some(order) = &self.input_order {
            sizes[1] = order.iter().map(|&input| input as usize + 1).fold(0, usize::max);
        }
        let last: usize = sizes.iter().zip(self.strides).map(|(size, by)| (size - 1) * by).sum();
        Self { bytes: self.bytes.slice(..(last + 1) * self.format.bytes()), ..self.clone() }
    }

    /// The weights of these output channels only.
    pub fn of_outputs(&self, outputs: Range<usize>) -> Self {
        let bytes = self.bytes.slice(outputs.start * self.strides[0] * self.format.bytes()..);
        Self { bytes, scale: self.scale.as_ref().map(|all| all[outputs].into()), ..self.clone() }
    }

    /// The weights of these input channels only.
    pub fn of_inputs(&self, inputs: Range<usize>) -> Self {
        match &self.input_order {
            Some(order) => Self { input_order: Some(order[inputs].into()), ..self.clone() },
            None => {
                let bytes =
                    self.bytes.slice(inputs.start * self.strides[1] * self.format.bytes()..);
                Self { bytes, ..self.clone() }
            }
        }
    }

    /// The same weights with each output channel's side by side, for work that reads every filter
    /// more than once. A matrix that is stored by inputs would miss the cache at each weight.
    pub fn by_output(&self, window: Window, depth: usize, outputs: usize) -> Self {
        /// Outputs that fill a few lines of the cache.
        const BAND: usize = 64;
        let is_by_input = self.strides[0] == 1 && self.strides[1] > BAND && window.taps() == 1;
        if !is_by_input || self.format != WeightFormat::F32 {
            return self.clone();
        }
        let stored = self.bytes.as_chunks::<4>().0;
        let mut turned = vec![0; outputs * depth * 4];
        turned.as_chunks_mut().0.par_chunks_mut(BAND * depth).enumerate().for_each(
            |(band, filters)| {
                // Blocks that are narrow both ways keep the reads and the writes in the cache.
                for first in (0..depth).step_by(16) {
                    for (output, filter) in (band * BAND..).zip(filters.chunks_mut(depth)) {
                        for (input, weight) in (first..).zip(filter[first..].iter_mut().take(16)) {
                            *weight = stored[self.index(output, input, 0, 0)];
                        }
                    }
                }
            },
        );
        Self { bytes: turned.into(), strides: [depth, 1, 0, 0], input_order: None, ..self.clone() }
    }

    /// The bits of an integer weight. A float counts as `--bits` wide, which the IR does not know.
    pub fn bits(&self) -> Option<u32> {
        if let WeightFormat::Int(bits) = self.format { Some(bits.into()) } else { None }
    }

    #[inline(always)]
    pub fn at(&self, output: usize, input: usize, y: usize, x: usize) -> f32 {
        let stored = self.stored(self.index(output, input, y, x));
        self.scale_of(output).map_or(stored, |scale| stored * scale)
    }

    /// One output channel's weights, by tap row, tap column and input channel, of which there are
    /// `depth`.
    pub fn filter(&self, window: Window, depth: usize, output: usize) -> Vec<f32> {
        // One loop for each format, since every weight of a model passes through here several times.
        let mut filter = match self.format {
            WeightFormat::F32 => self.gather(window, depth, output, f32::from_le_bytes),
            WeightFormat::F16 => {
                self.gather(window, depth, output, |pair| half::f16::from_le_bytes(pair).into())
            }
            WeightFormat::Int(_) => {
                self.gather(window, depth, output, |[byte]| f32::from(byte as i8))
            }
        };
        if let Some(scale) = self.scale_of(output) {
            filter.iter_mut().for_each(|weight| *weight *= scale);
        }
        filter
    }

    fn gather<const N: usize>(
        &self,
        window: Window,
        depth: usize,
        output: usize,
        decode: impl Fn([u8; N]) -> f32,
    ) -> Vec<f32> {
        let [per_output, per_input, per_y, per_x] = self.strides;
        let mut filter = Vec::with_capacity(window.taps() * depth);
        for y in 0..window.y.taps {
            for x in 0..window.x.taps {
                let tap = &self.bytes.as_chunks().0[output * per_output + y * per_y + x * per_x..];
                let at = |input: usize| decode(tap[input * per_input]);
                match &self.input_order {
                    Some(order) => filter.extend(order[..depth].iter().map(|&i| at(i as usize))),
                    None if per_input == 1 => {
                        filter.extend(tap[..depth].iter().map(|&w| decode(w)))
                    }
                    None => filter.extend((0..depth).map(at)),
                }
            }
        }
        filter
    }

    /// Where a weight is stored, in elements.
    #[inline(always)]
    pub fn index(&self, output: usize, input: usize, y: usize, x: usize) -> usize {
        let input = self.input_order.as_ref().map_or(input, |order| order[input] as usize);
        let [per_output, per_input, per_y, per_x] = self.strides;
        output * per_output + input * per_input + y * per_y + x * per_x
    }

    /// The weight at this index, before any scale.
    #[inline(always)]
    pub fn stored(&self, index: usize) -> f32 {
        match self.format {
            WeightFormat::F32 => f32::from_le_bytes(self.bytes.as_chunks().0[index]),
            WeightFormat::F16 => half::f16::from_le_bytes(self.bytes.as_chunks().0[index]).into(),
            WeightFormat::Int(_) => f32::from(self.bytes[index] as i8),
        }
    }

    #[inline(always)]
    pub fn scale_of(&self, output: usize) -> Option<f32> {
        self.scale.as_ref().map(|scale| scale[output])
    }
}

impl PartialEq for Weights {
    fn eq(&self, other: &Self) -> bool {
        (self.format, self.strides, &self.input_order, &self.scale)
            == (other.format, other.strides, &other.input_order, &other.scale)
            && (std::ptr::eq(&*self.bytes, &*other.bytes) || self.bytes == other.bytes)
    }
}

impl std::fmt::Debug for Weights {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} bytes of {:?}", self.bytes.len(), self.format)
    }
}

/// The span of several layers' widths, which reads as `4-bit` or `2- to 8-bit`.
#[derive(Debug, Clone, Copy)]
pub struct WeightWidths {
    pub narrowest: u32,
    pub widest: u32,
}

impl WeightWidths {
    pub fn of(bits: impl Iterator<Item = u32> + Clone) -> Option<Self> {
        Some(Self { narrowest: bits.clone().min()?, widest: bits.max()? })
    }
}

impl std::fmt::Display for WeightWidths {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if self.narrowest < self.widest {
            write!(f, "{}- to ", self.narrowest)?;
        }
        write!(f, "{}-bit", self.widest)
    }
}
