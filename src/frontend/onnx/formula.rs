//! Symbolic dimensions that are formulas, such as `past_sequence_length + sequence_length`.

use std::iter::Peekable;

/// Longer text is taken for a plain name, which bounds the parser's depth.
const MAX_LENGTH: usize = 256;

/// The names in `text`.
pub fn parts(text: &str) -> impl Iterator<Item = &str> {
    tokens(text).filter(|token| token.starts_with(|c: char| c.is_alphabetic() || c == '_'))
}

/// The value of sums, differences, products and whole quotients of numbers and known names.
pub fn evaluate(text: &str, size_of: &dyn Fn(&str) -> Option<usize>) -> Option<usize> {
    if text.len() > MAX_LENGTH {
        return None;
    }
    let text = text.replace("//", "/");
    let mut parser = Parser { tokens: tokens(&text).peekable(), size_of };
    let value = parser.sum()?;
    usize::try_from(value).ok().filter(|_| parser.tokens.next().is_none())
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let word = rest.find(|c| !is_in_word(c)).unwrap_or(rest.len());
        let token;
        (token, rest) = rest.split_at(word.max(rest.chars().next()?.len_utf8()));
        Some(token)
    })
}

struct Parser<'a, I: Iterator> {
    tokens: Peekable<I>,
    size_of: &'a dyn Fn(&str) -> Option<usize>,
}

impl<'a, I: Iterator<Item = &'a str>> Parser<'_, I> {
    fn sum(&mut self) -> Option<i64> {
        let mut value = self.product()?;
        while let Some(sign) = self.tokens.next_if(|&token| matches!(token, "+" | "-")) {
            let term = self.product()?;
            value = if sign == "+" { value.checked_add(term) } else { value.checked_sub(term) }?;
        }
        Some(value)
    }

    fn product(&mut self) -> Option<i64> {
        let mut value = self.factor()?;
        while let Some(sign) = self.tokens.next_if(|&token| matches!(token, "*" | "/")) {
            let combine = if sign == "*" { i64::checked_mul } else { i64::checked_div_euclid };
            value = combine(value, self.factor()?)?;
        }
        Some(value)
    }

    fn factor(&mut self) -> Option<i64> {
        match self.tokens.next()? {
            "(" => self.sum().filter(|_| self.tokens.next() == Some(")")),
            "-" => self.factor()?.checked_neg(),
            "floor" => self.factor(),
            word => word.parse().ok().or_else(|| (self.size_of)(word)?.try_into().ok()),
        }
    }
}
