//! Writing status: [`Queue`] decides what and when, and [`writer`] sends it.

mod queue;
mod settings;
pub mod writer;

pub use self::{
    queue::{Outcome, Queue, Write},
    settings::{Settings, SettingsError},
};
pub use crate::verdict::conditions::Claim;
