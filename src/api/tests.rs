//! The API of a server that has no objects.

use std::pin::pin;

use futures::FutureExt;

use super::*;
use crate::{ads, engine::Engine};

fn engine() -> Engine {
    Engine::new(ads::Settings::default(), None, false)
}

fn api(engine: Engine) -> Api {
    let (leave, stop) = (CancellationToken::new(), CancellationToken::new());
    Api { hub: Hub::new(engine), origin: Origin::Directory(mpsc::channel(1).0), foreign: None, leave, stop }
}

#[tokio::test(start_paused = true)]
async fn a_lone_server_is_ready_the_moment_it_has_loaded_and_a_replica_the_moment_it_is_admitted() {
    let (alone, replica) =
        (api(engine()), api(engine().into_replica("r_1".into(), ads::Settings::default())));
    let mut waits = [pin!(alone.ready()), pin!(replica.ready())];
    let mut is_ready = |at: usize| waits[at].as_mut().now_or_never().is_some();
    assert!(!is_ready(0) && !is_ready(1));
    alone.hub.set_synced();
    replica.hub.set_synced();
    assert!(is_ready(0) && !is_ready(1));
    replica.hub.leadership.admit();
    assert!(is_ready(1));
}
