//! A watch on a rollcall server, whose events only name the objects.

use std::pin::pin;

use futures::StreamExt;
use tokio::time::Instant;

use super::watch::{REOPEN, Watch};
use crate::cli::remote::Remote;

impl Watch {
    /// Passes on the events of one stream after another, until one fails or ends at once.
    pub(super) async fn follow_server(&self, remote: &Remote) -> anyhow::Result<()> {
        loop {
            let mut changed = pin!(remote.changes(self.kind, &self.namespace, self.only_object()).await?);
            let opened = Instant::now();
            self.is_open.send_replace(true);
            // Any object may have changed while no stream was open.
            for events in self.objects.values() {
                events.send_replace(None);
            }
            while let Some(name) = changed.next().await {
                let Ok(name) = name else { return Ok(()) };
                self.objects.get(&name).map(|events| events.send_replace(None));
            }
            if opened.elapsed() < REOPEN {
                return Ok(());
            }
        }
    }
}
