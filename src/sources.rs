//! The sources of ACKs. Each is a state machine that tells the ledger which proxy has which generation.
//!
//! The tasks that do their I/O are in `server`, under the same names.

pub mod ads;
pub mod gateway;
pub mod istio;
pub mod relay;
pub mod report;
