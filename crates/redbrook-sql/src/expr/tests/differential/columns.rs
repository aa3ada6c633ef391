//! The table that the expressions read: edge cases, mixed with random values.

use fastrand::Rng;

pub(super) struct Column {
    pub(super) name: &'static str,
    pub(super) ty: &'static str,
    /// Values as text, with `|` between them.
    edges: &'static str,
    random: Option<fn(&mut Rng) -> String>,
}

const fn listed(name: &'static str, ty: &'static str, edges: &'static str) -> Column {
    Column { name, ty, edges, random: None }
}

impl Column {
    const fn or(self, random: fn(&mut Rng) -> String) -> Self {
        Self { random: Some(random), ..self }
    }

    const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// A value, in SQL that all three read. The first rows hold every edge case.
    pub(super) fn literal(&self, row: usize, rng: &mut Rng) -> String {
        let edges: Vec<_> = self.edges.split('|').collect();
        let text = match (edges.get(row), self.random) {
            (Some(edge), _) => (*edge).into(),
            _ if rng.u8(..15) == 0 => return "null".into(),
            (_, Some(random)) if rng.bool() => random(rng),
            _ => edges[rng.usize(..edges.len())].into(),
        };
        if self.ty.ends_with("[]") { format!("array[{text}]") } else { format!("'{text}'") }
    }
}

const BOOL: Column = listed("p", "bool", "true|false");
const INT: Column =
    listed("i", "bigint", "0|1|-1|2|-7|9007199254740993|9223372036854775807|-9223372036854775808")
        .or(|rng| (rng.i64(..) >> rng.u8(..64)).to_string());
const FLOAT: Column = listed("x", "float8", "0|0.5|-0.5|1|1.5|2.5|-2.5|2.675|1e-7|0.1|10|-8|1e15|1e21|1e308")
    .or(|rng| format!("{}e-3", rng.i32(-99_999..100_000)));
const DECIMAL: Column = listed("d", "decimal(12, 3)", "0|0.5|-0.5|1|2.5|-2.5|1.005|59.999|-0.001")
    .or(|rng| format!("{}.{:03}", rng.i16(-999..1000), rng.u16(..1000)));
const INTERVAL: Column = listed(
    "v",
    "interval",
    "0 seconds|1 day|24 hours|36 hours|30 days|1 month|1 year|-5 months|-90 minutes|1 day -1 hour|1 microsecond",
)
.or(|rng| format!("{} months {} days {} ms", rng.i8(-30..30), rng.i8(-40..40), rng.i32(..) / 8));
const LIST: Column = listed("l", "bigint[]", "|1|1, 2, 3|3, null, 1|null|2, 2, -1, 0, 5");

fn time(rng: &mut Rng) -> String {
    let micros = rng.i64(-300_000_000_000_000..2_000_000_000_000_000);
    redbrook_core::Timestamp::from_micros(micros).to_string().replace('Z', "")
}

fn text(rng: &mut Rng, alphabet: &str) -> String {
    let alphabet: Vec<_> = alphabet.chars().collect();
    (0..rng.u8(..8)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

pub(super) const COLUMNS: &[Column] = &[
    BOOL,
    BOOL.named("q"),
    INT,
    INT.named("j"),
    listed("n", "bigint", "0|1|-1|2|-2|3|-3|4|-4|5|-5|7|-7"),
    listed("k", "bigint", "0|1|2|3|4"),
    FLOAT,
    FLOAT.named("y"),
    DECIMAL,
    DECIMAL.named("e"),
    listed("s", "text", "|a|abab| a b |a,b,,c|Äb ß|İstanbul|ΟΔΟΣ|a\nb|5%|a_b|a\\b|\u{a0}a\t|e\u{301}a|😀a|oNe two-x1y")
        .or(|rng| text(rng, "aabAé, %")),
    listed("word", "text", "|a|ab|a\nb|b a|x1 12|a,b,,c").or(|rng| text(rng, "aabA1, ")),
    listed("part", "text", "|a|b|ab|,| |aa|ß"),
    listed("wildcard", "text", "|%|a%|_b%|%!%|a!_b|a\\_b|%\\%|%SS|a_b|i%|%σ"),
    listed("pattern", "text", "|a|a*|a+?|^a|b$|[0-9]+|[[:alpha:]]+|,|(a)(b)|("),
    listed(
        "t",
        "timestamp",
        "1970-01-01|1969-12-31 23:59:59.9995|2024-02-29 12:00:00|2024-01-31|2024-03-31 01:30:00|2024-10-27 00:30:00|\
         2024-10-27 01:30:00|2021-01-03 23:59:59.999999|2024-12-30 05:06:07.25|1900-03-01|9999-12-31 12:34:56",
    )
    .or(time),
    listed("u", "timestamp", "1970-01-01|1969-12-31 23:59:59.9995|2024-02-29 12:00:00|2024-01-31").or(time),
    INTERVAL,
    INTERVAL.named("w"),
    listed("width", "interval", "1 day|7 days|15 minutes|36 hours|1 month|5 months|1 year"),
    listed("unit", "text", "year|quarter|month|week|day|hour|minute|second|millisecond|microsecond"),
    listed("place", "text", "UTC|Europe/Berlin|Asia/Kolkata|America/New_York"),
    listed("shift", "text", "+02|+0200|+02:00|-05:30|"),
    LIST,
    LIST.named("m"),
    listed("words", "text[]", "|'a'|'b', 'a', null, ''|null|'é', 'Z', 'ab'"),
    listed("numeral", "text", "1|0| 42 |-7|+3|1.5|.5|5.|1e3|1_000|_1||abc|1,5|9223372036854775808|true|yes|off|T"),
    listed(
        "moment",
        "text",
        "2024-05-01|2024-5-1|2024-05-01 10:00|2024-05-01T10:00:00Z|2024-05-01 23:30:00-05|2024/05/01 10:00:00|\
         2024-02-30|2024-05-01 24:00:00|2024-05-01 23:59:60| 2024-05-01 |2024-05-01 10:00:00 UTC|\
         2024-05-01 10:00:00 Europe/Paris|9999-12-31 23:59:59|soon",
    ),
    listed(
        "span",
        "text",
        "90 minutes|1.5h|1 Day 2 hours|1.5 months|1.3 years|2 weeks ago|-00:00:01.25|25:00|1 decade|3 msec|@ 1 day|soon",
    ),
    listed(
        "doc",
        "text",
        r#"{"a":"x"}|{"a":"[7]"}|{"a":[1,2]}|{"a":{"b":1.5}}|{"A":1}|[1,"two",[3]]|"[7]"|7|{"a":[{"b":"c"}]}|{"a.b":true}|{"#,
    ),
    listed("encoded", "text", "|YQ==|YR==|YQ|w6k=|/w==|YQ==YQ==|616|C3a9|ff|a+b%20%c3%A9|%zz%2|%ff"),
    listed("path", "text", r#"a|$|$.a|$.a.b|$.a[0]|$.a[#-1]|$.a[-1]|$[1]|$."a.b"|a.b|$.|0"#),
];
