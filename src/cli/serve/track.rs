//! The `--track` flag of `rollcall serve`.

use super::istio;
use crate::{
    model::{
        gateway_kinds, istio_kinds,
        object::{Kind, XDS_CONFIG, is_resource},
    },
    server::track::Settings,
};

const MAX_KINDS: usize = 64;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "tracked")]
pub(in crate::cli) struct Args {
    /// A kind that a control plane reports on, such as widgets.example.com; may be repeated
    #[arg(long, env = "ROLLCALL_TRACK", value_delimiter = ',', value_name = "PLURAL.GROUP", value_parser = resource)]
    pub(in crate::cli) track: Vec<String>,
}

impl Args {
    pub(super) fn settings(
        mut self,
        istio: &istio::Args,
        gateway_api: bool,
        has_cluster: bool,
    ) -> anyhow::Result<Settings> {
        self.track.sort();
        self.track.dedup();
        anyhow::ensure!(
            has_cluster || self.track.is_empty(),
            "--track needs a cluster, so it cannot go with --dir"
        );
        anyhow::ensure!(self.track.len() <= MAX_KINDS, "--track takes at most {MAX_KINDS} kinds");
        let built_in = [
            (&istio_kinds::KINDS[..], istio.names_istiod(), "watching istiod"),
            (&gateway_kinds::KINDS[..], gateway_api, "--gateway-api"),
        ];
        for (kinds, _, source) in built_in.into_iter().filter(|(_, is_on, _)| *is_on) {
            if let Some(kind) = kinds.iter().map(Kind::resource).find(|kind| self.track.contains(kind)) {
                anyhow::bail!("{kind} gets its conditions from {source}, so --track cannot name it too");
            }
        }
        Ok(Settings { kinds: self.track, kstatus: istio.kstatus })
    }
}

fn resource(text: &str) -> Result<String, &'static str> {
    if text == XDS_CONFIG.resource() {
        return Err("the built-in server tracks that kind already");
    }
    let hint = "it must be the name of a CRD, such as widgets.example.com; `kubectl get crd` lists them";
    is_resource(text).then(|| text.to_owned()).ok_or(hint)
}
