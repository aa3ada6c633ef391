//! One answer of an API: its records, and where the next are.

use redbrook_core::edit::JsonRow;
use reqwest::Url;
use serde_json::value::RawValue;

/// How a page leads to the next. A path is the names of nested fields, joined by dots.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Paging {
    /// There is only one.
    #[default]
    None,
    /// By the `Link` header with `rel="next"`.
    Link,
    /// By a URL in the body, at this path.
    Url(String),
    /// By a value in the body, which goes into the query of the next request.
    Cursor {
        /// Where the value is.
        path: String,
        /// The name under which it is sent.
        parameter: String,
    },
}

impl Paging {
    /// The cursor or the URL of the next page. `links` are the values of the `Link` headers.
    pub(super) fn next(&self, body: &str, links: &[String]) -> Result<Option<String>, String> {
        let (Self::Url(path) | Self::Cursor { path, .. }) = self else {
            return Ok(links.iter().filter(|_| *self == Self::Link).find_map(|header| next_link(header)));
        };
        let next = at(body, path)?.map(|json| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()));
        Ok(next.filter(|next: &String| !next.is_empty() && next != "false"))
    }

    /// The path of the next page, if `body` has nothing there, not even null.
    pub(super) fn path_missing_from(&self, body: &str) -> Option<&str> {
        let (Self::Url(path) | Self::Cursor { path, .. }) = self else { return None };
        let body: serde_json::Value = serde_json::from_str(body).ok()?;
        path.split('.').try_fold(&body, |value, name| value.get(name)).is_none().then_some(path)
    }

    /// What to keep of `next`, which the page at `current` gave. A URL is kept without its server, which must be the same.
    pub(super) fn resolve(&self, current: &Url, next: &str) -> Result<String, String> {
        match self {
            Self::Cursor { .. } => Ok(next.into()),
            _ => same_server(current, next)
                .map(|url| url[url::Position::BeforePath..url::Position::AfterQuery].into()),
        }
    }

    pub(super) fn url(&self, first: &Url, page: Option<&str>) -> Url {
        let mut url = first.clone();
        match (self, page) {
            (_, None) => {}
            (Self::Cursor { parameter, .. }, Some(cursor)) => {
                let others = first.query_pairs().filter(|(name, _)| name != parameter);
                url.query_pairs_mut().clear().extend_pairs(others).append_pair(parameter, cursor);
            }
            (_, Some(page)) => {
                let (path, query) =
                    page.split_once('?').map_or((page, None), |(path, query)| (path, Some(query)));
                url.set_path(path);
                url.set_query(query);
            }
        }
        url
    }
}

/// The headers may hold secrets, which are for the one server that the job names.
pub(super) fn same_server(current: &Url, reference: &str) -> Result<Url, String> {
    let url = current
        .join(reference)
        .map_err(|error| format!("it leads on to something that is no URL: {error}"))?;
    match url.origin() == current.origin() {
        true => Ok(url),
        false => Err(format!(
            "it leads on to another server, {}; name that one as `url`",
            url.origin().ascii_serialization()
        )),
    }
}

fn next_link(header: &str) -> Option<String> {
    header.split('<').skip(1).filter_map(|link| link.split_once('>')).find_map(|(url, parameters)| {
        let mut parameters = parameters.split([';', ',']).filter_map(|parameter| parameter.split_once('='));
        let (_, relations) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))?;
        relations
            .trim()
            .trim_matches('"')
            .split(' ')
            .any(|it| it.eq_ignore_ascii_case("next"))
            .then(|| url.into())
    })
}

/// The JSON at a path, unless that is missing or null.
fn at<'a>(mut json: &'a str, path: &str) -> Result<Option<&'a str>, String> {
    for name in path.split('.').filter(|name| !name.is_empty()) {
        let fields: JsonRow =
            serde_json::from_str(json).map_err(|error| format!("it has no object with {name:?}: {error}"))?;
        let Some(field) = fields.get(name) else { return Ok(None) };
        json = field.json();
    }
    Ok(Some(json))
}

/// The items of the list at `path`, or the one object there.
pub(super) fn records<'a>(body: &'a str, path: &str) -> Result<Vec<&'a str>, String> {
    if body.trim().is_empty() {
        return Ok(Vec::new());
    }
    let not_json = |error| format!("it is not JSON: {error}");
    let document = serde_json::from_str::<&RawValue>(body).map_err(not_json)?.get();
    let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
    match at(document, path)? {
        Some(list) if list.starts_with('[') => Ok(serde_json::from_str::<Vec<&RawValue>>(list)
            .map_err(not_json)?
            .into_iter()
            .map(RawValue::get)
            .collect()),
        Some(one) => Ok(vec![one]),
        None => {
            let fields = at(document, parent)?.and_then(|json| serde_json::from_str::<JsonRow>(json).ok());
            let names: Vec<_> = fields.iter().flat_map(JsonRow::iter).map(|(name, _)| name).collect();
            match names.contains(&name) {
                true => Ok(Vec::new()),
                false => {
                    Err(format!("it has nothing at {path:?}, where it has {names:?}; correct `records`"))
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_next_link_among_others() {
        for (header, next) in [
            (r#"</p?a=1,2>; rel="prev", </p?b>; title=x; REL="last next""#, Some("/p?b")),
            ("</2>;rel=next,</9>;rel=last", Some("/2")),
            (r#"</1>; rel="nextish""#, None),
        ] {
            assert_eq!(next_link(header).as_deref(), next);
        }
    }
}
