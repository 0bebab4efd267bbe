//! The floats of 8 bits and fewer, in which weights and their scales are stored.

/// A float of 8 bits or fewer, named by the bits of its exponent and its mantissa.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SmallFloat {
    E4M3,
    E4M3UnsignedZero,
    E5M2,
    E5M2UnsignedZero,
    E8M0,
    E2M3,
    E3M2,
    E2M1,
}

/// How a Cast or a QuantizeLinear treats what a type cannot hold.
#[derive(Clone, Copy)]
pub struct Rounding {
    /// Whether too large a value becomes the largest, and not infinity or NaN.
    pub saturates: bool,
    /// Takes a binary logarithm to an exponent of `E8M0`. Other types round to nearest.
    pub exponent: fn(f64) -> f64,
}

impl Default for Rounding {
    fn default() -> Self {
        Self { saturates: true, exponent: f64::ceil }
    }
}

/// A sign bit, then an exponent, then a mantissa.
struct Format {
    mantissa_bits: i32,
    bias: i32,
    /// The code of the largest finite value.
    largest: u8,
    infinity: Option<u8>,
    /// Where this is the code of −0, there is no −0.
    nan: Option<u8>,
}

const POWER_BIAS: f64 = 127.0;
const POWER_NAN: u8 = 0xff;

impl SmallFloat {
    pub fn bits(self) -> usize {
        match self {
            Self::E2M1 => 4,
            Self::E2M3 | Self::E3M2 => 6,
            _ => 8,
        }
    }

    /// `E8M0` has none: it is only an exponent.
    fn format(self) -> Option<Format> {
        let (mantissa_bits, bias, largest, infinity, nan) = match self {
            Self::E4M3 => (3, 7, 0x7e, None, Some(0x7f)),
            Self::E4M3UnsignedZero => (3, 8, 0x7f, None, Some(0x80)),
            Self::E5M2 => (2, 15, 0x7b, Some(0x7c), Some(0x7e)),
            Self::E5M2UnsignedZero => (2, 16, 0x7f, None, Some(0x80)),
            Self::E2M3 => (3, 1, 0x1f, None, None),
            Self::E3M2 => (2, 3, 0x1f, None, None),
            Self::E2M1 => (1, 1, 0x07, None, None),
            Self::E8M0 => return None,
        };
        Some(Format { mantissa_bits, bias, largest, infinity, nan })
    }

    fn sign_bit(self) -> u8 {
        1 << (self.bits() - 1)
    }

    pub fn decode(self, code: u8) -> f32 {
        let Some(format) = self.format() else {
            return if code == POWER_NAN {
                f32::NAN
            } else {
                libm::ldexpf(1.0, i32::from(code) - POWER_BIAS as i32)
            };
        };
        let unsigned = code & (self.sign_bit() - 1);
        let magnitude = if Some(unsigned) == format.infinity {
            f32::INFINITY
        } else if Some(code) == format.nan || unsigned > format.largest {
            f32::NAN
        } else {
            // A subnormal number has the exponent 1, and no leading one.
            let exponent = i32::from(unsigned >> format.mantissa_bits).max(1);
            let steps = i32::from(unsigned) - ((exponent - 1) << format.mantissa_bits);
            libm::ldexpf(steps as f32, exponent - format.bias - format.mantissa_bits)
        };
        if code & self.sign_bit() == 0 { magnitude } else { -magnitude }
    }

    pub fn encode(self, value: f64, rounding: Rounding) -> u8 {
        let Some(format) = self.format() else { return encode_power(value, rounding) };
        if value.is_nan() {
            return format.nan.unwrap_or(format.largest);
        }
        let magnitude = value.abs().min(f32::MAX.into());
        let exponent = libm::ilogb(magnitude).saturating_add(format.bias).max(1);
        let steps = libm::ldexp(magnitude, format.bias + format.mantissa_bits - exponent);
        let code = ((exponent - 1) << format.mantissa_bits) + steps.round_ties_even() as i32;
        let overflow = format.infinity.or(format.nan).filter(|_| !rounding.saturates);
        let code = match u8::try_from(code) {
            Ok(code) if code <= format.largest => code,
            _ => overflow.unwrap_or(format.largest),
        };
        let is_unsigned_zero = code == 0 && format.nan == Some(self.sign_bit());
        if value.is_sign_negative() && !is_unsigned_zero { code | self.sign_bit() } else { code }
    }
}

fn encode_power(value: f64, rounding: Rounding) -> u8 {
    let code = (rounding.exponent)(value.abs().log2()) + POWER_BIAS;
    let held = code.clamp(0.0, f64::from(POWER_NAN - 1));
    if code == held || (rounding.saturates && !code.is_nan()) { held as u8 } else { POWER_NAN }
}
