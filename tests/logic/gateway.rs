//! The Gateway API source in the engine, with scripted relays.

mod bench;
mod placement;
mod status;
mod verdicts;
