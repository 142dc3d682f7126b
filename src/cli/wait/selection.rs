//! The objects that `wait --all` and `wait -l` wait for.

use anyhow::{bail, ensure};

use crate::{
    cli::{
        reader::{Reader, Scope},
        retry::Retry,
        target,
    },
    kubernetes,
    model::object::{Name, XDS_CONFIG},
};

/// Those that exist now. A kind that cannot be listed is an error, since its objects would go unchecked.
pub(super) async fn names(
    reader: &Reader,
    words: &[String],
    scope: Scope<'_>,
    retry: Retry,
) -> anyhow::Result<Vec<Name>> {
    let kinds = match words {
        [kinds] if !kinds.contains('/') => target::kinds(kinds)?,
        _ => bail!("--all and -l take kinds with commas between them, such as vs,dr, and no names"),
    };
    scope.namespace.map(|namespace| target::name(&XDS_CONFIG, namespace, namespace)).transpose()?;
    let mut names = Vec::new();
    for kind in kinds {
        let views =
            retry.run(|| reader.list(kind, scope)).await.map_err(|it| kubernetes::explain(kind, it))?;
        for view in views.iter().filter(|view| !view.deleted) {
            names.push(target::name(kind, &view.namespace, &view.name)?);
        }
    }
    ensure!(
        !names.is_empty(),
        "there is no {}{}{}",
        words[0],
        scope.selector.map(|selector| format!(" with the labels {selector}")).unwrap_or_default(),
        scope.namespace.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default(),
    );
    Ok(names)
}
