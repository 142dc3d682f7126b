//! Decides which status to write and when. The server's status writer sends what [`Queue`] hands out.

mod queue;
mod settings;

pub use self::{
    queue::{Outcome, Queue, Write},
    settings::{Settings, SettingsError},
};
pub use crate::rollout::verdict::Claim;
