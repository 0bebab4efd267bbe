//! Real values as affine forms of integers. Scalings, sums and clamps only edit the form, so that
//! a whole chain of them costs one requantization.

use super::code::BoundedInt;
use crate::graph::quantize::Equalization;
use crate::graph::quantize::quantization::largest;

/// `clamp(offset + the sum of the terms)`.
#[derive(Debug, Clone, PartialEq)]
pub struct Affine {
    pub terms: Vec<Term>,
    /// For each channel.
    pub offset: Vec<f64>,
    pub clamp: [f64; 2],
    /// A magnitude that calibration does not expect the value to pass, so that it may saturate there.
    pub clip: Option<f64>,
}

/// An integer times a scale.
#[derive(Debug, Clone, PartialEq)]
pub struct Term {
    pub integer: BoundedInt,
    /// For each channel.
    pub scale: Vec<f64>,
    pub kind: TermKind,
}

/// What makes a term's integer, and so what a requantization may change about that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TermKind {
    /// Anything that is fixed.
    Plain,
    /// A layer's sum, whose bias can take on a constant.
    Accumulator,
    /// The same, and the weights may also shrink a little before they are rounded, so that the
    /// multipliers are exact.
    AdjustableAccumulator,
}

const UNCLAMPED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

impl Affine {
    pub fn constant(offset: Vec<f64>) -> Self {
        Self { terms: Vec::new(), offset, clamp: UNCLAMPED, clip: None }
    }

    pub fn of_term(term: Term, offset: Vec<f64>) -> Self {
        Self { terms: vec![term], ..Self::constant(offset) }
    }

    /// `scale * (integer - zero_point)`.
    pub fn of_integer(integer: BoundedInt, scale: f64, zero_point: i32) -> Self {
        let channels = integer.bounds.len();
        let term = Term { integer, scale: vec![scale; channels], kind: TermKind::Plain };
        Self::of_term(term, vec![-scale * f64::from(zero_point); channels])
    }

    /// The value that this stands for, if it is held under `equalization`. A tensor of one channel may
    /// be broadcast over many.
    pub fn unequalized(self, equalization: &Equalization) -> Self {
        let channels = self.offset.len();
        let spread = |values: &[f64]| Vec::from_iter(values.iter().copied().cycle().take(channels));
        let factors = Vec::from_iter(spread(&equalization.gains).into_iter().map(f64::recip));
        self.times(&factors).plus(Self::constant(spread(&equalization.centres)))
    }

