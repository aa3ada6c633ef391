//! Templates for times, such as `FMDay, DD Mon YYYY HH24:MI`.

use jiff::civil::{Date, DateTime};

use self::Pattern::{Fraction, Name, Number};
use crate::expr::functions::time_part::{day_name, month_name};

#[derive(Clone, Copy)]
enum Pattern {
    /// Filled with zeros to a width.
    Number(usize, fn(DateTime) -> i32),
    /// So many digits of the second's fraction.
    Fraction(u32),
    /// Filled with spaces to a width. It takes the letter case of the pattern.
    Name(usize, fn(DateTime) -> &'static str),
}

const HOUR_OF_12: Pattern = Number(2, |time| (i32::from(time.hour()) + 11) % 12 + 1);
const SECOND_OF_DAY: Pattern = Number(0, |time| {
    (i32::from(time.hour()) * 60 + i32::from(time.minute())) * 60 + i32::from(time.second())
});
const HALF_OF_DAY: Pattern = Name(0, |time| if time.hour() < 12 { "AM" } else { "PM" });
const DOTTED_HALF_OF_DAY: Pattern = Name(0, |time| if time.hour() < 12 { "A.M." } else { "P.M." });
const ERA: Pattern = Name(0, |time| if time.year() > 0 { "AD" } else { "BC" });
const DOTTED_ERA: Pattern = Name(0, |time| if time.year() > 0 { "A.D." } else { "B.C." });
const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];
const FIRST_JULIAN_DAY: Date = Date::constant(-4713, 11, 24);

/// Each is known as it is written here, in upper case and in lower case. None comes before one that starts with it.
const PATTERNS: &[(&str, Pattern)] = &[
    ("HH24", Number(2, |time| time.hour().into())),
    ("HH12", HOUR_OF_12),
    ("HH", HOUR_OF_12),
    ("MI", Number(2, |time| time.minute().into())),
    ("SSSSS", SECOND_OF_DAY),
    ("SSSS", SECOND_OF_DAY),
    ("SS", Number(2, |time| time.second().into())),
    ("MS", Fraction(3)),
    ("US", Fraction(6)),
    ("FF1", Fraction(1)),
    ("FF2", Fraction(2)),
    ("FF3", Fraction(3)),
    ("FF4", Fraction(4)),
    ("FF5", Fraction(5)),
    ("FF6", Fraction(6)),
    ("AM", HALF_OF_DAY),
    ("PM", HALF_OF_DAY),
    ("A.M.", DOTTED_HALF_OF_DAY),
    ("P.M.", DOTTED_HALF_OF_DAY),
    ("AD", ERA),
    ("BC", ERA),
    ("A.D.", DOTTED_ERA),
    ("B.C.", DOTTED_ERA),
    ("CC", Number(2, |time| (in_era(time.year()) + 99) / 100)),
    ("YYYY", Number(4, |time| in_era(time.year()))),
    ("YYY", Number(3, |time| in_era(time.year()) % 1000)),
    ("YY", Number(2, |time| in_era(time.year()) % 100)),
    ("Y", Number(1, |time| in_era(time.year()) % 10)),
    ("Q", Number(1, |time| (i32::from(time.month()) + 2) / 3)),
    ("Month", Name(9, month_name)),
    ("Mon", Name(0, |time| &month_name(time)[..3])),
    ("MM", Number(2, |time| time.month().into())),
    ("RM", Name(4, |time| ROMAN_MONTHS[time.month() as usize - 1])),
    ("WW", Number(2, |time| (i32::from(time.day_of_year()) + 6) / 7)),
    ("W", Number(1, |time| (i32::from(time.day()) + 6) / 7)),
    ("Day", Name(9, day_name)),
    ("Dy", Name(0, |time| &day_name(time)[..3])),
    ("DDD", Number(3, |time| time.day_of_year().into())),
    ("DD", Number(2, |time| time.day().into())),
    ("D", Number(1, |time| time.weekday().to_sunday_one_offset().into())),
    ("J", Number(0, |time| (time.date().duration_since(FIRST_JULIAN_DAY).as_hours() / 24) as i32)),
    ("IW", Number(2, |time| time.iso_week_date().week().into())),
    ("IDDD", Number(3, |time| (i32::from(time.iso_week_date().week()) - 1) * 7 + iso_day(time))),
    ("ID", Number(1, iso_day)),
    ("IYYY", Number(4, iso_year)),
    ("IYY", Number(3, |time| iso_year(time) % 1000)),
    ("IY", Number(2, |time| iso_year(time) % 100)),
    ("I", Number(1, |time| iso_year(time) % 10)),
    ("TZH", Name(0, |_| "+00")),
    ("TZM", Name(0, |_| "00")),
    ("TZ", Name(0, |_| "UTC")),
    ("OF", Name(0, |_| "+00")),
    ("FX", Name(0, |_| "")),
];

