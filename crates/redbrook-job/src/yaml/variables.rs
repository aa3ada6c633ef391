//! `${NAME}` and `${NAME:-default}`.

use crate::problem::Problem;

/// Looks up a variable.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Fills in the variables of `text`. What is filled in is not searched again; `$${` is a plain `${`.
pub(super) fn fill(mut text: &str, variables: Variables) -> Result<String, Problem> {
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        filled += before;
        if before.ends_with('$') {
            filled.push('{');
            text = rest;
            continue;
        }
        let (inside, after) = rest.split_once('}').ok_or_else(malformed)?;
        filled += &value(inside, variables)?;
        text = after;
    }
    Ok(filled + text)
}

fn value(inside: &str, variables: Variables) -> Result<String, Problem> {
    let (name, default) =
        inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
    if name.is_empty()
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        || inside.contains("${")
    {
        return Err(malformed());
    }
    match (variables(name), default) {
        (Some(value), Some(default)) if value.is_empty() => Ok(default.into()),
        (Some(value), _) => Ok(value),
        (None, Some(default)) => Ok(default.into()),
        (None, None) => Err(Problem::new(format!("the environment variable `{name}` is not set"))
            .help(format!("set it, or give it a default: `${{{name}:-value}}`"))
            .about(name)),
    }
}

fn malformed() -> Problem {
    Problem::new("a variable reads `${NAME}` or `${NAME:-default}`").help("write `$${` for a plain `${`")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str) -> String {
        let variables = |name: &str| match name {
            "A" => Some("${EMPTY}: x".into()),
            "EMPTY" => Some(String::new()),
            _ => None,
        };
        fill(text, &variables).unwrap_or_else(|problem| problem.to_string())
    }

    #[test]
    fn fills_once_and_falls_back_as_a_shell_does() {
        assert_eq!(filled("<${A}>"), "<${EMPTY}: x>");
        assert_eq!(filled("${B:-a:-b}/${EMPTY:-c}/${EMPTY}/${B:-}"), "a:-b/c//");
        assert_eq!(filled("$${A} $.a $A"), "${A} $.a $A");
    }

    #[test]
    fn an_unset_or_malformed_variable_is_a_problem() {
        assert!(filled("${B}").starts_with("the environment variable `B` is not set"));
        for text in ["${A", "${}", "${A-b}", "${B:-${A}}"] {
            assert!(filled(text).starts_with("a variable reads"), "{text}");
        }
    }
}
