//! The code generated from `proto/rollcall`.
#![allow(clippy::pedantic, reason = "it is generated")]

pub mod report {
    tonic::include_proto!("rollcall.v1alpha1");

    /// For reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/report.bin"));
}

pub mod replica {
    tonic::include_proto!("rollcall.replica.v1");
}

pub mod relay {
    tonic::include_proto!("rollcall.relay.v1");

    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay.bin"));
}
