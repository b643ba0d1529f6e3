//! The job file's JSON Schema, for editors. It knows keys and types; `fedra check` knows what goes together.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::settings::Settings;
use crate::values::{BatchSize, ClassWeight, Clip, CurveSchema, Folds, Texts, Timeout};

pub fn schema() -> Schema {
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(without_nulls)).into_generator();
    let mut schema = generator.into_root_schema_for::<Settings>();
    schema.insert("title".into(), "Fedra job".into());
    schema
}

/// TOML has no null: a key is just left out.
fn without_nulls(schema: &mut Schema) {
    let Some(object) = schema.as_object_mut() else { return };
    object.retain(|key, value| match key.as_str() {
        "default" => !(value.is_null() || value.is_object() || *value == json!([])),
        other => other != "format" && other != "description",
    });
    for key in ["type", "enum", "anyOf"] {
        let Some(Value::Array(choices)) = object.get_mut(key) else { continue };
        choices.retain(|choice| !choice.is_null() && choice != "null" && choice["type"] != "null");
        if let ("type", [only]) = (key, &choices[..]) {
            object[key] = only.clone();
        }
    }
}

macro_rules! spelled {
    ($($type:ty => $schema:tt),* $(,)?) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

spelled! {
    CurveSchema => { "anyOf": [{ "enum": ["cosine", "linear"] }, { "type": "array", "items": { "type": "number" } }] },
    Texts => { "type": ["array", "string", "number", "boolean"], "items": { "type": ["string", "number", "boolean"] } },
    BatchSize => { "anyOf": [{ "type": "integer", "minimum": 1 }, { "const": "full" }] },
    ClassWeight => { "anyOf": [{ "const": "balanced" }, { "type": "object", "additionalProperties": { "type": "number" } }] },
    Folds => { "anyOf": [{ "type": "integer", "minimum": 2, "maximum": 100 }, { "const": "sites" }] },
    Timeout => { "type": "string", "examples": ["30s", "10m", "2h"] },
    Clip => { "anyOf": [{ "type": "number" }, { "const": "adaptive" }] },
}
