//! Schemas in the subset that every client takes: an object at the root, no references, no type arrays, no formats.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::JsonObject;
use runward_core::Error;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Input,
    Output,
}

/// `words` describe the parameters more briefly than their types do. Bounds on text and empty defaults go unsaid.
pub(crate) fn input<T: JsonSchema>(words: &[(&str, &str)]) -> JsonObject {
    let mut schema = generate::<T>(Side::Input);
    for (name, property) in schema["properties"].as_object_mut().into_iter().flatten() {
        let Some(property) = property.as_object_mut() else { continue };
        property.retain(|key, value| !key.ends_with("Length") && (key != "default" || value.is_number()));
        property.get_mut("items").and_then(Value::as_object_mut).map(|items| items.remove("description"));
        property.extend(
            words.iter().find(|(of, _)| of == name).map(|(_, text)| ("description".into(), json!(text))),
        );
    }
    schema.insert("additionalProperties".into(), false.into());
    schema
}

/// Clients check an error against the same schema, so it has `error` too, and requires nothing.
/// Most tools answer with a run, whose large schema is made once.
pub(crate) fn output<T: JsonSchema>() -> Arc<JsonObject> {
    static MADE: Mutex<BTreeMap<Cow<str>, Arc<JsonObject>>> = Mutex::new(BTreeMap::new());
    let make = || {
        let mut schema = generate::<T>(Side::Output);
        schema.remove("required");
        schema["properties"]["error"] = generate::<Error>(Side::Output).into();
        schema["properties"]["warning"] = json!({ "type": "string" });
        Arc::new(schema)
    };
    MADE.lock().entry(T::schema_id()).or_insert_with(make).clone()
}

fn generate<T: JsonSchema>(side: Side) -> JsonObject {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let mut schema =
        settings.into_generator().into_root_schema_for::<T>().as_object().cloned().unwrap_or_default();
    simplify(&mut schema, side);
    schema.remove("description");
    schema.entry("properties").or_insert(json!({}));
    schema
}

fn simplify(schema: &mut JsonObject, side: Side) {
    schema.retain(|key, value| {
        let is_noise = ["format", "title"].contains(&key.as_str()) || (key == "default" && value.is_null());
        !is_noise
    });
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    for (key, value) in schema.iter_mut() {
        let children = match (key.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().collect(),
            ("anyOf" | "oneOf", Value::Array(choices)) => choices.iter_mut().collect(),
            ("items" | "additionalProperties", child) => vec![child],
            _ => Vec::new(),
        };
        children.into_iter().filter_map(Value::as_object_mut).for_each(|child| simplify(child, side));
    }
    let mut is_nullable = merge_choices(schema);
    if let Some(Value::Array(types)) = schema.get("type").cloned() {
        is_nullable |= types.contains(&"null".into());
        schema["type"] = types.into_iter().find(|name| name != "null").unwrap_or_default();
    }
    // An input is simply left out, but an output may be null.
    if is_nullable && side == Side::Output {
        let description = schema.remove("description");
        let present = std::mem::take(schema);
        schema.insert("anyOf".into(), json!([present, { "type": "null" }]));
        schema.extend(description.map(|description| ("description".into(), description)));
    }
}

/// Turns a choice of constants into an `enum`, and one of objects into one object. Says whether null was a choice.
fn merge_choices(schema: &mut JsonObject) -> bool {
    let Some(Value::Array(choices)) = schema.remove("oneOf").or_else(|| schema.remove("anyOf")) else {
        return false;
    };
    let (nulls, choices): (Vec<_>, Vec<_>) = choices.into_iter().partition(|choice| choice["type"] == "null");
    if let [Value::Object(only)] = &choices[..]
        && !only.contains_key("const")
    {
        only.iter().for_each(|(key, value)| _ = schema.entry(key).or_insert(value.clone()));
    } else if choices.iter().all(|choice| choice["const"].is_string()) {
        schema.insert("type".into(), "string".into());
        schema.insert("enum".into(), choices.iter().map(|choice| choice["const"].clone()).collect());
    } else {
        let properties = choices.iter().filter_map(|choice| choice["properties"].as_object()).flatten();
        schema.insert("type".into(), "object".into());
        schema.insert(
            "properties".into(),
            properties.map(|(name, property)| (name.clone(), property.clone())).collect(),
        );
    }
    !nulls.is_empty()
}
