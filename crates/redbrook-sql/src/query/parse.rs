//! From a query's text to its syntax tree.

use foldhash::HashMap;
use sqlparser::ast::{
    Distinct, Expr, FunctionArg, FunctionArgExpr, GroupByExpr, Ident, InTarget, JoinConstraint, JoinOperator,
    ObjectName, OrderByKind, Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins,
};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::TableName;
use super::from_first::add_selects;
use super::mistake::{Mistake, Result};
use super::scalar::children;
use crate::expr::Sql;
use crate::problem::Problem;

const MOST_BYTES: usize = 1 << 20;
/// Without the numbers and texts in it, of which a list may have many.
const MOST_WORDS: usize = 10_000;
/// Of brackets, calls and subqueries.
const MOST_NESTING: usize = 64;

pub(super) const WINDOW_FUNCTIONS: [&str; 3] = ["tumble", "hop", "session"];

pub(super) struct Parsed {
    pub query: Query,
    /// How often each word, in lower case, stands where it could name a table.
    pub mentions: HashMap<String, usize>,
}

pub(super) fn parse(sql: &str) -> Result<Parsed> {
    if sql.len() > MOST_BYTES {
        return Err(too_large("is longer than 1 MiB"));
    }
    let tokens = Tokenizer::new(&Sql, sql).tokenize_with_location();
    let mut tokens = tokens
        .map_err(|error| Problem::new(format!("not valid SQL: {}", error.message)).near(error.location))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let is_data =
        |token: &Token| matches!(token, Token::Comma | Token::Number(..) | Token::SingleQuotedString(_));
    if tokens.iter().filter(|token| !is_data(&token.token)).count() > MOST_WORDS {
        return Err(too_large(&format!("has more than {MOST_WORDS} words and signs")));
    }
    check_start(tokens.first())?;
    let (mentions, tokens) = (mentions(&tokens), add_selects(tokens));
    let mut parser = Parser::new(&Sql).with_recursion_limit(MOST_NESTING).with_tokens_with_locations(tokens);
    let query = *parser.parse_query().map_err(invalid)?;
    let has_ended = parser.consume_token(&Token::SemiColon);
    match parser.peek_token() {
        TokenWithSpan { token: Token::EOF, .. } => Ok(Parsed { query, mentions }),
        TokenWithSpan { span, .. } if has_ended => Err(Problem::new("there is more than one query")
            .help("name the others under `views`")
            .near(span.start)),
        TokenWithSpan { token, span } => {
            Err(Problem::new(format!("not valid SQL: unexpected `{token}`")).near(span.start))
        }
    }
}

pub(super) fn too_large(how: &str) -> Mistake {
    Problem::new(format!("the query {how}")).help("move parts of it into `views`").near(Location::empty())
}

fn check_start(first: Option<&TokenWithSpan>) -> Result<()> {
    let starts = [Keyword::SELECT, Keyword::WITH, Keyword::FROM, Keyword::VALUES];
    let problem = match first.map(|first| &first.token) {
        Some(Token::Word(word)) if starts.contains(&word.keyword) => return Ok(()),
        Some(Token::LParen) => return Ok(()),
        Some(other) => Problem::new(format!("a query starts with `select` or `with`, not `{other}`"))
            .help("it only reads; its rows go to the job's sinks"),
        None => Problem::new("the query is empty"),
    };
    Err(problem.near(first.map_or(Location::empty(), |first| first.span.start)))
}

fn mentions(tokens: &[TokenWithSpan]) -> HashMap<String, usize> {
    let mut mentions = HashMap::default();
    for (place, token) in tokens.iter().enumerate() {
        if let Token::Word(sqlparser::tokenizer::Word { value, .. }) | Token::SingleQuotedString(value) =
            &token.token
            && tokens.get(place + 1).is_none_or(|next| next.token != Token::Period)
        {
            *mentions.entry(value.to_lowercase()).or_default() += 1;
        }
    }
    mentions
}

fn invalid(error: ParserError) -> Mistake {
    let (ParserError::TokenizerError(message) | ParserError::ParserError(message)) = error else {
        return too_large(&format!("is nested more than {MOST_NESTING} levels deep"));
    };
    let (message, place) = message.rsplit_once(" at Line: ").unwrap_or((&message, ""));
    let place = place.split_once(", Column: ");
    let place =
        place.and_then(|(line, column)| Some(Location::new(line.parse().ok()?, column.parse().ok()?)));
    let plain = message.replacen("Expected:", "expected", 1).replace("found: EOF", "but it ends");
    Problem::new(format!("not valid SQL: {}", plain.replace("found:", "found")))
        .near(place.unwrap_or(Location::new(u64::MAX, 1)))
}

