//! Symbolic dimensions that are formulas, as SymPy and PyTorch print them: `past + length`,
//! `floor(h/2 - 1/2) + 1` or `Max(1, (s0 - 1)//2)`. They are computed in exact fractions.

use std::iter::Peekable;

/// Longer text is taken for a plain name, which bounds the parser's depth.
const MAX_LENGTH: usize = 1024;

/// The names in `text`, but for those of functions.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    let followers = tokens(text).skip(1).chain([""]);
    let is_name = |token: &str| token.starts_with(|c: char| c.is_alphabetic() || c == '_');
    tokens(text)
        .zip(followers)
        .filter(move |&(token, next)| is_name(token) && next != "(")
        .map(|(name, _)| name)
}

/// The size that the formula gives, rounded down, if all its names are known.
pub fn evaluate(text: &str, size_of: &dyn Fn(&str) -> Option<usize>) -> Option<usize> {
    usize::try_from(value(text, size_of)?.floor()).ok()
}

/// Whether the text can be computed once its names are known.
pub fn is_well_formed(text: &str) -> bool {
    value(text, &|_| Some(1 << 10)).is_some()
}

fn value(text: &str, size_of: &dyn Fn(&str) -> Option<usize>) -> Option<Fraction> {
    if text.len() > MAX_LENGTH {
        return None;
    }
    let mut parser = Parser { tokens: tokens(text).peekable(), size_of };
    parser.sum().filter(|_| parser.tokens.next().is_none())
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let word = rest.find(|c| !is_in_word(c)).unwrap_or(rest.len());
        let is_double = rest.starts_with("//") || rest.starts_with("**");
        let sign = if is_double { 2 } else { rest.chars().next()?.len_utf8() };
        let token;
        (token, rest) = rest.split_at(word.max(sign));
        Some(token)
    })
}

/// Python's grammar, with its order of operations.
struct Parser<'a, I: Iterator> {
    tokens: Peekable<I>,
    size_of: &'a dyn Fn(&str) -> Option<usize>,
}

impl<'a, I: Iterator<Item = &'a str>> Parser<'_, I> {
    fn sum(&mut self) -> Option<Fraction> {
        let mut value = self.product()?;
        while let Some(sign) = self.tokens.next_if(|&token| matches!(token, "+" | "-")) {
            value = apply(sign, &[value, self.product()?])?;
        }
        Some(value)
    }

    fn product(&mut self) -> Option<Fraction> {
        let mut value = self.power()?;
        while let Some(sign) = self.tokens.next_if(|&token| matches!(token, "*" | "/" | "//" | "%"))
        {
            value = apply(sign, &[value, self.power()?])?;
        }
        Some(value)
    }

    fn power(&mut self) -> Option<Fraction> {
        if self.takes("-") {
            return apply("-", &[self.power()?]);
        }
        let base = self.operand()?;
        if self.takes("**") { apply("**", &[base, self.power()?]) } else { Some(base) }
    }

    fn operand(&mut self) -> Option<Fraction> {
        match self.tokens.next()? {
            "(" => self.sum().filter(|_| self.takes(")")),
            function if self.takes("(") => {
                let mut arguments = vec![self.sum()?];
                while self.takes(",") {
                    arguments.push(self.sum()?);
                }
                apply(function, &arguments).filter(|_| self.takes(")"))
            }
            word => {
                Fraction::parse(word).or_else(|| Fraction::new((self.size_of)(word)? as i128, 1))
            }
        }
    }

    fn takes(&mut self, token: &str) -> bool {
        self.tokens.next_if(|&next| next == token).is_some()
    }
}

