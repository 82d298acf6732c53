//! What a long-running process keeps current: the cache of managers, the policy, and the keys that seal values.

pub(crate) mod policy;
pub(crate) mod policy_map;
pub(crate) mod reflector;
pub(crate) mod seal_keys;
