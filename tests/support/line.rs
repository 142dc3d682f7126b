//! A TCP relay that can be cut.

use std::{future::poll_fn, pin::pin, task::Poll};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

/// While `line` is false, nothing passes and nothing fails, as on a network that drops packets.
pub async fn relay(listener: TcpListener, to: String, line: watch::Sender<bool>) {
    while let Ok((mut near, _)) = listener.accept().await {
        let (to, mut is_up, gate) = (to.clone(), line.subscribe(), line.subscribe());
        tokio::spawn(async move {
            _ = is_up.wait_for(|is_up| *is_up).await;
            let Ok(mut far) = TcpStream::connect(to).await else { return };
            _ = (near.set_nodelay(true), far.set_nodelay(true));
            let mut copy = pin!(copy_bidirectional(&mut near, &mut far));
            // The borrow is a lock, so a cut waits for the end of a poll, and none starts after it.
            let copy_while_up = poll_fn(|context| {
                let is_up = gate.borrow();
                if *is_up { copy.as_mut().poll(context) } else { Poll::Pending }
            });
            tokio::select! {
                biased;
                _ = is_up.wait_for(|is_up| !is_up) => {}
                _ = copy_while_up => return,
            }
            _ = is_up.wait_for(|is_up| *is_up).await;
        });
    }
}
