//! Real values as affine forms of integers. Scalings, sums and clamps only edit the form, so that
//! a whole chain of them costs one requantisation.

use super::steps::Integer;

/// `clamp(offset + the sum of the terms)`.
#[derive(Debug, Clone, PartialEq)]
pub struct Affine {
    pub terms: Vec<Term>,
    /// For each channel.
    pub offset: Vec<f64>,
    pub clamp: [f64; 2],
    /// A magnitude that calibration does not expect the value to pass, so that it may saturate there.
    pub reach: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Term {
    pub integer: Integer,
    /// For each channel.
    pub scale: Vec<f64>,
    pub role: Role,
}

/// What a requantisation may change about the node that makes a term.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// An accumulator, whose bias can take on a constant.
    Accumulator,
    /// An accumulator whose weights are not rounded yet, so that their scales can grow a little
    /// to make the multipliers exact.
    OpenAccumulator,
}

const UNCLAMPED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

impl Affine {
    pub fn constant(offset: Vec<f64>) -> Self {
        Self { terms: Vec::new(), offset, clamp: UNCLAMPED, reach: None }
    }

    pub fn of_term(term: Term, offset: Vec<f64>) -> Self {
        Self { terms: vec![term], ..Self::constant(offset) }
    }

    /// `scale * (integer - zero_point)`.
    pub fn of_integer(integer: Integer, scale: f64, zero_point: i32) -> Self {
        let channels = integer.bounds.len();
        let term = Term { integer, scale: vec![scale; channels], role: Role::Plain };
        Self::of_term(term, vec![-scale * f64::from(zero_point); channels])
    }

    pub fn is_constant(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn is_clamped(&self) -> bool {
        self.clamp != UNCLAMPED
    }

    pub fn has_accumulator(&self) -> bool {
        self.terms.iter().any(|term| term.role != Role::Plain)
    }

    /// The value of a constant that is the same in every channel.
    pub fn as_scalar(&self) -> Option<f64> {
        uniform(&self.offset).filter(|_| self.is_constant())
    }

    /// A clamped form takes only uniform factors.
    pub fn times(mut self, factors: &[f64]) -> Self {
        let scales = self.terms.iter_mut().map(|term| &mut term.scale);
        for values in scales.chain([&mut self.offset]) {
            values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
        }
        self.reach = self.reach.map(|reach| reach * largest(factors));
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
        let add = |sums: &mut [f64], values: &[f64]| {
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        };
        self.reach = self.reach.or(other.reach).map(|_| self.magnitude() + other.magnitude());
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
        let reach = self.reach.map(|reach| reach.max(bound));
        Self { clamp: self.clamp.map(|end| end.max(bound)), reach, ..self }
    }

    pub fn at_most(self, bound: f64) -> Self {
        let reach = self.reach.map(|reach| reach.max(-bound));
        Self { clamp: self.clamp.map(|end| end.min(bound)), reach, ..self }
    }

    pub fn scaled(self, factor: f64) -> Self {
        let factors = vec![factor; self.offset.len()];
        self.times(&factors)
    }

    pub fn shifted(self, addend: f64) -> Self {
        let addends = vec![addend; self.offset.len()];
        self.plus(Self::constant(addends))
    }

    /// The largest that a scale must hold.
    pub fn magnitude(&self) -> f64 {
        largest(&self.range()).min(self.reach.unwrap_or(f64::INFINITY))
    }

    /// The only term's scale, if all channels share it.
    pub fn unit(&self) -> Option<f64> {
        let [term] = &self.terms[..] else { return None };
        term.unit()
    }

    /// The first scale from `finest` up that is a term's own times a power of two, which spares that
    /// term its multiplication.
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
        let term = |Term { integer, scale, role }: &Term| Term {
            integer: Integer {
                operand: integer.operand.clone(),
                bits: integer.bits,
                bounds: vec![integer.bounds[channel]],
            },
            scale: vec![scale[channel]],
            role: *role,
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

    /// What the integer 1 counts for, if that is settled and the same in all channels.
    pub fn unit(&self) -> Option<f64> {
        uniform(&self.scale).map(f64::abs).filter(|&unit| unit > 0.0 && self.role == Role::Plain)
    }
}

pub fn largest(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

fn uniform(values: &[f64]) -> Option<f64> {
    values.first().copied().filter(|first| values.iter().all(|value| value == first))
}
