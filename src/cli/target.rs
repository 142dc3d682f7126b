//! Objects as they are named on a command line.

use anyhow::{Context as _, bail, ensure};

use crate::model::object::{Kind, Name};

pub(super) fn kind(name: &str) -> anyhow::Result<&'static Kind> {
    Kind::find(name)
        .with_context(|| format!("unknown kind {name:?}; name an object as KIND/NAME, such as xds/checkout"))
}

/// Takes `KIND[,KIND]...`.
pub(super) fn kinds(names: &str) -> anyhow::Result<Vec<&'static Kind>> {
    let mut kinds = Vec::new();
    for name in names.split(',') {
        let kind = kind(name)?;
        kinds.extend((!kinds.contains(&kind)).then_some(kind));
    }
    Ok(kinds)
}

pub(super) fn name(kind: &'static Kind, namespace: &str, name: &str) -> anyhow::Result<Name> {
    let namespace = kind.namespaced.then_some(namespace);
    for part in namespace.into_iter().chain([name]) {
        let valid = part.starts_with(char::is_alphanumeric)
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c));
        ensure!(valid, "{part:?} is not a Kubernetes name");
    }
    Ok(Name { kind, namespace: namespace.unwrap_or_default().to_owned(), name: name.to_owned() })
}

/// Takes `KIND/NAME...`, or `KIND NAME[.NAMESPACE]...` as istioctl did. With a namespace `given`, a
/// dot is part of the name.
pub(super) fn parse(words: &[String], given: Option<&str>, default: &str) -> anyhow::Result<Vec<Name>> {
    let namespace = given.unwrap_or(default);
    match words {
        [] => Ok(Vec::new()),
        [word] if Kind::find(word).is_some() => bail!("name an object as {word}/NAME, or add --all or -l"),
        [word] if !word.contains('/') => {
            bail!("name an object as KIND/{word}, with a kind such as xds, vs or httproute")
        }
        [first, names @ ..] if !first.contains('/') => (names.iter())
            .map(|word| {
                let kind = kind(first)?;
                let (word, namespace) = word
                    .rsplit_once('.')
                    .filter(|(_, suffix)| kind.namespaced && given.is_none_or(|given| given == *suffix))
                    .unwrap_or((word, namespace));
                name(kind, namespace, word)
            })
            .collect(),
        [first, ..] => (words.iter())
            .map(|word| {
                let like = first.split('/').next().unwrap_or_default();
                let (of, word) = word
                    .split_once('/')
                    .with_context(|| format!("{word:?} needs its kind, as in {like}/{word}"))?;
                name(kind(of)?, namespace, word)
            })
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(words: &str, given: Option<&str>) -> String {
        let words: Vec<_> = words.split(' ').map(str::to_owned).collect();
        match parse(&words, given, "default") {
            Ok(names) => names
                .iter()
                .map(|name| format!("{}/{}", name.namespace, name.name))
                .collect::<Vec<_>>()
                .join(" "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn objects_are_named_as_for_kubectl_or_istioctl() {
        assert_eq!(
            parsed("xds/a XdsConfig/b.c xdsconfigs.rollcall.dev/d", None),
            "default/a default/b.c default/d"
        );
        assert_eq!(parsed("xdsconfig a.shop", None), "shop/a");
        assert_eq!(parsed("xdsconfig a.b", Some("shop")), "shop/a.b");
        assert_eq!(parsed("xdsconfig a.shop", Some("shop")), "shop/a");
    }

    #[test]
    fn a_mistake_is_answered_with_the_right_form() {
        assert_eq!(
            parsed("checkout", None),
            "name an object as KIND/checkout, with a kind such as xds, vs or httproute"
        );
        assert_eq!(parsed("vs", None), "name an object as vs/NAME, or add --all or -l");
        assert_eq!(parsed("dr/a b", None), r#""b" needs its kind, as in dr/b"#);
        assert_eq!(parsed("xds/a?b", None), r#""a?b" is not a Kubernetes name"#);
        assert!(parsed("pod/a", None).starts_with(r#"unknown kind "pod""#));
    }
}
