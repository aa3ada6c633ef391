use redis::{FromRedisValue, Value, VerbatimFormat};

use super::Cursor;
use super::token::{Element, Token};
use crate::{Error, Result};

/// Values are built and dropped recursively, so their depth must be bounded.
const MAX_DEPTH: usize = 100;

/// Converts a raw reply to a Rust value. A server's error anywhere in it fails the conversion.
///
/// ```
/// let pair: (String, i64) = redbrook_client::resp::decode(b"*2\r\n+visits\r\n:7\r\n")?;
/// assert_eq!(pair, ("visits".into(), 7));
/// # Ok::<(), redbrook_client::Error>(())
/// ```
pub fn decode<T: FromRedisValue>(reply: &[u8]) -> Result<T> {
    convert(to_value(reply)?)
}

pub(crate) fn convert<T: FromRedisValue>(value: Value) -> Result<T> {
    T::from_redis_value(value).map_err(|error| {
        // The cause quotes the whole reply, however long.
        Error::decode(format!(
            "the reply is not a {}: {:.200}",
            std::any::type_name::<T>(),
            error.to_string()
        ))
    })
}

pub(crate) fn to_value(reply: &[u8]) -> Result<Value> {
    value(&mut Cursor::new(reply), 0)
}

fn value(cursor: &mut Cursor<'_>, depth: usize) -> Result<Value> {
    if depth > MAX_DEPTH {
        return Err(Error::decode(format!("the reply nests deeper than {MAX_DEPTH}; read it with call_raw")));
    }
    let token = match cursor.element()? {
        Element::Token(token) => token,
        Element::Attributes(count) => {
            let attributes = pairs(cursor, count, depth)?;
            return Ok(Value::Attribute { attributes, data: Box::new(value(cursor, depth + 1)?) });
        }
    };
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(match token {
        Token::Null => Value::Nil,
        Token::Simple(b"OK") => Value::Okay,
        Token::Simple(status) => Value::SimpleString(text(status)),
        Token::Bulk(bytes) => Value::BulkString(bytes.to_vec()),
        Token::Verbatim { format, text: body } => {
            let format = match format {
                b"txt" => VerbatimFormat::Text,
                b"mkd" => VerbatimFormat::Markdown,
                other => VerbatimFormat::Unknown(text(other)),
            };
            Value::VerbatimString { format, text: text(body) }
        }
        Token::Error(message) => return Err(Error::server(message)),
        Token::Integer(integer) => Value::Int(integer),
        // The variant's type depends on the features of `redis`, so its own parser builds it.
        Token::BigNumber(digits) => redis::parse_redis_value(&[b"(", digits, b"\r\n"].concat())
            .map_err(|error| Error::decode(error.to_string()))?,
        Token::Double(double) => Value::Double(double),
        Token::Boolean(boolean) => Value::Boolean(boolean),
        Token::Array(length) | Token::Push(length) => Value::Array(values(cursor, length, depth)?),
        Token::Set(length) => Value::Set(values(cursor, length, depth)?),
        Token::Map(count) => Value::Map(pairs(cursor, count, depth)?),
    })
}

fn values(cursor: &mut Cursor<'_>, length: usize, depth: usize) -> Result<Vec<Value>> {
    (0..length).map(|_| value(cursor, depth + 1)).collect()
}

fn pairs(cursor: &mut Cursor<'_>, count: usize, depth: usize) -> Result<Vec<(Value, Value)>> {
    (0..count).map(|_| Ok((value(cursor, depth + 1)?, value(cursor, depth + 1)?))).collect()
}
