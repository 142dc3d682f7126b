//! The real controller of Argo Rollouts, with a real istiod and a real Envoy gateway on a slow link. With `--nocapture`
//! the tests print how many requests were lost.

mod backends;
mod rig;
mod stock;
