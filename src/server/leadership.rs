//! Whether this replica leads, and who the others are.

use tokio::sync::{RwLock, watch};
use tokio_util::sync::CancellationToken;

use crate::replication::election::Peer;

#[derive(Clone, Debug)]
pub enum Role {
    /// The token is cancelled when the term ends.
    Leader(CancellationToken),
    /// `None` while nobody leads.
    Follower(Option<Peer>),
}

#[derive(Debug)]
pub struct Leadership {
    is_alone: bool,
    role: watch::Sender<Role>,
    others: watch::Sender<Vec<Peer>>,
    /// Whether whoever leads will count our proxies.
    admitted: watch::Sender<bool>,
    /// False while a standalone server may be giving verdicts without knowing of this server.
    registered: watch::Sender<bool>,
    /// Held by each duty that a stopping leader should finish.
    final_writes: RwLock<()>,
}

impl Leadership {
    /// A server that runs alone leads for ever.
    pub fn new(is_alone: bool) -> Self {
        let role = if is_alone { Role::Leader(CancellationToken::new()) } else { Role::Follower(None) };
        Self {
            is_alone,
            role: watch::Sender::new(role),
            others: watch::Sender::default(),
            admitted: watch::Sender::new(is_alone),
            registered: watch::Sender::new(true),
            final_writes: RwLock::new(()),
        }
    }

    pub fn is_alone(&self) -> bool {
        self.is_alone
    }

    /// The present term, if this replica leads.
    pub fn term(&self) -> Option<CancellationToken> {
        match &*self.role.borrow() {
            Role::Leader(term) => Some(term.clone()),
            Role::Follower(_) => None,
        }
    }

    /// Ends any term. Returns whether that changed anything.
    pub fn set_role(&self, next: Role) -> bool {
        self.role.send_if_modified(|role| {
            match (&*role, &next) {
                (Role::Follower(leader), Role::Follower(next)) if leader == next => return false,
                (Role::Leader(term), _) => term.cancel(),
                (Role::Follower(_), _) => {}
            }
            *role = next;
            true
        })
    }

    pub async fn role_that(&self, is_wanted: impl FnMut(&Role) -> bool) -> Role {
        self.role.subscribe().wait_for(is_wanted).await.expect("we hold the sender").clone()
    }

    /// The present term, or else the next.
    pub async fn next_term(&self) -> CancellationToken {
        loop {
            if let Role::Leader(term) = self.role_that(|role| matches!(role, Role::Leader(_))).await {
                return term;
            }
        }
    }

    /// Runs `work` afresh in each term, and `clean_up` after it. It returns only if `work` does.
    pub async fn in_each_term<F: Future<Output = ()>>(&self, work: impl Fn() -> F, clean_up: impl Fn()) {
        while self.next_term().await.run_until_cancelled(work()).await.is_none() {
            clean_up();
        }
    }

    /// Runs work for which [`Leadership::final_writes_done`] waits.
    pub async fn finish_before_resigning(&self, work: impl Future<Output = ()>) {
        let _writing = self.final_writes.read().await;
        work.await;
    }

    pub async fn final_writes_done(&self) {
        drop(self.final_writes.write().await);
    }

    /// Every other replica that may be serving proxies.
    pub fn others(&self) -> Vec<Peer> {
        self.others.borrow().clone()
    }

    pub fn watch_others(&self) -> watch::Receiver<Vec<Peer>> {
        self.others.subscribe()
    }

    pub fn set_others(&self, next: Vec<Peer>) {
        if *self.others.borrow() != next {
            self.others.send_replace(next);
        }
    }

    pub fn admit(&self) {
        self.admitted.send_if_modified(|admitted| !std::mem::replace(admitted, true));
    }

    pub fn set_registered(&self, next: bool) {
        self.registered.send_if_modified(|registered| std::mem::replace(registered, next) != next);
    }

    /// Whether every server that gives verdicts either counts our proxies or knows that it cannot.
    pub fn is_admitted(&self) -> bool {
        *self.admitted.borrow() && *self.registered.borrow()
    }

    pub async fn admitted(&self) {
        _ = self.admitted.subscribe().wait_for(|admitted| *admitted).await;
        self.registered().await;
    }

    pub async fn registered(&self) {
        _ = self.registered.subscribe().wait_for(|registered| *registered).await;
    }
}
