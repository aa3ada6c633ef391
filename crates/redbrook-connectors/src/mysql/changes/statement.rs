//! What the statements in a binary log mean for the rows of tables.

/// A table's database, if the statement names one, and its name.
pub(super) type Name = (Option<String>, String);

#[derive(Debug, PartialEq)]
pub(super) enum Statement {
    Begin,
    End,
    /// Every row of these tables is gone.
    Empties(Vec<Name>),
    /// It may change rows of these tables, and the log does not say which.
    Obscures(Vec<Name>),
    DropsDatabase(String),
    /// It may change columns.
    Alters,
    Other,
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Quoted(String),
    Symbol(char),
}

pub(super) fn parse(sql: &str) -> Statement {
    let tokens = tokens(sql);
    let is = |token: &Token, words: &str| matches!(token, Token::Word(own) if words.split(' ').any(|word| word.eq_ignore_ascii_case(own)));
    let at = |index: usize, words| tokens.get(index).is_some_and(|token| is(token, words));
    let has = |first, second| tokens.windows(2).any(|pair| is(&pair[0], first) && is(&pair[1], second));
    let renames_table =
        (0..tokens.len()).any(|index| at(index, "rename") && !at(index + 1, "column index key"));
    match () {
        // MySQL logs `CREATE TABLE … SELECT` as a creation that starts a transaction.
        () if at(0, "begin")
            || (at(0, "xa") && at(1, "start"))
            || (at(0, "create") && at(1, "table") && has("start", "transaction")) =>
        {
            Statement::Begin
        }
        () if at(0, "commit") || (at(0, "rollback") && !at(1, "to")) => Statement::End,
        () if at(0, "truncate") => Statement::Empties(names(&tokens[1 + usize::from(at(1, "table"))..], 1)),
        () if at(0, "drop") && at(1, "table tables") => Statement::Empties(names(
            tokens.get(if at(2, "if") { 4 } else { 2 }..).unwrap_or_default(),
            usize::MAX,
        )),
        () if at(0, "drop") && at(1, "database schema") => {
            let mut names = names(tokens.get(if at(2, "if") { 4 } else { 2 }..).unwrap_or_default(), 1);
            names.pop().map_or(Statement::Other, |(_, name)| Statement::DropsDatabase(name))
        }
        () if at(0, "create") && at(2, "replace") && at(3, "table") => {
            Statement::Empties(names(&tokens[4..], 1))
        }
        () if at(0, "insert update delete replace load rename")
            || (at(0, "alter")
                && (renames_table
                    || has("truncate drop exchange", "partition")
                    || has("import", "tablespace"))) =>
        {
            Statement::Obscures((1..tokens.len()).flat_map(|start| names(&tokens[start..], 1)).collect())
        }
        () if at(0, "alter") => Statement::Alters,
        () => Statement::Other,
    }
}

/// The first names of a list with commas.
fn names(tokens: &[Token], most: usize) -> Vec<Name> {
    let name = |tokens: &[Token]| match tokens {
        [
            Token::Word(schema) | Token::Quoted(schema),
            Token::Symbol('.'),
            Token::Word(table) | Token::Quoted(table),
            ..,
        ] => Some((Some(schema.clone()), table.clone())),
        [Token::Word(table) | Token::Quoted(table), ..] => Some((None, table.clone())),
        _ => None,
    };
    let lists =
        tokens[..tokens.len().min(most.saturating_mul(4))].split(|token| *token == Token::Symbol(','));
    lists.take(most).filter_map(name).collect()
}

fn tokens(mut sql: &str) -> Vec<Token> {
    let is_in_word = |c: char| c.is_alphanumeric() || "_$".contains(c) || !c.is_ascii();
    let after = |sql: &'_ str, end: &str| sql.find(end).map_or(sql.len(), |at| at + end.len());
    let mut tokens = Vec::new();
    while let Some(first) = sql.chars().next() {
        let size = match first {
            // The server runs what is inside `/*!50700 … */`.
            '/' if sql.starts_with("/*!") => {
                sql.len() - sql[3..].trim_start_matches(|c: char| c.is_ascii_digit()).len()
            }
            '*' if sql.starts_with("*/") => 2,
            '/' if sql.starts_with("/*") => after(sql, "*/"),
            '#' | '-' if first == '#' || sql.starts_with("-- ") => after(sql, "\n"),
            '`' | '"' | '\'' => {
                let (text, size) = quoted(sql, first);
                tokens.push(if first == '\'' { Token::Symbol(first) } else { Token::Quoted(text) });
                size
            }
            _ if is_in_word(first) => {
                let size = sql.find(|c| !is_in_word(c)).unwrap_or(sql.len());
                tokens.push(Token::Word(sql[..size].into()));
                size
            }
            _ => {
                tokens.extend((!first.is_whitespace()).then_some(Token::Symbol(first)));
                1
            }
        };
        sql = &sql[size..];
    }
    tokens
}

/// What lies between quotes at the start of `sql`, and the size with them. A doubled quote stands for one.
fn quoted(sql: &str, quote: char) -> (String, usize) {
    let (mut rest, mut text) = (sql[1..].chars(), String::new());
    while let Some(next) = rest.next() {
        match next {
            _ if next == quote && !rest.as_str().starts_with(quote) => break,
            _ if next == quote || (next == '\\' && quote == '\'') => text.extend(rest.next()),
            _ => text.push(next),
        }
    }
    (text, sql.len() - rest.as_str().len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_tables_that_a_statement_empties() {
        let name = |schema: Option<&str>, table: &str| (schema.map(Into::into), table.into());
        for (sql, names) in [
            ("truncate t", vec![name(None, "t")]),
            ("/* by an app */ TRUNCATE\nTABLE `a``b` . `c.d`", vec![name(Some("a`b"), "c.d")]),
            (
                "DROP TABLE IF EXISTS `a`,s.é /* generated by server */",
                vec![name(None, "a"), name(Some("s"), "é")],
            ),
            ("CREATE OR REPLACE TABLE t (a int, b int)", vec![name(None, "t")]),
            ("DROP TABLE IF", vec![]),
        ] {
            assert_eq!(parse(sql), Statement::Empties(names), "{sql}");
        }
    }

    #[test]
    fn tells_the_other_kinds_apart() {
        for (sql, kind) in [
            ("BEGIN", Statement::Begin),
            ("CREATE TABLE `t` (`a` int) START TRANSACTION", Statement::Begin),
            ("ROLLBACK TO `point`", Statement::Other),
            ("DROP /*!40005 TEMPORARY */ TABLE t", Statement::Other),
            ("ALTER TABLE t ADD note text COMMENT 'drop partition'", Statement::Alters),
            ("ALTER TABLE t RENAME COLUMN a TO b", Statement::Alters),
            ("DROP DATABASE IF EXISTS `s`", Statement::DropsDatabase("s".into())),
            ("# Dummy event", Statement::Other),
        ] {
            assert_eq!(parse(sql), kind, "{sql}");
        }
        for sql in ["ALTER TABLE s.t DROP PARTITION old", "ALTER TABLE new RENAME TO s.t"] {
            let Statement::Obscures(names) = parse(sql) else { panic!() };
            assert!(names.contains(&(Some("s".into()), "t".into())));
        }
    }
}
