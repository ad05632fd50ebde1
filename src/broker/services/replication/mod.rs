//! The control thread's part in replication: drives the node's state machine, and serves the requests
//! of other replicas and of tools.

mod driver;
mod peers;
mod service;
mod slave_offsets;
mod startup;

pub use self::driver::start;
pub use self::service::ReplicationService;
pub use self::slave_offsets::SlaveOffsetService;
pub use self::startup::open_store;