    pub fn is_constant(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn is_clamped(&self) -> bool {
        self.clamp != UNCLAMPED
    }

    pub fn has_accumulator(&self) -> bool {
        self.terms.iter().any(|term| term.kind != TermKind::Plain)
    }

    /// The value of a constant that is the same in every channel.
    pub fn as_scalar(&self) -> Option<f64> {
        uniform(&self.offset).filter(|_| self.is_constant())
    }

    /// With a factor for each channel. A clamp has one range for all channels, so a clamped form
    /// needs equal factors.
    pub fn times(mut self, factors: &[f64]) -> Self {
        let scales = self.terms.iter_mut().map(|term| &mut term.scale);
        for values in scales.chain([&mut self.offset]) {
            values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
        }
        self.clip = self.clip.map(|clip| clip * largest(factors));
        if self.is_clamped() {
            let [a, b] = self.clamp.map(|end| end * factors[0]);
            self.clamp = if factors[0] == 0.0 { UNCLAMPED } else { [a.min(b), a.max(b)] };
        }
        self
    }

    pub fn negated(self) -> Self {
        self.scaled(-1.0)
    }

    /// `other` is unclamped, and a scalar if `self` is clamped.
    pub fn plus(mut self, other: Self) -> Self {
        debug_assert!(!other.is_clamped(), "a clamp does not distribute over a sum");
        debug_assert!(
            !self.is_clamped() || other.is_constant(),
            "a clamp moves only by a constant"
        );
        let add = |sums: &mut [f64], values: &[f64]| {
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        };
        self.clip = self.clip.or(other.clip).map(|_| self.magnitude() + other.magnitude());
        self.clamp = self.clamp.map(|end| end + other.offset[0]);
        add(&mut self.offset, &other.offset);
        for term in other.terms {
            match self.terms.iter_mut().find(|own| own.integer.operand == term.integer.operand) {
                Some(own) => add(&mut own.scale, &term.scale),
                None => self.terms.push(term),
            }
        }
        self
    }

    pub fn at_least(self, bound: f64) -> Self {
        let clip = self.clip.map(|clip| clip.max(bound));
        Self { clamp: self.clamp.map(|end| end.max(bound)), clip, ..self }
    }

    pub fn at_most(self, bound: f64) -> Self {
        let clip = self.clip.map(|clip| clip.max(-bound));
        Self { clamp: self.clamp.map(|end| end.min(bound)), clip, ..self }
    }

    pub fn scaled(self, factor: f64) -> Self {
        let factors = vec![factor; self.offset.len()];
        self.times(&factors)
    }

    pub fn shifted(self, addend: f64) -> Self {
        let addends = vec![addend; self.offset.len()];
        self.plus(Self::constant(addends))
    }

    /// The largest magnitude that a scale for this value must hold.
    pub fn magnitude(&self) -> f64 {
        largest(&self.range()).min(self.clip.unwrap_or(f64::INFINITY))
    }

    /// The scale of the only term, if all channels share it.
    pub fn unit(&self) -> Option<f64> {
        let [term] = &self.terms[..] else { return None };
        term.unit()
    }

    /// The first scale from `finest` up that is a term's own times a power of two. That term then
    /// needs only a shift, and no multiplication.
    pub fn cheap_scale(&self, finest: f64) -> f64 {
        let unit = self.terms.iter().filter_map(Term::unit).reduce(f64::min).unwrap_or(1.0);
        unit * (finest / unit).log2().ceil().exp2()
    }

    /// The least and the greatest value, for any input.
    pub fn range(&self) -> [f64; 2] {
        let channels = (0..self.offset.len()).map(|channel| self.channel_range(channel));
        channels.fold([f64::INFINITY, f64::NEG_INFINITY], |all, own| {
            [all[0].min(own[0]), all[1].max(own[1])]
        })
    }

    pub fn channel_range(&self, channel: usize) -> [f64; 2] {
        let range = self.terms.iter().fold([self.offset[channel]; 2], |[min, max], term| {
            let [least, most] = term.range(channel);
            [min + least, max + most]
        });
        range.map(|end| end.max(self.clamp[0]).min(self.clamp[1]))
    }

    /// The form of one channel alone.
    pub fn channel(&self, channel: usize) -> Self {
        let term = |Term { integer, scale, kind }: &Term| Term {
            integer: BoundedInt {
                operand: integer.operand.clone(),
                bits: integer.bits,
                bounds: vec![integer.bounds[channel]],
            },
            scale: vec![scale[channel]],
            kind: *kind,
        };
        Self {
            terms: self.terms.iter().map(term).collect(),
            offset: vec![self.offset[channel]],
            ..*self
        }
    }

    pub fn without_clamp(self) -> Self {
        Self { clamp: UNCLAMPED, ..self }
    }
}

impl From<Term> for Affine {
    fn from(term: Term) -> Self {
        let offset = vec![0.0; term.scale.len()];
        Self::of_term(term, offset)
    }
}

impl Term {
    pub fn range(&self, channel: usize) -> [f64; 2] {
        let bounds = self.integer.bounds[channel];
        let [a, b] = [bounds.min, bounds.max].map(|end| end as f64 * self.scale[channel]);
        [a.min(b), a.max(b)]
    }

    /// What the integer 1 counts for, if that is final and the same in all channels.
    pub fn unit(&self) -> Option<f64> {
        uniform(&self.scale)
            .map(f64::abs)
            .filter(|&unit| unit > 0.0 && self.kind == TermKind::Plain)
    }
}

fn uniform(values: &[f64]) -> Option<f64> {
    values.first().copied().filter(|first| values.iter().all(|value| value == first))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Operand;
    use crate::graph::quantize::interval::Interval;

    /// `0.5 * (q - 2)`, for a `q` from -10 to 10.
    fn input(place: usize) -> Affine {
        let bounds = vec![Interval { min: -10, max: 10 }];
        Affine::of_integer(BoundedInt { operand: Operand::Input(place), bits: 8, bounds }, 0.5, 2)
    }

    #[test]
    fn terms_of_one_integer_cancel() {
        assert_eq!(input(0).range(), [-6.0, 4.0]);
        assert_eq!(input(0).plus(input(1).negated()).range(), [-10.0, 10.0]);
        assert_eq!(input(0).plus(input(0).negated()).range(), [0.0, 0.0]);
    }

    #[test]
    fn a_clamp_follows_a_scaling_and_a_shift() {
        let value = input(0).at_least(0.0).scaled(-2.0).shifted(1.0);
        assert_eq!(value.clamp, [f64::NEG_INFINITY, 1.0]);
        assert_eq!(value.range(), [-7.0, 1.0]);
    }
}
