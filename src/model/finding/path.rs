//! Field paths as findings show them: `spec.resources[0].metadata.filter_metadata["envoy.lb"]`.

/// One step down from a mapping or a list.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

pub(crate) fn key(parent: &str, key: &str) -> String {
    let is_word = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-@".contains(c));
    match (is_word, parent) {
        (true, "") => key.to_owned(),
        (true, _) => format!("{parent}.{key}"),
        (false, _) => format!("{parent}[{}]", serde_json::Value::from(key)),
    }
}

pub(crate) fn index(parent: &str, index: usize) -> String {
    format!("{parent}[{index}]")
}

/// Splits off the first step of a path that `key` and `index` built.
pub(crate) fn split_first(path: &str) -> Option<(Step, &str)> {
    let Some(inside) = path.strip_prefix('[') else {
        let path = path.strip_prefix('.').unwrap_or(path);
        let (word, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        return (!word.is_empty()).then(|| (Step::Key(word.to_owned()), rest));
    };
    if inside.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(inside).into_iter::<String>();
        let key = strings.next()?.ok()?;
        return Some((Step::Key(key), inside[strings.byte_offset()..].strip_prefix(']')?));
    }
    let (digits, rest) = inside.split_once(']')?;
    Some((Step::Index(digits.parse().ok()?), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_splits_into_the_steps_that_built_it() {
        let path = key(&key(&index(&key("", "a"), 3), "x.\"y]"), "@type");
        assert_eq!(path, r#"a[3]["x.\"y]"].@type"#);
        let steps: Vec<_> = std::iter::successors(split_first(&path), |(_, rest)| split_first(rest))
            .map(|(step, _)| step)
            .collect();
        let named = |key: &str| Step::Key(key.into());
        assert_eq!(steps, [named("a"), Step::Index(3), named("x.\"y]"), named("@type")]);
    }
}
