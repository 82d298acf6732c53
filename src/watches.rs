//! What a long-running process keeps current: the cache of managers, the policy, and the keys.

pub(crate) mod policy;
pub(crate) mod policy_map;
pub(crate) mod reflector;
pub(crate) mod seal_keys;
pub(crate) mod signing_key;