/// A table's name as one word. `shop.orders` has its dot in it.
pub(super) fn table_name(name: &ObjectName) -> Ident {
    let parts = Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident()));
    let value = Vec::from_iter(parts.iter().map(|part| part.value.as_str())).join(".");
    Ident { value, ..parts.first().map_or_else(|| Ident::new(""), |&first| first.clone()) }
}

/// The table that is the first argument of `tumble`, `hop` or `session`.
pub(super) fn windowed_table(argument: &Expr) -> Option<Ident> {
    match argument {
        Expr::Identifier(name) => Some(name.clone()),
        Expr::CompoundIdentifier(parts) => Some(table_name(&parts.clone().into())),
        Expr::Value(path) => {
            Some(Ident::with_quote_and_span('\'', path.span, path.value.clone().into_string()?))
        }
        _ => None,
    }
}

pub(super) fn tables_in(query: &mut Query) -> Vec<TableName> {
    let mut finder = Finder::default();
    finder.query(query);
    finder.found
}

#[derive(Default)]
struct Finder {
    defined: Vec<String>,
    found: Vec<TableName>,
}

impl Finder {
    fn query(&mut self, query: &mut Query) {
        let outer = self.defined.len();
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            self.query(&mut cte.query);
            self.defined.push(cte.alias.name.value.to_lowercase());
        }
        self.body(&mut query.body);
        if let Some(OrderByKind::Expressions(items)) = query.order_by.as_mut().map(|order| &mut order.kind) {
            items.iter_mut().for_each(|item| self.expression(&mut item.expr));
        }
        self.defined.truncate(outer);
    }

    fn body(&mut self, body: &mut SetExpr) {
        match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { left, right, .. } => {
                [left, right].into_iter().for_each(|it| self.body(it))
            }
            _ => {}
        }
    }

    fn select(&mut self, select: &mut Select) {
        select.from.iter_mut().for_each(|tables| self.tables(tables));
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                self.expression(expr);
            }
        }
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            keys.iter_mut().for_each(|key| self.expression(key));
        }
        if let Some(Distinct::On(keys)) = &mut select.distinct {
            keys.iter_mut().for_each(|key| self.expression(key));
        }
        let conditions = [&mut select.selection, &mut select.having, &mut select.qualify];
        conditions.into_iter().flatten().for_each(|condition| self.expression(condition));
    }

    fn tables(&mut self, tables: &mut TableWithJoins) {
        self.table(&mut tables.relation);
        for join in &mut tables.joins {
            self.table(&mut join.relation);
            if let JoinOperator::Join(JoinConstraint::On(on)) | JoinOperator::Inner(JoinConstraint::On(on)) =
                &mut join.join_operator
            {
                self.expression(on);
            }
        }
    }

    fn table(&mut self, table: &mut TableFactor) {
        match table {
            TableFactor::Table { name, args: None, .. } => self.note(table_name(name)),
            TableFactor::Table { name, args: Some(arguments), .. } => {
                if WINDOW_FUNCTIONS.contains(&table_name(name).value.to_lowercase().as_str())
                    && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first))) =
                        arguments.args.first_mut()
                {
                    windowed_table(first).into_iter().for_each(|name| self.note(name));
                    self.expression(first);
                }
            }
            TableFactor::Derived { subquery, .. } => self.query(subquery),
            TableFactor::NestedJoin { table_with_joins, .. } => self.tables(table_with_joins),
            _ => {}
        }
    }

    fn expression(&mut self, tree: &mut Expr) {
        if let Expr::Subquery(query)
        | Expr::Exists { subquery: query, .. }
        | Expr::In { target: InTarget::Subquery(query), .. } = tree
        {
            self.query(query);
        }
        if let Expr::AnyOp { left, right, .. } | Expr::AllOp { left, right, .. } = tree {
            [left, right].into_iter().for_each(|side| self.expression(side));
        }
        children(tree).into_iter().flatten().for_each(|child| self.expression(child));
    }

    fn note(&mut self, Ident { value: name, quote_style, .. }: Ident) {
        if !self.defined.contains(&name.to_lowercase()) && self.found.iter().all(|found| found.name != name) {
            self.found.push(TableName { name, is_path: quote_style == Some('\'') });
        }
    }
}
