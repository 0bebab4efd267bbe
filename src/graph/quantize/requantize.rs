//! Turns an affine form into one integer: multiply, add, shift right, saturate.

use super::affine::{Affine, Role, Term, largest};
use super::equalization::Equalization;
use super::interval::Interval;
use super::prune::prune;
use super::steps::{Integer, Steps};
use crate::graph::StepOp;
use rayon::prelude::*;

/// The integer `q` that is wanted, which stands for `scale * (q - zero_point)`.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    pub scale: f64,
    pub zero_point: i32,
    pub bits: u8,
}

/// What the requantisation of an accumulator asks of its layer, for each output channel.
#[derive(Debug, Clone)]
pub struct Tuning {
    /// A factor of at most 1 on the weights before they are rounded.
    pub shrink: Vec<f64>,
    /// An addition to the integer bias.
    pub bias: Vec<i64>,
}

impl Tuning {
    pub fn unchanged(channels: usize) -> Self {
        Self { shrink: vec![1.0; channels], bias: vec![0; channels] }
    }
}

/// `(offset + the sum of the products) >> shift`.
struct Plan {
    products: Vec<Product>,
    /// It includes the half that makes the shift round to nearest.
    offset: Vec<i64>,
    shift: u32,
}

/// `((integer + bias) >> coarsen) * multiplier`, where only an accumulator has a bias.
struct Product {
    bias: Vec<i64>,
    coarsen: u32,
    multiplier: Vec<i64>,
}

/// Gives nothing if the form's range is too large for 32 bits at the target's scale.
pub fn requantize(
    steps: &mut Steps,
    value: &Affine,
    target: Target,
) -> Option<(Integer, Option<Tuning>)> {
    let value = target.in_steps(value.clone());
    let part = Part::fitted(value.clone(), target.bits, negligible(target.bits))?;
    let (shifted, tuning) = write(steps, &value, &[part], target.bits)?;
    Some((steps.clamp(shifted, target.limits(value.clamp), target.bits), tuning))
}

/// The same into an equalized form. Each channel gets shifts of its own, so that a large channel
/// leaves a small one all the bits of its multiplier.
pub fn requantize_channels(
    steps: &mut Steps,
    value: &Affine,
    target: Target,
    Equalization { gains, centres }: &Equalization,
) -> Option<(Integer, Option<Tuning>)> {
    let limits = |(gain, centre): (&f64, &f64)| {
        let held = value.clamp.map(|end| (end - centre) * gain);
        target.limits(held.map(|end| end / target.scale + f64::from(target.zero_point)))
    };
    let limits = Vec::from_iter(gains.iter().zip(centres).map(limits));
    let centred = value.clone().without_clamp().plus(Affine::constant(centres.clone()).negated());
    let value = target.in_steps(centred.times(gains));
    let Interval { min, max } = Interval::hull(limits.iter().copied());
    let saturating = value.at_least(min as f64).at_most(max as f64);
    let value = prune(steps, saturating, Target { scale: 1.0, zero_point: 0, ..target });

    let fitted = |channel| Part::fitted(value.channel(channel), target.bits, SLIGHT);
    let parts = (0..gains.len()).into_par_iter().map(fitted).collect::<Option<Vec<_>>>()?;
    let (shifted, tuning) = write(steps, &value, &parts, target.bits)?;
    Some((steps.clamp_channels(shifted, &limits, target.bits), tuning))
}

impl Target {
    fn in_steps(self, value: Affine) -> Affine {
        value.scaled(1.0 / self.scale).shifted(self.zero_point.into())
    }

    /// The integers that a clamp, given in steps, lets through.
    fn limits(self, clamp: [f64; 2]) -> Interval {
        let width = Interval::of_width(self.bits);
        let [min, max] = clamp.map(|end| ((end + 0.5).floor() as i64).clamp(width.min, width.max));
        Interval { min, max }
    }
}

/// A run of channels that share their shifts.
struct Part {
    value: Affine,
    plan: Plan,
    /// The width of its products and sums.
    bits: u8,
}

impl Part {
    /// With as many fraction bits as are useful and fit.
    fn fitted(value: Affine, bits: u8, negligible: f64) -> Option<Self> {
        let enough = value.terms.iter().map(useful_shift).max()?;
        let (plan, width) = (0..=enough).rev().find_map(|shift| {
            let plan = Plan::new(&value, shift, bits, negligible)?;
            plan.width(&value).map(|width| (plan, width))
        })?;
        Some(Self { value, plan, bits: width.max(bits) })
    }

