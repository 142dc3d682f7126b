//! Sends the writes that the election asks for.

use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};

use super::format;
use crate::{
    kubernetes,
    kubernetes::MANAGER,
    logging::Outage,
    replication::election::{LEADER_LEASE, Write},
    server::replica::Settings,
};

pub(super) struct Writer {
    pub(super) api: Api<Lease>,
    pub(super) settings: Settings,
    outage: Outage,
}

impl Writer {
    pub(super) fn new(api: Api<Lease>, settings: Settings) -> Self {
        Self { api, settings, outage: Outage::new("writing a Lease") }
    }

    /// Returns whether the API server answered. What came of it shows in the watch.
    pub(super) async fn send(&self, write: Write, stamp: i64) -> bool {
        let is_claim = matches!(write, Write::Leader { version: None, .. } | Write::Member);
        let sent = match kubernetes::in_time(self.request(write, stamp)).await {
            Err(error) => match kubernetes::status_code(&error) {
                // Another replica wrote first.
                Some(StatusCode::CONFLICT) => Ok(()),
                Some(StatusCode::NOT_FOUND) if !is_claim => Ok(()),
                _ => Err(error),
            },
            sent => sent,
        };
        self.outage.note(sent).is_some()
    }

    async fn request(&self, write: Write, stamp: i64) -> kube::Result<()> {
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), dry_run: false };
        match write {
            Write::Member => {
                let lease = Patch::Apply(format::member(&self.settings, stamp));
                self.api.patch(&self.settings.lease(), &PatchParams::apply(MANAGER).force(), &lease).await?;
            }
            Write::Leader { version, transitions, is_held } => {
                let exists = version.is_some();
                let lease = format::leader(is_held.then_some(&self.settings.id), version, transitions, stamp);
                if exists {
                    self.api.replace(LEADER_LEASE, &params, &lease).await?;
                } else {
                    self.api.create(&params, &lease).await?;
                }
            }
            Write::Delete { lease, version } => {
                let unchanged = Preconditions { resource_version: Some(version), uid: None };
                self.api.delete(&lease, &DeleteParams::default().preconditions(unchanged)).await?;
            }
        }
        Ok(())
    }

    /// Says that this process serves no proxy any more.
    pub(super) async fn resign(&self) {
        let deleted = async {
            let lease = self.settings.lease();
            // A successor with the same name may have taken it over already.
            let stored = kubernetes::in_time(self.api.get_opt(&lease)).await?.as_ref().map(format::record);
            if let Some(ours) = stored.filter(|stored| stored.holder == self.settings.id) {
                kubernetes::in_time(self.request(Write::Delete { lease, version: ours.version }, 0)).await?;
            }
            Ok(())
        };
        self.outage.note(deleted.await);
    }
}
