//! From an expression's text to its syntax tree.

use std::any::TypeId;

use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, LambdaFunction,
    LambdaFunctionParameter, LambdaSyntax, OneOrManyWithParens, UnaryOperator,
};
use sqlparser::dialect::{Dialect, DuckDbDialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::functions;
use crate::problem::Problem;

/// How deep brackets and calls may nest. The parser recurses for each level.
const MAX_NESTING: usize = 50;
/// The parser builds `a + b + c …` without recursing, but dropping that tree does recurse.
const MAX_WORDS: usize = 2000;

pub(super) fn parse(text: &str) -> Result<Expr, Problem> {
    let tokens =
        Tokenizer::new(&Sql, text).tokenize_with_location().map_err(|error| invalid(&error.message))?;
    let is_data = |token: &Token| {
        matches!(
            token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    if tokens.iter().filter(|token| !is_data(&token.token)).count() > MAX_WORDS {
        return Err(too_complex());
    }
    let mut parser = Parser::new(&Sql).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
    let tree = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_complex(),
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => invalid(&message),
    })?;
    match parser.peek_token().token {
        Token::EOF => Ok(tree),
        extra => Err(invalid(&format!("unexpected `{extra}`"))
            .about(&extra.to_string())
            .help("write text in single quotes, and a field's name in double quotes if it has spaces")),
    }
}

/// The parser's line and column count from the expression's start, so they would mislead.
fn invalid(message: &str) -> Problem {
    let message = message.rsplit_once(" at Line: ").map_or(message, |(message, _)| message);
    let plain = message.replacen("Expected:", "expected", 1).replace("found: EOF", "but it ends");
    let problem = Problem::new(format!("not a valid expression: {}", plain.replace("found:", "found")));
    match message.rsplit_once("found: ") {
        Some((_, token)) => problem.about(token),
        None => problem,
    }
}

pub(super) fn too_complex() -> Problem {
    Problem::new("the expression is too long or too deeply nested")
        .help("compute a part of it in a `set` step")
}

/// `x -> …` is a lambda only as the second argument of such a call. Anywhere else it reaches into JSON.
fn call_with_lambda(parser: &mut Parser) -> Result<Expr, ParserError> {
    let name = parser.parse_identifier()?;
    parser.expect_token(&Token::LParen)?;
    let mut position = 0;
    let args = parser.parse_comma_separated(|parser| {
        position += 1;
        let head = if position == 2 { parser.maybe_parse(lambda_head)? } else { None };
        let body = parser.parse_expr()?;
        Ok(FunctionArg::Unnamed(FunctionArgExpr::Expr(match head {
            Some((params, syntax)) => Expr::Lambda(LambdaFunction { params, body: body.into(), syntax }),
            None => body,
        })))
    })?;
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Function(Function {
        name: vec![name].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    }))
}

/// `lambda x, i:`, `x ->` or `(x, i) ->`.
fn lambda_head(
    parser: &mut Parser,
) -> Result<(OneOrManyWithParens<LambdaFunctionParameter>, LambdaSyntax), ParserError> {
    let parameter = |parser: &mut Parser| {
        Ok(LambdaFunctionParameter { name: parser.parse_identifier()?, data_type: None })
    };
    if parser.peek_nth_token_ref(1).token != Token::Arrow && parser.parse_keyword(Keyword::LAMBDA) {
        let parameters = parser.parse_comma_separated(parameter)?;
        parser.expect_token(&Token::Colon)?;
        return Ok((OneOrManyWithParens::Many(parameters), LambdaSyntax::LambdaKeyword));
    }
    let parameters = if parser.consume_token(&Token::LParen) {
        let parameters = parser.parse_comma_separated(parameter)?;
        parser.expect_token(&Token::RParen)?;
        OneOrManyWithParens::Many(parameters)
    } else {
        OneOrManyWithParens::One(parameter(parser)?)
    };
    parser.expect_token(&Token::Arrow)?;
    Ok((parameters, LambdaSyntax::Arrow))
}

/// DuckDB's tokens (`//`, `{'a': 1}`, `user` as a plain name) with PostgreSQL's precedence. The parser's
/// own DuckDB dialect binds `||` as tightly as `*`, which DuckDB does not.
#[derive(Debug)]
pub(crate) struct Sql;

impl Dialect for Sql {
    fn dialect(&self) -> TypeId {
        TypeId::of::<DuckDbDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    /// So that `ignore nulls` is refused by its name.
    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk => Some(Ok(self.prec_value(Precedence::Like))),
            _ => PostgreSqlDialect {}.get_next_precedence(parser),
        }
    }

    /// The parser itself takes `e'…'` only in other dialects, binds a sign more loosely than `^`, and `~` more
    /// tightly than `+`.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let (op, precedence) = match &parser.peek_token_ref().token {
            Token::EscapedStringLiteral(_) => return Some(parser.parse_value().map(Expr::Value)),
            Token::Word(name)
                if parser.peek_nth_token_ref(1).token == Token::LParen
                    && functions::takes_lambda(&name.value) =>
            {
                return Some(call_with_lambda(parser));
            }
            Token::Minus => (UnaryOperator::Minus, Precedence::AtTz),
            Token::Plus => (UnaryOperator::Plus, Precedence::AtTz),
            Token::Tilde => (UnaryOperator::BitwiseNot, Precedence::PgOther),
            _ => return None,
        };
        parser.advance_token();
        let operand = parser.parse_subexpr(self.prec_value(precedence));
        Some(operand.map(|operand| Expr::UnaryOp { op, expr: operand.into() }))
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        PostgreSqlDialect {}.prec_value(precedence)
    }

    fn is_reserved_for_identifier(&self, _: Keyword) -> bool {
        false
    }

    fn allow_extract_custom(&self) -> bool {
        true
    }

    fn allow_extract_single_quotes(&self) -> bool {
        true
    }

    fn supports_bitwise_shift_operators(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn supports_dictionary_syntax(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_table_versioning(&self) -> bool {
        true
    }

    fn supports_from_first_select(&self) -> bool {
        true
    }

    fn supports_order_by_all(&self) -> bool {
        true
    }

    fn supports_select_wildcard_exclude(&self) -> bool {
        true
    }

    fn supports_select_wildcard_replace(&self) -> bool {
        true
    }

    fn supports_projection_trailing_commas(&self) -> bool {
        true
    }

    fn supports_cte_materialization(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }
}
