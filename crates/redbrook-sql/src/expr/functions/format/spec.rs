//! How one value is written: `>8.2f`.

use std::iter::repeat_n;

use crate::value::{Fault, Value};

#[derive(Clone, Default)]
pub(super) struct Spec {
    fill: Option<char>,
    /// `<`, `^` or `>`.
    align: Option<char>,
    /// What stands before a number that is not negative.
    sign: Option<char>,
    fills_with_zeros: bool,
    width: usize,
    /// What stands between thousands.
    separator: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
    /// `printf` writes the bits of a negative int, where `format` writes its sign.
    is_printf: bool,
}

/// Passes over the next character, if it is one of `any`.
pub(super) fn eat(rest: &mut &str, any: &str) -> Option<char> {
    rest.chars().next().filter(|c| any.contains(*c)).inspect(|c| *rest = &rest[c.len_utf8()..])
}

/// Passes over up to four digits. A fifth is then a mistake, which bounds widths and precisions.
pub(super) fn number(rest: &mut &str) -> Option<usize> {
    let digits;
    (digits, *rest) = rest.split_at(rest.bytes().take(4).take_while(u8::is_ascii_digit).count());
    digits.parse().ok()
}

impl Spec {
    /// `[[fill]align][sign][0][width][separator][.precision][kind]`
    pub(super) fn in_braces(rest: &mut &str) -> Option<Self> {
        let mut chars = rest.chars();
        let fill = chars.next().filter(|fill| *fill != '}' && chars.as_str().starts_with(['<', '^', '>']));
        if fill.is_some() {
            *rest = chars.as_str();
        }
        Some(Self {
            fill,
            align: eat(rest, "<^>"),
            sign: eat(rest, "+- ").filter(|sign| *sign != '-'),
            fills_with_zeros: eat(rest, "0").is_some(),
            width: number(rest).unwrap_or(0),
            separator: eat(rest, ",_"),
            precision: if eat(rest, ".").is_some() { Some(number(rest)?) } else { None },
            kind: eat(rest, "sdxXobfFeEgG"),
            is_printf: false,
        })
    }

    /// `[flags][width][.precision][length]kind`
    pub(super) fn after_percent(rest: &mut &str) -> Option<Self> {
        let mut spec = Self { is_printf: true, ..Self::default() };
        while let Some(flag) = eat(rest, "-+ 0,_") {
            match flag {
                '-' => spec.align = Some('<'),
                '+' => spec.sign = Some('+'),
                ' ' => spec.sign = spec.sign.or(Some(' ')),
                '0' => spec.fills_with_zeros = true,
                separator => spec.separator = Some(separator),
            }
        }
        spec.width = number(rest).unwrap_or(0);
        spec.precision = eat(rest, ".").map(|_| number(rest).unwrap_or(0));
        while eat(rest, "hl").is_some() {}
        spec.kind = eat(rest, "i").map(|_| 'd').or_else(|| eat(rest, "sdxXofFeEgG"));
        spec.kind.map(|_| spec)
    }

    /// Gives the number of bytes that the precision has cut off a text.
    pub(super) fn write(&self, value: &Value, out: &mut String) -> Result<usize, Fault> {
        let whole = match value {
            Value::Decimal(number) if number.scale() == 0 => Some(number.digits()),
            _ => value.to_i64().map(i128::from),
        };
        let is_int = matches!(value, Value::Int(_)) || matches!(value, Value::Decimal(it) if it.scale() == 0);
        match (self.kind, whole, value.to_f64()) {
            (Some('s'), ..) | (None, _, None) => return Ok(self.text(&value.to_text(), out)),
            (Some('d' | 'x' | 'X' | 'o' | 'b'), Some(whole), _) => self.int(whole, out),
            (Some('d' | 'x' | 'X' | 'o' | 'b'), None, _) => return Err(value.is_not("a whole number")),
            (None, Some(whole), _) if is_int && self.precision.is_none() => self.int(whole, out),
            (_, _, Some(float)) => self.float(float, out),
            (_, _, None) => return Err(value.is_not("a number")),
        }
        Ok(0)
    }

