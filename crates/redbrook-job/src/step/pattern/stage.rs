//! One item of a `pattern`.

use redbrook_flow::pattern::{self, Stage};
use redbrook_sql::problem::Problem;
use redbrook_sql::value::Value;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::Keyed;
use super::condition::{Condition, PREVIOUS, Visible};
use super::times::Times;
use crate::yaml::Spanned;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(super) struct Model {
    pub(super) name: Spanned<SmolStr>,
    r#where: Option<Spanned<String>>,
    #[serde(default)]
    times: Times,
    #[serde(default)]
    follows: Follows,
    #[serde(default)]
    absent: bool,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "way to follow", rename_all = "snake_case")]
enum Follows {
    Next,
    #[default]
    Later,
    Any,
}

/// The field that holds what a stage took.
#[derive(Clone)]
pub(super) struct StageField {
    pub(super) name: SmolStr,
    pub(super) is_list: bool,
}

impl StageField {
    pub(super) fn value<'a>(&self, taken: impl IntoIterator<Item = &'a Keyed>) -> Value {
        let mut taken = taken.into_iter().map(Keyed::value);
        if self.is_list { Value::list(taken) } else { taken.next().unwrap_or_default() }
    }
}

impl Model {
    /// `unmatched` is this stage and those after it.
    pub(super) fn compile(
        &self,
        visible: &Visible,
        unmatched: &[Spanned<Self>],
    ) -> Result<Stage<Keyed>, Problem> {
        let name = self.name.as_str();
        if name.is_empty() || name == PREVIOUS {
            return Err(self
                .name
                .problem(format!("a stage cannot be named `{name}`"))
                .help("give it another name"));
        }
        let stage = if self.absent { Stage::absent(name) } else { Stage::new(name) };
        let stage = stage.repeats(self.times.range()).follows(match self.follows {
            Follows::Next => pattern::Follows::Next,
            Follows::Later => pattern::Follows::Later,
            Follows::Any => pattern::Follows::Any,
        });
        let Some(text) = &self.r#where else { return Ok(stage) };
        let unmatched = unmatched.iter().map(|stage| &*stage.name);
        Ok(text.check(|text| Condition::compile(text, visible, unmatched))?.apply_to(stage))
    }

    /// An absent stage takes nothing, and so has none.
    pub(super) fn field(&self) -> Option<StageField> {
        (!self.absent).then(|| StageField { name: (*self.name).clone(), is_list: self.times.can_repeat() })
    }
}
