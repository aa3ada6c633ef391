//! Templates for numbers, such as `FM$9,990.00`.

use crate::value::{Fault, Rounding, Value, excerpt};

/// No float has more digits than this on either side of its point that mean anything.
const MAX_DIGITS: usize = 400;

#[derive(Clone)]
pub(super) struct NumberTemplate {
    /// Whether it leaves out the spaces before the number, and the zeros after it that a `9` stands for.
    is_trimmed: bool,
    before: String,
    /// Of `9`, `0` and `,`.
    whole: String,
    /// Of `9` and `0`, if there is a point.
    fraction: Option<String>,
    after: String,
}

impl NumberTemplate {
    pub(super) fn parse(text: &str) -> Result<Self, Fault> {
        Self::read(&text.to_ascii_uppercase().replace('G', ",").replace('D', ".")).ok_or_else(|| {
            format!(
                "{} is not a template for a number; it may hold `9`, `0`, `,` and `.`, with `FM` first and symbols at \
                 either end, as in 'FM$9,990.00'",
                excerpt(text)
            )
        })
    }

    fn read(text: &str) -> Option<Self> {
        const MARKS: [char; 4] = ['9', '0', ',', '.'];
        let (is_trimmed, text) = text.strip_prefix("FM").map_or((false, text), |text| (true, text));
        let (start, end) = (text.find(MARKS)?, text.rfind(MARKS)? + 1);
        let number = &text[start..end];
        let (whole, fraction) =
            number.split_once('.').map_or((number, None), |(whole, rest)| (whole, Some(rest)));
        let is_valid = !text.contains(|c: char| c.is_ascii_alphabetic() || c == '"')
            && number.len() <= MAX_DIGITS
            && whole.chars().all(|c| matches!(c, '9' | '0' | ','))
            && fraction.unwrap_or("").chars().all(|c| matches!(c, '9' | '0'));
        is_valid.then(|| Self {
            is_trimmed,
            before: text[..start].into(),
            whole: whole.into(),
            fraction: fraction.map(Into::into),
            after: text[end..].into(),
        })
    }

    pub(super) fn write(&self, number: &Value) -> Result<String, Fault> {
        let marks = self.fraction.as_deref().unwrap_or("");
        let (places, slots) = (marks.len(), self.whole.matches(['9', '0']).count());
        let rounded = match number {
            Value::Float(number) => format!("{number:.places$}"),
            exact => {
                let rounded =
                    exact.to_decimal().and_then(|it| it.round(places as i64, Rounding::HalfAwayFromZero));
                rounded.ok_or_else(|| format!("overflow in rounding {exact}"))?.to_string()
            }
        };
        let digits = rounded.trim_start_matches('-');
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let (whole, fraction) = if whole.len() > slots {
            ("#".repeat(slots), "#".repeat(places))
        } else {
            let least = if self.is_trimmed { marks.rfind('0').map_or(0, |at| at + 1) } else { places };
            let fraction = format!("{:0<least$}", fraction.trim_end_matches('0'));
            // A zero before the point shows only where the template asks for it, or no other digit would.
            (if whole == "0" && !fraction.is_empty() { "" } else { whole }.to_owned(), fraction)
        };

        let mut digits = std::iter::repeat_n(None, slots - whole.len()).chain(whole.chars().map(Some));
        let mut shown = String::new();
        for mark in self.whole.chars() {
            let has_begun = !shown.is_empty();
            shown.extend(match mark {
                ',' => has_begun.then_some(','),
                _ => digits.next().flatten().or((has_begun || mark == '0').then_some('0')),
            });
        }
        if rounded.starts_with('-') {
            shown.insert(0, '-');
        }
        let width = if self.is_trimmed { 0 } else { self.whole.len() + 1 };
        let point = if self.fraction.is_some() { "." } else { "" };
        Ok(format!("{}{shown:>width$}{point}{fraction}{}", self.before, self.after))
    }
}
