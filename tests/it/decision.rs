//! Who is stopped and who passes, with real kubectl, Flux CRDs and Argo CD.

pub mod argo;
mod argo_users;
pub mod fleets;
pub mod forecasts;
pub mod platforms;
pub mod reports;
pub mod scenarios;
pub mod syncs;
pub mod table;
mod unmanaged;