/// An operator or a function. `None` for an unknown one, a division by zero or an overflow.
fn apply(function: &str, arguments: &[Fraction]) -> Option<Fraction> {
    let whole = |number| Fraction::new(number, 1);
    let order = |a: &Fraction, b: &Fraction| {
        (a.numerator * b.denominator).cmp(&(b.numerator * a.denominator))
    };
    match (&*function.to_lowercase(), arguments) {
        ("+", [a, b]) => Fraction::new(
            a.numerator * b.denominator + b.numerator * a.denominator,
            a.denominator * b.denominator,
        ),
        ("-", [a]) => Fraction::new(-a.numerator, a.denominator),
        ("-", [a, b]) => apply("+", &[*a, apply("-", &[*b])?]),
        ("*", [a, b]) => Fraction::new(a.numerator * b.numerator, a.denominator * b.denominator),
        ("/" | "inttruediv" | "floattruediv", [a, b]) => {
            Fraction::new(a.numerator * b.denominator, a.denominator * b.numerator)
        }
        ("//" | "floordiv" | "cleandiv", [_, _]) => whole(apply("/", arguments)?.floor()),
        ("ceildiv", [_, _]) => apply("ceiling", &[apply("/", arguments)?]),
        ("%" | "mod" | "pythonmod", [a, b]) => {
            apply("-", &[*a, apply("*", &[apply("//", arguments)?, *b])?])
        }
        ("**" | "pow" | "powbynatural", [a, b]) if b.denominator == 1 => {
            let exponent = u32::try_from(b.numerator.abs()).ok()?;
            let numerator = a.numerator.checked_pow(exponent)?;
            let denominator = a.denominator.checked_pow(exponent)?;
            if b.numerator < 0 {
                Fraction::new(denominator, numerator)
            } else {
                Fraction::new(numerator, denominator)
            }
        }
        ("floor" | "floortoint", [a]) => whole(a.floor()),
        ("ceiling" | "ceil" | "ceiltoint", [a]) => whole(-apply("-", &[*a])?.floor()),
        ("int" | "trunc" | "trunctoint", [a]) => whole(a.numerator / a.denominator),
        ("float" | "tofloat" | "identity", [a]) => Some(*a),
        ("abs", [a]) => Fraction::new(a.numerator.abs(), a.denominator),
        ("max", _) => arguments.iter().copied().max_by(order),
        ("min", _) => arguments.iter().copied().min_by(order),
        _ => None,
    }
}

/// In its lowest terms, with a positive `denominator`. Both fit 63 bits, so no product of two
/// overflows.
#[derive(Clone, Copy)]
struct Fraction {
    numerator: i128,
    denominator: i128,
}

impl Fraction {
    fn new(numerator: i128, denominator: i128) -> Option<Self> {
        let mut divisor = numerator.checked_abs()?;
        let mut rest = denominator.checked_abs()?;
        while rest != 0 {
            divisor %= rest;
            std::mem::swap(&mut divisor, &mut rest);
        }
        let divisor = divisor * denominator.signum();
        let reduced =
            |part: i128| part.checked_div(divisor).filter(|part| part.abs() <= i64::MAX.into());
        Some(Self { numerator: reduced(numerator)?, denominator: reduced(denominator)? })
    }

    /// `12` or `0.5`.
    fn parse(word: &str) -> Option<Self> {
        let (whole, decimals) = word.split_once('.').unwrap_or((word, ""));
        let digits = [whole, decimals].concat().parse().ok()?;
        Self::new(digits, 10i128.checked_pow(decimals.len() as u32)?)
    }

    fn floor(self) -> i128 {
        self.numerator.div_euclid(self.denominator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_follow_pythons_rules() {
        let size = |text| evaluate(text, &|name| (name == "h").then_some(7));
        assert_eq!(size("floor(h/2 - 1/2) + 1"), Some(4));
        assert_eq!(size("Max(1, (h - 1)//2)"), Some(3));
        assert_eq!(size("-2**2 + h"), Some(3));
        assert_eq!(size("-h % 4"), Some(1));
        for text in ["w + 1", "h / 0", "h - 8", "(h", "h ** 99"] {
            assert_eq!(size(text), None, "{text}");
        }
    }

    #[test]
    fn functions_are_not_names() {
        assert_eq!(Vec::from_iter(names("Max(1, past + s0)")), ["past", "s0"]);
    }
}
