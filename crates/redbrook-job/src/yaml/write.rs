//! Writing YAML that reads back as what was meant.

use super::node::{Content, Node};

/// `text` as a string in which no variable is filled.
pub(crate) fn quote(text: &str) -> String {
    quote_as_written(&without_variables(text))
}

/// `name` as the key of a mapping, in quotes only if it needs them.
pub(crate) fn key(name: &str) -> String {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && !["null", "true", "false"].contains(&&*name.to_lowercase());
    if is_word { name.into() } else { quote_as_written(name) }
}

/// `text` as the value of a key at the top of the file, on lines of its own where they can hold it exactly.
pub(crate) fn block(text: &str) -> String {
    let text = text.trim();
    if text.contains(|c| needs_escape(c) && !"\n\t".contains(c)) {
        return quote(text);
    }
    without_variables(text).lines().fold("|".into(), |block, line| block + "\n  " + line)
}

fn without_variables(text: &str) -> String {
    text.replace("${", "$${")
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn quote_as_written(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted += "\\n",
            _ if needs_escape(c) => quoted += &format!("\\u{:04x}", u32::from(c)),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

/// Changes a text, given the key above its mapping, its own key, and the text.
pub(crate) type Edit<'a> = &'a dyn Fn(&str, &str, &str) -> Option<String>;

impl Node {
    /// The entries of the mapping under a key of this one, as lines with one level of indentation.
    pub(crate) fn entries_as_written(&self, name: &str, edit: Edit) -> String {
        let section = self.pairs().find(|(own, _)| *own == name);
        let entries = section.into_iter().flat_map(|(_, section)| section.pairs());
        let mut text = String::new();
        for (name, entry) in entries {
            text += &format!("  {}:", key(name));
            if !matches!(entry.content, Content::Map(_)) {
                text += &format!(" {}", entry.on_one_line("", "", edit));
            }
            for (name, value) in entry.pairs() {
                text += &format!("\n    {}: {}", key(name), value.on_one_line("", name, edit));
            }
            text.push('\n');
        }
        text
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &Self)> {
        let entries = if let Content::Map(entries) = &self.content { &entries[..] } else { &[] };
        entries.iter().map(|(name, value)| (name.scalar().unwrap_or_default(), value))
    }

    fn on_one_line(&self, parent: &str, name: &str, edit: Edit) -> String {
        match &self.content {
            Content::Null(spelling) if self.scalar().is_some() => spelling.clone(),
            Content::Null(_) => "~".into(),
            Content::Literal(text) => text.clone(),
            Content::Text(text) => quote_as_written(edit(parent, name, text).as_ref().unwrap_or(text)),
            Content::List(items) => {
                format!(
                    "[{}]",
                    Vec::from_iter(items.iter().map(|it| it.on_one_line(parent, name, edit))).join(", ")
                )
            }
            Content::Map(_) => {
                let entry = |(own, value): (&str, &Self)| {
                    format!("{}: {}", key(own), value.on_one_line(name, own, edit))
                };
                format!("{{{}}}", Vec::from_iter(self.pairs().map(entry)).join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_reads_back_as_it_was() {
        for text in ["a: b # c", "${A} $${B}", "'\"\\", "a\n\n\tb\n  c", "a\r\nb", "\u{1b}[2J\u{9b}\u{2028}é"]
        {
            let yaml = format!("quoted: {}\nblock: {}\n{}: 1", quote(text), block(text), key(text));
            let tree = Node::parse(&yaml, &|_| None).unwrap();
            assert_eq!(tree.text_under("quoted"), Some(text));
            assert_eq!(tree.text_under("block").map(str::trim), Some(text));
            assert_eq!(tree.text_under(text), Some("1"));
        }
    }
}
