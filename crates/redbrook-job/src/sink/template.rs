//! A name with places for a record's fields, such as `order:{id}`.

use std::fmt::Write;

use redbrook_sql::problem::Problem;
use redbrook_sql::value::{Fault, Value};
use smol_str::SmolStr;

#[derive(Clone)]
pub(super) struct Template {
    start: String,
    /// The path of each field, and the text after it.
    places: Vec<(Vec<SmolStr>, String)>,
    /// How many of the places are in the name of a schema, where a dot would end it.
    in_schema: usize,
}

impl Template {
    pub(super) fn parse(mut text: &str) -> Result<Self, Problem> {
        let mistake =
            |cause| Problem::new(cause).help("write a field as `{id}`, and a brace itself as `{{` or `}}`");
        let mut template = Self { start: String::new(), places: Vec::new(), in_schema: 0 };
        while let Some(first) = text.chars().next() {
            let literal = template.places.last_mut().map_or(&mut template.start, |(_, after)| after);
            text = match (first, text.split_at(first.len_utf8()).1) {
                ('{' | '}', rest) if rest.starts_with(first) => {
                    literal.push(first);
                    &rest[1..]
                }
                ('{', rest) => {
                    let (path, rest) = rest.split_once('}').ok_or_else(|| mistake("a `{` is not closed"))?;
                    if template.places.last().is_some_and(|(_, after)| after.is_empty()) {
                        return Err(Problem::new("two fields follow each other")
                            .help("put something between them, such as `:`"));
                    }
                    template.places.push((path.trim().split('.').map(Into::into).collect(), String::new()));
                    rest
                }
                ('}', _) => return Err(mistake("a `}` closes nothing")),
                (_, rest) => {
                    literal.push(first);
                    rest
                }
            };
        }
        Ok(template)
    }

    /// Makes it the name of a table, in which only the template's own first dot ends the schema.
    #[cfg(feature = "postgres")]
    pub(super) fn in_schema(mut self, default: &str) -> Self {
        match self.places.iter().position(|(_, after)| after.contains('.')) {
            _ if self.start.contains('.') => {}
            Some(last) => self.in_schema = last + 1,
            None => self.start = format!("{default}.{}", self.start),
        }
        self
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &[SmolStr]> {
        self.places.iter().map(|(path, _)| &path[..])
    }

    /// `field` gives the value at the start of a path. In all but the last place, the character that ends the place is
    /// percent-encoded, so that different values never give the same name.
    pub(super) fn fill<'a>(&self, field: impl Fn(&[SmolStr]) -> &'a Value) -> Result<String, Fault> {
        let mut name = self.start.clone();
        for (index, (path, after)) in self.places.iter().enumerate() {
            let value = path[1..].iter().try_fold(field(path), |value, name| match value {
                Value::Object(fields) => Some(fields.get(name)),
                _ => None,
            });
            let value = value.filter(|value| !value.is_null());
            let text = value
                .ok_or_else(|| format!("`{}`, which says where it goes, is missing or null", path.join(".")))?
                .to_text();
            if index < self.in_schema && text.contains('.') {
                return Err(format!("`{}` names a schema, and so cannot hold a dot", path.join(".")));
            }
            let end = after.chars().next().filter(|_| index + 1 < self.places.len());
            for character in text.chars() {
                match end.is_some_and(|end| [end, '%'].contains(&character)) {
                    true => character
                        .to_string()
                        .bytes()
                        .try_for_each(|byte| write!(name, "%{byte:02X}"))
                        .unwrap_or_default(),
                    false => name.push(character),
                }
            }
            name.push_str(after);
        }
        Ok(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_values_give_different_names() {
        let template = Template::parse("{{{a}}}:{b}:{c}").unwrap();
        let fill = |values: [&str; 3]| {
            let values = values.map(Value::string);
            template.fill(|path| &values[usize::from(path[0].as_bytes()[0] - b'a')]).unwrap()
        };
        assert_eq!(fill(["x}", "1:2", "3:%"]), "{x%7D}:1%3A2:3:%");
        assert_eq!(fill(["", "1%3A2", ""]), "{}:1%253A2:");
    }

    #[test]
    fn mistakes_are_found() {
        assert!(["a{b", "a}b", "{a}{b}"].iter().all(|text| Template::parse(text).is_err()));
    }
}