/// The year before 1 is 1 BC.
fn in_era(year: i16) -> i32 {
    if year > 0 { year.into() } else { 1 - i32::from(year) }
}

fn iso_year(time: DateTime) -> i32 {
    in_era(time.iso_week_date().year())
}

fn iso_day(time: DateTime) -> i32 {
    time.weekday().to_monday_one_offset().into()
}

#[derive(Clone, Copy)]
enum Case {
    Listed,
    Upper,
    Lower,
}

impl Case {
    fn of(self, c: char) -> char {
        match self {
            Self::Listed => c,
            Self::Upper => c.to_ascii_uppercase(),
            Self::Lower => c.to_ascii_lowercase(),
        }
    }

    /// Passes over `word`, if `rest` starts with it in any of the cases.
    fn eat(rest: &mut &str, word: &str) -> Option<Self> {
        let (start, after) = rest.split_at_checked(word.len())?;
        let is_used = |case: &Self| word.chars().map(|c| case.of(c)).eq(start.chars());
        [Self::Listed, Self::Upper, Self::Lower].into_iter().find(is_used).inspect(|_| *rest = after)
    }
}

#[derive(Clone, Copy)]
enum Piece {
    Literal(char),
    Field { pattern: Pattern, case: Case, is_filled: bool, ordinal: Option<Case> },
}

#[derive(Clone)]
pub(super) struct TimeTemplate(Vec<Piece>);

impl TimeTemplate {
    /// What is no pattern stands for itself.
    pub(super) fn parse(mut rest: &str) -> Self {
        let (mut pieces, mut is_quoted) = (Vec::new(), false);
        loop {
            if !is_quoted && let Some(field) = Self::field(&mut rest) {
                pieces.push(field);
                continue;
            }
            let mut chars = rest.chars();
            match chars.next() {
                None => return Self(pieces),
                Some('"') => is_quoted = !is_quoted,
                Some('\\') if is_quoted || rest.starts_with("\\\"") => {
                    pieces.push(Piece::Literal(chars.next().unwrap_or('\\')));
                }
                Some(c) => pieces.push(Piece::Literal(c)),
            }
            rest = chars.as_str();
        }
    }

    fn field(rest: &mut &str) -> Option<Piece> {
        let is_filled = Case::eat(rest, "FM").is_none();
        let (pattern, case) =
            PATTERNS.iter().find_map(|(word, pattern)| Some((*pattern, Case::eat(rest, word)?)))?;
        Some(Piece::Field { pattern, case, is_filled, ordinal: Case::eat(rest, "TH") })
    }

    pub(super) fn write(&self, time: DateTime) -> String {
        let mut text = String::with_capacity(self.0.len() * 4);
        for piece in &self.0 {
            match *piece {
                Piece::Literal(c) => text.push(c),
                Piece::Field { pattern: Number(width, number), is_filled, ordinal, .. } => {
                    push_number(&mut text, number(time), if is_filled { width } else { 0 }, ordinal);
                }
                Piece::Field { pattern: Fraction(digits), ordinal, .. } => {
                    let fraction = time.subsec_nanosecond() / 10_i32.pow(9 - digits);
                    push_number(&mut text, fraction, digits as usize, ordinal);
                }
                Piece::Field { pattern: Name(width, name), case, is_filled, .. } => {
                    let name = name(time);
                    let missing = if is_filled { width.saturating_sub(name.len()) } else { 0 };
                    text.extend(name.chars().map(|c| case.of(c)).chain(std::iter::repeat_n(' ', missing)));
                }
            }
        }
        text
    }
}

fn push_number(text: &mut String, number: i32, width: usize, ordinal: Option<Case>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    text.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    text.push_str(digits);
    let Some(case) = ordinal else { return };
    let suffix = match (number / 10 % 10, number % 10) {
        (1, _) => "TH",
        (_, 1) => "ST",
        (_, 2) => "ND",
        (_, 3) => "RD",
        _ => "TH",
    };
    text.extend(suffix.chars().map(|c| case.of(c)));
}
