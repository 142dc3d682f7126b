//! What the gRPC services share.

pub mod batching;
pub mod framing;
pub(super) mod reflection;