    fn for_each_channel(&self, shift: u32) -> Vec<i64> {
        vec![shift.into(); self.value.offset.len()]
    }
}

/// All steps but the last clamp. `parts` hold the channels of `value`, in order.
fn write(
    steps: &mut Steps,
    value: &Affine,
    parts: &[Part],
    result_bits: u8,
) -> Option<(Integer, Option<Tuning>)> {
    fn joined<T>(parts: &[Part], of: impl Fn(&Part) -> Vec<T>) -> Vec<T> {
        parts.iter().flat_map(of).collect()
    }
    let bits = parts.iter().map(|part| part.bits).max()?;
    let mut tuning = None;
    let mut sum: Option<Integer> = None;
    for (place, term) in value.terms.iter().enumerate() {
        if term.role != Role::Plain {
            let shrink = joined(parts, |Part { value, plan, .. }| {
                plan.products[place].shrink(&value.terms[place], plan.shift)
            });
            let bias = joined(parts, |part| part.plan.products[place].bias.clone());
            tuning = Some(Tuning { shrink, bias });
        }
        let bounds = joined(parts, |Part { value, plan, .. }| {
            plan.products[place].biased(&value.terms[place]).collect()
        });
        let coarsen =
            joined(parts, |part| part.for_each_channel(part.plan.products[place].coarsen));
        let multiplier = joined(parts, |part| part.plan.products[place].multiplier.clone());
        let coarse = steps.shift_channels(Integer { bounds, ..term.integer.clone() }, &coarsen, 8);
        let scaled = steps.multiply(coarse, &multiplier, bits);
        sum = Some(match sum {
            Some(sum) => steps.push(StepOp::Add, &sum, Some(&scaled), bits),
            None => scaled,
        });
    }
    let sum = steps.add_constant(sum?, &joined(parts, |part| part.plan.offset.clone()));
    let shifts = joined(parts, |part| part.for_each_channel(part.plan.shift));
    Some((steps.shift_channels(sum, &shifts, result_bits), tuning))
}

/// More fraction bits than this would not make the term noticeably more exact.
fn useful_shift(term: &Term) -> u32 {
    let bits = if term.role == Role::OpenAccumulator {
        (256.0 / largest(&term.scale)).log2().max(16.0)
    } else {
        (term.integer.hull().magnitude() as f64).log2() + 7.0
    };
    (bits.ceil() as u32).min(30)
}

/// An error that is not worth another step, in steps of a result of `bits` bits.
fn negligible(bits: u8) -> f64 {
    if bits == 8 { SLIGHT } else { 2.0 }
}

/// That of bytes and of equalized results. In a state that counts, two steps may be all that is added.
const SLIGHT: f64 = 1.0 / 32.0;

fn to_i32_range(value: f64) -> Option<i64> {
    (value.abs() <= f64::from(i32::MAX)).then_some(value as i64)
}

impl Plan {
    fn new(value: &Affine, shift: u32, bits: u8, negligible: f64) -> Option<Self> {
        let one = f64::from(1u32 << shift);
        let products = value.terms.iter().map(|term| Product::new(term, one, bits, negligible));
        let products: Vec<_> = products.collect::<Option<_>>()?;
        let offset = value.offset.iter().enumerate().map(|(channel, offset)| {
            // A shift rounds down, and so loses nearly half of the coarser step on average.
            let lost = products.iter().map(|product| {
                product.multiplier[channel] as f64
                    * (0.5 - 0.5 / f64::from(1u32 << product.coarsen))
            });
            to_i32_range((offset * one + lost.sum::<f64>()).round() + (one / 2.0).floor())
        });
        let mut plan = Self { offset: offset.collect::<Option<_>>()?, products, shift };
        plan.cancel_twos();
        if let Some(place) = value.terms.iter().position(|term| term.role != Role::Plain) {
            plan.move_offset_to_bias(place, &value.terms[place], negligible);
        }
        Some(plan)
    }

    /// This changes no result, and removes the multiplication where the scales are equal.
    fn cancel_twos(&mut self) {
        let multipliers = self.products.iter().flat_map(|product| &product.multiplier);
        let twos = multipliers.fold(self.shift, |twos, value| value.trailing_zeros().min(twos));
        let multipliers = self.products.iter_mut().flat_map(|product| &mut product.multiplier);
        multipliers.chain(&mut self.offset).for_each(|value| *value >>= twos);
        self.shift -= twos;
    }

