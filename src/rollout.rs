//! Follows each generation from its first ACK to its status, whichever source reports the ACKs.
//!
//! The [`ledger`] counts proxies, a [`verdict`] turns the count into conditions, and [`writes`] decides when
//! to store them. [`goal`] reads them back, and decides when a wait is over.

pub mod goal;
pub mod ledger;
pub mod reconnect;
pub mod verdict;
pub mod writes;
