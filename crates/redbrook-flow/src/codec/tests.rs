use std::collections::BTreeMap;

use fastrand::Rng;
use redbrook_core::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::token::split_first;
use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Untagged {
    Point { x: i8, y: i8 },
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub(crate) enum Tagged {
    Empty,
    At { time: Timestamp },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Flat {
    own: u8,
    #[serde(flatten)]
    rest: BTreeMap<String, i64>,
}

/// Has every form that serde knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Any {
    Nothing,
    Signed(i64),
    Unsigned(u64),
    Wide(i128, u128),
    Floats(f32, f64),
    Text(String, char),
    Bytes(bytes::Bytes),
    List(Vec<Any>),
    Map(BTreeMap<u16, Any>),
    Odd((), Unit, Untagged, Tagged, Flat),
    Struct {
        flag: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        inner: Option<Box<Any>>,
    },
}

pub(crate) fn any(rng: &mut Rng, depth: u8) -> Any {
    // Numbers and lengths lie around the powers of two at which their form changes.
    let number = (1_i64 << rng.u8(..63)) + rng.i64(-1..=1);
    let length = [0, 15, 16, 31, 32, 255, 256, 65_535, 65_536][rng.usize(..if depth == 3 { 9 } else { 5 })];
    match rng.u8(..if depth == 0 { 8 } else { 11 }) {
        0 => Any::Nothing,
        1 => Any::Signed(if rng.bool() { number } else { -number }),
        2 => Any::Unsigned(number.cast_unsigned() << rng.u8(..2)),
        3 => Any::Wide(rng.i128(..), rng.u128(..)),
        4 => Any::Floats(rng.f32(), rng.f64()),
        5 => Any::Text("x".repeat(length), rng.char(..)),
        6 => Any::Bytes(vec![0xc1; length].into()),
        7 => Any::Odd(
            (),
            Unit,
            if rng.bool() { Untagged::Point { x: rng.i8(..), y: 0 } } else { Untagged::Text("é".into()) },
            if rng.bool() { Tagged::Empty } else { Tagged::At { time: Timestamp::from_micros(number) } },
            Flat { own: 1, rest: (0..length.min(32)).map(|name| (name.to_string(), number)).collect() },
        ),
        8 => Any::List((0..length.min(17)).map(|_| any(rng, depth - 1)).collect()),
        9 => Any::Map((0..length.min(17)).map(|_| (rng.u16(..), any(rng, depth - 1))).collect()),
        _ => Any::Struct { flag: rng.bool(), inner: rng.bool().then(|| any(rng, depth - 1).into()) },
    }
}

fn encode(value: &impl Serialize, layouts: &mut Layouts) -> Vec<u8> {
    let mut bytes = Vec::new();
    Encoder::new(&mut bytes, layouts).encode(value).unwrap();
    bytes
}

fn decode<T: DeserializeOwned>(bytes: &[u8], layouts: &Layouts) -> T {
    let mut decoder = Decoder::new(bytes, layouts);
    let value = decoder.decode().unwrap();
    assert!(decoder.rest().is_empty());
    value
}

fn expanded(bytes: &[u8], layouts: &Layouts) -> Vec<u8> {
    let mut plain = Vec::new();
    expand(bytes, layouts, &mut plain).unwrap();
    plain
}

/// A list with room for so many more.
fn nearly_full(room: usize) -> Layouts {
    let names: Vec<_> = (room..256).map(|name| [format!("filler {name}")]).collect();
    decode(&rmp_serde::to_vec(&names).unwrap(), Layouts::NONE)
}

#[test]
fn it_is_messagepack_as_another_library_writes_it() {
    for seed in 0..1_000 {
        let mut rng = Rng::with_seed(seed);
        let (value, mut plain) = (any(&mut rng, 3), Vec::new());
        let theirs = rmp_serde::to_vec_named(&value).unwrap();
        Encoder::plain(&mut plain).encode(&value).unwrap();
        assert_eq!(plain, theirs, "seed {seed}");
        assert_eq!(decode::<Any>(&theirs, Layouts::NONE), value, "seed {seed}");

        let mut layouts = if seed % 8 == 0 { nearly_full(rng.usize(..4)) } else { Layouts::default() };
        let short = encode(&value, &mut layouts);
        assert_eq!(decode::<Any>(&short, &layouts), value, "seed {seed}");
        assert_eq!(expanded(&short, &layouts), theirs, "seed {seed}");
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    shop: String,
    cents: u64,
}

#[test]
fn a_struct_is_read_by_name_after_it_has_changed() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Later {
        #[serde(default)]
        coupon: Option<String>,
        cents: u64,
    }
    let mut layouts = Layouts::default();
    let bytes = encode(&Order { shop: "n".into(), cents: 5 }, &mut layouts);
    assert_eq!(bytes, b"\xc1\x00\xa1n\x05");
    assert_eq!(decode::<Later>(&bytes, &layouts), Later { coupon: None, cents: 5 });
}

#[test]
fn a_packed_row_is_stored_as_a_struct_of_its_names() {
    let order = Order { shop: "north".into(), cents: 250 };
    for mut layouts in [Layouts::default(), nearly_full(0)] {
        let bytes = encode(&order, &mut layouts);
        let row: Packed = decode(&bytes, &layouts);
        match row.layout() {
            Some(layout) => assert_eq!((&*layout.names()[1], row.get::<u64>(1).unwrap()), ("cents", 250)),
            None => assert_eq!(row.get::<Order>(0).unwrap(), order),
        }
        assert_eq!(encode(&row, &mut layouts), bytes);
        assert_eq!(encode(&row, &mut nearly_full(0)), rmp_serde::to_vec_named(&order).unwrap());
    }
}

#[test]
fn endless_nesting_is_an_error() {
    let deep = [0x91; 100_000];
    assert!(expand(&deep, Layouts::NONE, &mut Vec::new()).is_err());
    assert!(split_first(&deep, Layouts::NONE).is_err());
}
