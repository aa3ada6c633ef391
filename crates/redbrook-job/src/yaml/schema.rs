//! The JSON Schema of job files. It is derived from the models that read them, so the two cannot drift apart.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::{Transform, transform_subschemas};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::{Entries, JsonText, OneOf, OneOrMany, Spanned};

/// The body of a `JsonSchema` whose schema is written out in place.
macro_rules! described_as {
    (|$generator:pat_param| $schema:tt) => {
        fn schema_name() -> std::borrow::Cow<'static, str> {
            std::any::type_name::<Self>().into()
        }

        fn inline_schema() -> bool {
            true
        }

        fn json_schema($generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
            schemars::json_schema!($schema)
        }
    };
}

pub(crate) use described_as;

pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<T>();
    AsWritten.transform(&mut schema);
    schema.insert("title".into(), "Redbrook job file".into());
    schema.into()
}

/// Widens types to all that the reader takes for them: any scalar for text, a variable for any scalar, and nothing for an
/// empty mapping or list.
struct AsWritten;

impl Transform for AsWritten {
    fn transform(&mut self, schema: &mut Schema) {
        transform_subschemas(self, schema);
        let Some(fields) = schema.as_object_mut() else { return };
        fields.remove("format");
        let is = |wanted: &str| fields.get("type").is_some_and(|ty| ty == wanted || ty[0] == wanted);
        let is_listed = fields.contains_key("enum") || fields.contains_key("const");
        if is_listed || is("integer") || is("number") || is("boolean") {
            let variable = json!({ "type": "string", "pattern": r"\$\{" });
            let exact = std::mem::take(fields);
            fields.extend(exact.get_key_value("description").map(|(key, text)| (key.clone(), text.clone())));
            fields.insert("anyOf".into(), json!([exact, variable]));
        } else if is("string") {
            fields.insert("type".into(), json!(["string", "number", "boolean", "null"]));
        } else if let Some(ty) =
            ["object", "array"].into_iter().find(|ty| is(ty) && !fields.contains_key("oneOf"))
        {
            fields.insert("type".into(), json!([ty, "null"]));
        }
        // A variable would match each of an enum's values.
        if fields.get("oneOf").is_some_and(|choices| choices[0].get("required").is_none()) {
            let values = fields.remove("oneOf");
            fields.insert("anyOf".into(), values.into());
        }
    }
}

impl<T: JsonSchema> JsonSchema for Spanned<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(all: &mut SchemaGenerator) -> Schema {
        all.subschema_for::<T>()
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    described_as!(|all| { "anyOf": [all.subschema_for::<T>(), all.subschema_for::<Vec<T>>()] });
}

impl<T: JsonSchema> JsonSchema for Entries<T> {
    described_as!(|all| { "type": "object", "additionalProperties": all.subschema_for::<T>() });
}

impl JsonSchema for JsonText {
    described_as!(|_| {});
}

/// One mapping with the keys of both halves, and exactly one of the kinds.
impl<Common: JsonSchema, Kind: JsonSchema> JsonSchema for OneOf<Common, Kind> {
    fn schema_name() -> Cow<'static, str> {
        Kind::schema_name().replace(' ', "_").into()
    }

    fn json_schema(all: &mut SchemaGenerator) -> Schema {
        let properties = |schema: &Value| schema["properties"].as_object().cloned().unwrap_or_default();
        let (common, kinds) = (Common::json_schema(all).to_value(), Kind::json_schema(all).to_value());
        let kinds: Map<_, _> = kinds["oneOf"].as_array().into_iter().flatten().flat_map(properties).collect();
        let one_kind: Vec<_> = kinds.keys().map(|kind| json!({ "required": [kind] })).collect();
        let keys: Map<_, _> = properties(&common).into_iter().chain(kinds).collect();
        schemars::json_schema!({ "type": "object", "properties": keys, "additionalProperties": false, "oneOf": one_kind })
    }
}