    fn text(&self, text: &str, out: &mut String) -> usize {
        let end =
            self.precision.and_then(|most| text.char_indices().nth(most)).map_or(text.len(), |(at, _)| at);
        self.pad(&text[..end], if self.is_printf { '>' } else { '<' }, out);
        text.len() - end
    }

    fn int(&self, mut number: i128, out: &mut String) {
        if self.is_printf && self.kind != Some('d') && number < 0 {
            number = (number as u64).into();
        }
        let (magnitude, least) = (number.unsigned_abs(), self.precision.unwrap_or(0));
        let digits = match self.kind {
            Some('x') => format!("{magnitude:0least$x}"),
            Some('X') => format!("{magnitude:0least$X}"),
            Some('o') => format!("{magnitude:0least$o}"),
            Some('b') => format!("{magnitude:0least$b}"),
            _ => self.grouped(format!("{magnitude:0least$}")),
        };
        self.signed(number < 0, &digits, out);
    }

    fn float(&self, number: f64, out: &mut String) {
        let (magnitude, precision) = (number.abs(), self.precision.unwrap_or(6));
        let mut digits = match self.kind {
            Some('f' | 'F') => format!("{magnitude:.precision$}"),
            Some('e' | 'E') => format!("{magnitude:.precision$e}"),
            None if self.precision.is_none() => format!("{magnitude:?}"),
            _ => significant(magnitude, precision.max(1)),
        };
        if let Some((mantissa, exponent)) = split_exponent(&digits) {
            let mark = if matches!(self.kind, Some('E' | 'G')) { 'E' } else { 'e' };
            digits = format!("{mantissa}{mark}{exponent:+03}");
        }
        self.signed(number.is_sign_negative(), &self.grouped(digits), out);
    }

    fn grouped(&self, digits: String) -> String {
        let Some(separator) = self.separator else { return digits };
        let whole = digits.bytes().take_while(u8::is_ascii_digit).count();
        let starts_group = |at: usize| (1..whole).contains(&at) && (whole - at).is_multiple_of(3);
        digits
            .char_indices()
            .flat_map(|(at, c)| starts_group(at).then_some(separator).into_iter().chain([c]))
            .collect()
    }

    fn signed(&self, is_negative: bool, digits: &str, out: &mut String) {
        let mut text = String::from_iter(if is_negative { Some('-') } else { self.sign });
        if self.fills_with_zeros && self.align.is_none() {
            text.extend(repeat_n('0', self.width.saturating_sub(text.len() + digits.len())));
        }
        self.pad(&(text + digits), '>', out);
    }

    fn pad(&self, text: &str, default_align: char, out: &mut String) {
        let missing = self.width - text.chars().take(self.width).count();
        let before = match self.align.unwrap_or(default_align) {
            '<' => 0,
            '^' => missing / 2,
            _ => missing,
        };
        let fill = self.fill.unwrap_or(' ');
        out.extend(repeat_n(fill, before));
        out.push_str(text);
        out.extend(repeat_n(fill, missing - before));
    }
}

fn split_exponent(digits: &str) -> Option<(&str, i32)> {
    digits.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse().ok()?)))
}

/// C's `%g`: so many significant digits, with no zeros at the end, and an exponent only if it is far from 0.
fn significant(number: f64, digits: usize) -> String {
    fn trimmed(text: &str) -> &str {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
    }
    let scientific = format!("{number:.*e}", digits - 1);
    let (mantissa, exponent) = split_exponent(&scientific).unwrap_or((&scientific, 0));
    match usize::try_from(digits as i32 - 1 - exponent) {
        Ok(places) if exponent >= -4 => trimmed(&format!("{number:.places$}")).into(),
        _ => format!("{}e{exponent}", trimmed(mantissa)),
    }
}
