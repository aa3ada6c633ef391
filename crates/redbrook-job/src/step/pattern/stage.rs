//! One item of a `pattern`.

use redbrook_flow::pattern;
use redbrook_sql::expr::{Expression, Want};
use redbrook_sql::plan::{Match, Stage};
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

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

impl Model {
    /// `earlier` has the stages before it, and `unmatched` is this one and those after it.
    pub(super) fn bind(&self, earlier: &Match, unmatched: &[Spanned<Self>]) -> Result<Stage, Problem> {
        let name = (*self.name).clone();
        if name.is_empty() || name == Match::PREVIOUS {
            return Err(self
                .name
                .problem(format!("a stage cannot be named `{name}`"))
                .help("give it another name"));
        }
        let follows = match self.follows {
            Follows::Next => pattern::Follows::Next,
            Follows::Later => pattern::Follows::Later,
            Follows::Any => pattern::Follows::Any,
        };
        let condition =
            self.r#where.as_ref().map(|text| text.check(|text| condition(text, earlier, unmatched)));
        let (Times { least, most }, condition) = (self.times, condition.transpose()?.map(Into::into));
        Ok(Stage { name, least, most, follows, is_absent: self.absent, condition })
    }
}

/// A `where` reads the record's fields and the stages before it.
fn condition(text: &str, earlier: &Match, unmatched: &[Spanned<Model>]) -> Result<Expression, Problem> {
    let test = Expression::compile(text, earlier.visible()).and_then(|test| test.expect(Want::Bool));
    // In JSON, `later.amount` would pass for a field that is always null.
    let names = |name: &SmolStr| match &test {
        Ok(test) => test.reads().names.contains(name),
        Err(problem) => problem.word.as_deref() == Some(name),
    };
    let mut reached_into =
        unmatched.iter().map(|stage| &*stage.name).filter(|name| text.contains(&format!("{name}.")));
    if let Some(name) = reached_into.find(|name| names(name) && !earlier.visible().lists(name)) {
        return Err(Problem::new(format!("`{name}` is not an earlier stage, so it has no record yet")).about(name).help(
            "the record being tested goes by its fields alone, as in `amount > 5`; if this is a field, rename the stage",
        ));
    }
    test.map_err(|problem| match problem.word.clone().filter(|word| earlier.has_stage(word)) {
        Some(stage) => {
            problem.help(format!("here `{stage}` is the earlier stage; to read a field, rename it"))
        }
        None => problem,
    })
}
