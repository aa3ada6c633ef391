//! Digests and encodings. There is no type for bytes: they are the UTF-8 of a text.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use md5::Md5;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::{Arguments, Function, TEXT, apply_strictly, compiled, strict};
use crate::expr::Want::{Any, Text};
use crate::expr::size::{bounded_text, check_size};
use crate::schema::Type;
use crate::value::{Fault, Value, excerpt};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);
/// All but what RFC 3986 calls unreserved.
const ESCAPED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) const FUNCTIONS: &[Function] = &[
    strict("md5", &[Text], TEXT, |a| Ok(Value::string(hex::encode(Md5::digest(a.text(0)?))))),
    strict("sha256", &[Text], TEXT, |a| Ok(Value::string(hex::encode(Sha256::digest(a.text(0)?))))),
    strict("base64 to_base64", &[Text], TEXT, |a| bounded_text(BASE64.encode(a.text(0)?))),
    strict("from_base64", &[Text], TEXT, |a| decoded(a, "base64", BASE64.decode(a.text(0)?).ok())),
    compiled("hex to_hex", &[Any], |arguments| match &arguments[0].ty {
        ty if ty.is_open() || ty.is_text() || ty.is_number() => {
            apply_strictly(arguments, Type::String, to_hex)
        }
        other => Err(other.is_not("text or a whole number", "int")),
    }),
    strict("unhex from_hex", &[Text], TEXT, |a| {
        let digits = a.text(0)?;
        let bytes =
            if digits.len() % 2 == 1 { hex::decode(format!("0{digits}")) } else { hex::decode(digits) };
        decoded(a, "hexadecimal", bytes.ok())
    }),
    strict("url_encode", &[Text], TEXT, |a| {
        bounded_text(String::from_iter(utf8_percent_encode(a.text(0)?, ESCAPED_IN_URL)))
    }),
    strict("url_decode", &[Text], TEXT, |a| {
        decoded(a, "a URL", Some(percent_decode_str(a.text(0)?).collect()))
    }),
    // DuckDB's way between text and bytes, as in `decode(from_base64(s))`.
    strict("encode decode", &[Text], TEXT, |a| a.text(0).map(|_| a.value(0).clone())),
    strict("uuid gen_random_uuid", &[], TEXT, |_| {
        Ok(Value::string(uuid::Uuid::new_v4().hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())))
    })
    .volatile(),
];

fn to_hex(a: Arguments) -> Result<Value, Fault> {
    match a.value(0) {
        Value::String(text) => {
            check_size(text.len() * 2).map(|()| Value::string(hex::encode_upper(text.as_str())))
        }
        _ => Ok(Value::String(smol_str::format_smolstr!("{:X}", a.int(0)?))),
    }
}

fn decoded(a: Arguments, encoding: &str, bytes: Option<Vec<u8>>) -> Result<Value, Fault> {
    let text = a.text(0)?;
    match bytes.map(String::from_utf8) {
        Some(Ok(decoded)) => Ok(Value::string(decoded)),
        Some(Err(_)) => Err(format!("{} decodes to bytes that are not UTF-8 text", excerpt(text))),
        None => Err(format!("{} is not {encoding}", excerpt(text))),
    }
}
