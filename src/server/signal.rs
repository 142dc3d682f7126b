//! A flag that wakes one task. Unlike tokio's `Notify` it takes no lock to wait on, which every ACK would pay for.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake},
};

use futures::task::AtomicWaker;

#[derive(Debug, Default)]
pub(crate) struct Signal {
    is_raised: AtomicBool,
    waker: AtomicWaker,
}

impl Signal {
    pub(crate) fn raise(&self) {
        self.is_raised.store(true, Ordering::Release);
        self.waker.wake();
    }

    /// Returns whether it was raised.
    pub(crate) fn lower(&self) -> bool {
        self.is_raised.swap(false, Ordering::AcqRel)
    }

    /// Leaves it raised.
    pub(crate) fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        self.waker.register(cx.waker());
        if self.is_raised.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}
