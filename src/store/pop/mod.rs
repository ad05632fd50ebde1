//! What each group has been handed by POP and has not acknowledged, as the durable log has it.

mod changes;
mod delivery_map;
mod state;

pub use self::changes::{Mark, records};
pub use self::delivery_map::DeliveryMap;
pub use self::state::{PopState, RecoveredPop};
pub use super::format::pop::{
    AttemptId, ConsumeMode, Delivery, OrderedBatch, PopChange, PopSettings,
};