    /// Saves a 32-bit addition, where the accumulator's unit is fine enough.
    fn move_offset_to_bias(&mut self, place: usize, term: &Term, negligible: f64) {
        let product = &mut self.products[place];
        let allowed = negligible * f64::from(1u32 << self.shift);
        let channels = self.offset.iter().zip(&product.multiplier).zip(&term.integer.bounds);
        let bias = channels.map(|((&offset, &multiplier), bounds)| {
            let unit = multiplier as f64 / f64::from(1u32 << product.coarsen);
            let bias = to_i32_range((offset as f64 / unit).round())?;
            // A partial sum and the zero point's share of the bias are each within the bounds.
            let has_room = Interval::point(bias.abs() + 2 * bounds.magnitude()).fits(32);
            (has_room && (bias as f64 * unit - offset as f64).abs() <= allowed).then_some(bias)
        });
        if let Some(bias) = bias.collect() {
            product.bias = bias;
            self.offset.fill(0);
        }
    }

    /// The width that holds every product and sum, if one does.
    fn width(&self, value: &Affine) -> Option<u8> {
        let mut sums = vec![Interval::point(0); self.offset.len()];
        let mut all = Interval::point(0);
        for (term, product) in value.terms.iter().zip(&self.products) {
            let coarsen = Interval::point(product.coarsen.into());
            let channels = product.biased(term).zip(&product.multiplier);
            for (sum, (bounds, &multiplier)) in sums.iter_mut().zip(channels) {
                let coarse = bounds.after(StepOp::ShiftRight, coarsen, 32);
                let scaled = coarse.times(Interval::point(multiplier));
                *sum = sum.plus(scaled);
                all = Interval::hull([all, scaled, *sum]);
            }
        }
        for (sum, offset) in sums.into_iter().zip(self.offset.iter().copied().map(Interval::point))
        {
            all = Interval::hull([all, offset, sum.plus(offset)]);
        }
        all.fits(32).then(|| all.width())
    }
}

impl Product {
    fn new(term: &Term, one: f64, bits: u8, negligible: f64) -> Option<Self> {
        let is_open = term.role == Role::OpenAccumulator;
        let coarsen = if is_open { 0 } else { best_coarsening(term, one, bits, negligible) };
        let one = one * f64::from(1u32 << coarsen);
        // With 15 significant bits, a byte's product needs no 32-bit operands.
        let excess = (largest(&term.scale) * one / f64::from(i16::MAX)).log2().ceil();
        let grain = if term.integer.bits == 8 { excess.clamp(0.0, 6.0).exp2() } else { 1.0 };
        let multiplier = term.scale.iter().map(|scale| {
            to_i32_range(if is_open {
                (scale.abs() * one).ceil().max(1.0).copysign(*scale)
            } else {
                (scale * one / grain).round() * grain
            })
        });
        let multiplier = multiplier.collect::<Option<_>>()?;
        Some(Self { bias: vec![0; term.scale.len()], coarsen, multiplier })
    }

    fn biased<'a>(&'a self, term: &'a Term) -> impl Iterator<Item = Interval> + 'a {
        let channels = term.integer.bounds.iter().zip(&self.bias);
        channels.map(|(bounds, &bias)| bounds.plus(Interval::point(bias)))
    }

    fn shrink(&self, term: &Term, shift: u32) -> Vec<f64> {
        let shrink = |(scale, &multiplier): (&f64, &i64)| match term.role {
            Role::OpenAccumulator => scale * f64::from(1u32 << shift) / multiplier as f64,
            _ => 1.0,
        };
        term.scale.iter().zip(&self.multiplier).map(shrink).collect()
    }
}

/// A wide integer leaves few bits for its multiplier. This is how many of its own low bits to drop
/// first, so that the two errors together are least.
fn best_coarsening(term: &Term, one: f64, bits: u8, negligible: f64) -> u32 {
    let error = |coarsen: u32| {
        let unit = f64::from(1u32 << coarsen);
        let channels = term.scale.iter().zip(&term.integer.bounds).map(|(scale, bounds)| {
            let unsaturated = (bounds.magnitude() as f64).min(f64::from(bits).exp2() / scale.abs());
            let exact = scale * one * unit;
            let gain_error = (exact - exact.round()).abs() / (one * unit);
            gain_error * unsaturated + scale.abs() * (unit - 1.0) / 2.0
        });
        channels.fold(0.0, f64::max)
    };
    if error(0) <= negligible {
        return 0;
    }
    let choices = 0..u32::from(term.integer.bits) - 7;
    choices.min_by(|&a, &b| error(a).total_cmp(&error(b))).unwrap_or(0)
}
