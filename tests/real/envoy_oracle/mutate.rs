//! Makes one random change to a list of resources.

use fastrand::Rng;
use serde_json::{Value as Json, json};

/// Picks a place among all of `originals`, and gives the changed list with a note of the change.
pub(crate) fn one_of(originals: &[Json], rng: &mut Rng) -> (Json, String) {
    let places: Vec<_> =
        originals.iter().flat_map(|list| places(list).into_iter().map(move |place| (list, place))).collect();
    let (original, place) = &places[rng.usize(..places.len())];
    change(original, place, rng)
}

/// Changes the value at a JSON pointer.
pub(crate) fn change(original: &Json, place: &str, rng: &mut Rng) -> (Json, String) {
    let mut resources = original.clone();
    let (parent, key) = place.rsplit_once('/').unwrap();
    let old = original.pointer(place).unwrap();
    let change = match (rng.u8(..10), resources.pointer_mut(parent).unwrap()) {
        (0 | 1, Json::Object(entries)) => {
            entries.remove(key);
            "removed".to_owned()
        }
        (2, Json::Object(entries)) => {
            let respelt = if rng.u8(..4) == 0 { format!("{key}s") } else { camel_case(key) };
            entries.remove(key);
            entries.insert(respelt.clone(), old.clone());
            format!("renamed to {respelt}")
        }
        (choice, _) => {
            let new = if choice < 7 { akin(old, rng) } else { arbitrary(old, rng) };
            let change = format!("set to {:.80}", new.to_string());
            *resources.pointer_mut(place).unwrap() = new;
            change
        }
    };
    (resources, format!("{place} {change}"))
}

/// JSON pointers to every value that keeps its meaning in a bootstrap.
fn places(resources: &Json) -> Vec<String> {
    let mut found = Vec::new();
    for (index, resource) in resources.as_array().unwrap().iter().enumerate() {
        // A bootstrap has only stand-ins for the outer fields of these two types.
        let inner = match resource["@type"].as_str().unwrap().rsplit('.').next().unwrap() {
            "Runtime" => "/layer",
            "TypedExtensionConfig" => "/typed_config",
            _ => "",
        };
        if let Some(json) = resource.pointer(inner) {
            below(json, &format!("/{index}{inner}"), &mut found);
        }
        found.retain(|place| *place != format!("/{index}/@type"));
    }
    found
}

pub(crate) fn below(json: &Json, pointer: &str, found: &mut Vec<String>) {
    let children: Vec<_> = match json {
        Json::Object(entries) => entries.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Json::Array(items) => {
            items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect()
        }
        _ => Vec::new(),
    };
    for (key, child) in children.into_iter().filter(|(key, _)| !key.contains(['/', '~'])) {
        let pointer = format!("{pointer}/{key}");
        below(child, &pointer, found);
        found.push(pointer);
    }
}

/// A value of the same sort: another spelling, or one near a limit.
fn akin(old: &Json, rng: &mut Rng) -> Json {
    let choices = match old {
        Json::Bool(value) => json!([!value, value.to_string(), "yes", "T", "0", 1]),
        Json::Number(value) => {
            json!([0, 1, -1, 101, 65_536, 4_294_967_295_u32, 4_294_967_296_u64, 0.5, "1e2", "NaN", value.to_string(), {"value": value}])
        }
        Json::String(text) if text.strip_suffix('s').is_some_and(|number| number.parse::<f64>().is_ok()) => {
            json!(["0s", "-1s", "0.000000001s", "0.001s", "250ms", "99999999999s", 5, {"seconds": 5}, {"nanos": "5000000"}, {}])
        }
        Json::String(text) => {
            json!([
                "",
                text.to_lowercase(),
                text.to_uppercase(),
                format!("{text}\n"),
                format!("{text} é"),
                "x".repeat(300),
                1,
                99,
                1.5
            ])
        }
        Json::Array(items) => {
            json!([[], items.first(), [items], [null], ([items.as_slice(), items].concat())])
        }
        Json::Object(entries) => {
            json!([{}, entries.get("@type").map(|url| json!({"@type": url})), [entries]])
        }
        Json::Null => json!([0]),
    };
    pick(&choices, rng)
}

fn arbitrary(old: &Json, rng: &mut Rng) -> Json {
    pick(
        &json!([null, true, 0, 7, "", "text", "*", "1s", [], {}, [old], {"value": old}, {"surprise": 1}]),
        rng,
    )
}

fn pick(choices: &Json, rng: &mut Rng) -> Json {
    rng.choice(choices.as_array().unwrap()).unwrap().clone()
}

fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| {
        let (head, tail) = word.split_at_checked(1).unwrap_or(("", word));
        name + &head.to_uppercase() + tail
    })
}
