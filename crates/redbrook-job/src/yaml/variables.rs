//! `${NAME}`, `${NAME:-default}` and `${secret.NAME}`.

use std::ops::Range;

use redbrook_sql::problem::Problem;

/// Looks up a variable.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What the name of a secret starts with.
pub const SECRET: &str = "secret.";
/// The keys under which a secret may stand. Their values are kept out of everything that a job stores or shows.
pub(super) const KEYS_FOR_SECRETS: [&str; 3] = ["url", "headers", "properties"];

/// The environment variable that can hold the secret of this name.
pub fn variable_of_secret(name: &str) -> String {
    format!("REDBROOK_SECRET_{}", name.to_ascii_uppercase().replace(['.', '-'], "_"))
}

/// Fills in the variables of `text`. What is filled in is not searched again; `$${` is a plain `${`.
pub(super) fn fill(mut text: &str, variables: Variables, takes_secrets: bool) -> Result<String, Problem> {
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        filled += before;
        if before.ends_with('$') {
            filled.push('{');
            text = rest;
            continue;
        }
        let (inside, after) = rest.split_once('}').ok_or_else(malformed)?;
        filled += &value(inside, variables, takes_secrets)?;
        text = after;
    }
    Ok(filled + text)
}

/// The places in `text` of what is written out, defaults included, with `None` for each variable that has no default.
pub(super) fn literal_parts(text: &str) -> Vec<Option<Range<usize>>> {
    let (mut parts, mut done) = (Vec::new(), 0);
    for (start, _) in text.match_indices("${").filter(|&(at, _)| !text[..at].ends_with('$')) {
        if let Some((inside, _)) = text[start + 2..].split_once('}')
            && let Some((_, default)) = name_and_default(inside)
        {
            let end = start + 2 + inside.len();
            parts.extend([Some(done..start), default.map(|default| end - default.len()..end)]);
            done = end + 1;
        }
    }
    parts.push(Some(done..text.len()));
    parts
}

/// What stands between `${` and `}`, unless it is malformed.
fn name_and_default(inside: &str) -> Option<(&str, Option<&str>)> {
    let (name, default) =
        inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
    let (own, punctuation) = name.strip_prefix(SECRET).map_or((name, "_"), |secret| (secret, "_-."));
    let is_name = own.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c));
    (is_name && !own.is_empty() && !own.starts_with('.') && !inside.contains("${")).then_some((name, default))
}

fn value(inside: &str, variables: Variables, takes_secrets: bool) -> Result<String, Problem> {
    let (name, default) = name_and_default(inside).ok_or_else(malformed)?;
    let secret = name.strip_prefix(SECRET);
    let own = secret.unwrap_or(name);
    if secret.is_some() && !takes_secrets {
        let problem =
            Problem::new("a secret may stand only in `url`, `headers` and `properties`").about(name);
        return Err(problem.help("anywhere else its value could be stored or shown; use a plain variable"));
    }
    match (variables(name), default) {
        (Some(value), Some(default)) if value.is_empty() => Ok(default.into()),
        (Some(value), _) => Ok(value),
        (None, Some(default)) => Ok(default.into()),
        (None, None) if secret.is_some() => Err(Problem::new(format!("the secret `{own}` is not set"))
            .help(format!(
                "set {}; a worker also looks for `{own}` in its --secrets folder, and for the config entry `secure.{own}`",
                variable_of_secret(own)
            ))
            .about(name)),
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
        fill(text, &variables, true).unwrap_or_else(|problem| problem.to_string())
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
        for text in
            ["${A", "${}", "${A-b}", "${B:-${A}}", "${a.b}", "${secret.}", "${secret...}", "${secret.a/b}"]
        {
            assert!(filled(text).starts_with("a variable reads"), "{text}");
        }
    }
}
