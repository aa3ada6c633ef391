//! A query may start with `from` and have no `select`. The parser then takes no `where` or later clause, so it is given one.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// What is within one pair of brackets, or within none.
#[derive(Default)]
struct Level {
    /// Whether a query's first clause can come next, or after the tables of its `with`.
    is_at_start: bool,
    is_in_with: bool,
    /// Where the `from` is that starts a query, until a `select` follows it.
    from: Option<usize>,
}

/// Puts `select *` before each such `from`.
pub(super) fn add_selects(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let keyword = |token: &TokenWithSpan| match &token.token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    };
    let (mut level, mut outer) = (Level { is_at_start: true, ..Level::default() }, Vec::new());
    let mut found = Vec::new();
    for (place, token) in tokens.iter().enumerate() {
        match (&token.token, keyword(token)) {
            (Token::LParen, _) => {
                let is_at_start =
                    place.checked_sub(1).is_none_or(|last| keyword(&tokens[last]) != Keyword::TRIM);
                level.is_at_start = level.is_in_with;
                outer.push(std::mem::replace(&mut level, Level { is_at_start, ..Level::default() }));
            }
            (Token::RParen, _) => {
                found.extend(std::mem::replace(&mut level, outer.pop().unwrap_or_default()).from)
            }
            (_, Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT) => {
                found.extend(
                    std::mem::replace(&mut level, Level { is_at_start: true, ..Level::default() }).from,
                );
            }
            (_, Keyword::WITH) if level.is_at_start => level.is_in_with = true,
            (_, Keyword::FROM) if level.is_at_start => {
                level = Level { from: Some(place), ..Level::default() }
            }
            (_, Keyword::SELECT) => level = Level::default(),
            (_, Keyword::ALL | Keyword::DISTINCT) => {}
            _ => level.is_at_start = level.is_in_with,
        }
    }
    found.extend(level.from);
    found.sort_unstable();
    let mut all = Vec::with_capacity(tokens.len() + 2 * found.len());
    for (place, token) in tokens.into_iter().enumerate() {
        if found.binary_search(&place).is_ok() {
            all.extend(
                [Token::make_keyword("select"), Token::Mul].map(|own| TokenWithSpan::new(own, token.span)),
            );
        }
        all.push(token);
    }
    all
}
