//! Turns an affine form into one integer: multiply, add, shift right, saturate.

use super::affine::{Affine, Role, Term, largest};
use super::interval::Interval;
use super::steps::{Integer, Steps};
use crate::graph::StepOp;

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
    let value = value.clone().scaled(1.0 / target.scale).shifted(target.zero_point.into());
    let enough = value.terms.iter().map(useful_shift).max()?;
    let (plan, bits) = (0..=enough).rev().find_map(|shift| {
        let plan = Plan::new(&value, shift, target.bits)?;
        plan.width(&value).map(|bits| (plan, bits.max(target.bits)))
    })?;

    let mut tuning = None;
    let mut sum: Option<Integer> = None;
    for (term, product) in value.terms.iter().zip(&plan.products) {
        if term.role != Role::Plain {
            tuning = Some(product.tuning(term, plan.shift));
        }
        let integer = Integer { bounds: product.biased(term).collect(), ..term.integer.clone() };
        let coarse = steps.shift_right(integer, product.coarsen, 8);
        let scaled = steps.multiply(coarse, &product.multiplier, bits);
        sum = Some(match sum {
            Some(sum) => steps.push(StepOp::Add, &sum, Some(&scaled), bits),
            None => scaled,
        });
    }
    let sum = steps.add_constant(sum?, &plan.offset);
    let shifted = steps.shift_right(sum, plan.shift, target.bits);
    let width = Interval::of_width(target.bits);
    let [min, max] =
        value.clamp.map(|end| ((end + 0.5).floor() as i64).clamp(width.min, width.max));
    Some((steps.clamp(shifted, Interval { min, max }, target.bits), tuning))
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
    if bits == 8 { 1.0 / 32.0 } else { 2.0 }
}

fn to_i32_range(value: f64) -> Option<i64> {
    (value.abs() <= f64::from(i32::MAX)).then_some(value as i64)
}

impl Plan {
    fn new(value: &Affine, shift: u32, bits: u8) -> Option<Self> {
        let one = f64::from(1u32 << shift);
        let products = value.terms.iter().map(|term| Product::new(term, one, bits));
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
            plan.move_offset_to_bias(place, &value.terms[place], bits);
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
    fn move_offset_to_bias(&mut self, place: usize, term: &Term, bits: u8) {
        let product = &mut self.products[place];
        let allowed = negligible(bits) * f64::from(1u32 << self.shift);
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
    fn new(term: &Term, one: f64, bits: u8) -> Option<Self> {
        let is_open = term.role == Role::OpenAccumulator;
        let coarsen = if is_open { 0 } else { best_coarsening(term, one, bits) };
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

    fn tuning(&self, term: &Term, shift: u32) -> Tuning {
        let shrink = |(scale, &multiplier): (&f64, &i64)| match term.role {
            Role::OpenAccumulator => scale * f64::from(1u32 << shift) / multiplier as f64,
            _ => 1.0,
        };
        let shrink = term.scale.iter().zip(&self.multiplier).map(shrink).collect();
        Tuning { shrink, bias: self.bias.clone() }
    }
}

/// A wide integer leaves few bits for its multiplier. This is how many of its own low bits to drop
/// first, so that the two errors together are least.
fn best_coarsening(term: &Term, one: f64, bits: u8) -> u32 {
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
    if error(0) <= negligible(bits) {
        return 0;
    }
    let choices = 0..u32::from(term.integer.bits) - 7;
    choices.min_by(|&a, &b| error(a).total_cmp(&error(b))).unwrap_or(0)
}
