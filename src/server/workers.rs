//! Threads for the xDS connections alone, so that a push to a whole fleet does not delay a Lease's renewal or a probe.
//! They are half as many as the other threads: all take one lock, so more would mostly wait.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

pub(super) struct Workers {
    pub(super) handle: Handle,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
}

impl Workers {
    pub(super) fn start() -> io::Result<Self> {
        let threads = Handle::current().metrics().num_workers().div_ceil(2);
        let runtime =
            Builder::new_multi_thread().worker_threads(threads).thread_name("xds").enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // A runtime's own drop would block the task that drops it.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
