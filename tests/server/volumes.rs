//! Faults of real file systems. These tests need root, so `scripts/faults` runs them.

mod full_disk;
mod power_cuts;

use crate::support::{Launch, Server, Volume};

fn launch_on(volume: &Volume, flags: &str) -> Launch {
    Launch::standalone().watched().with(flags).set("--data-dir", volume.path("data").display())
}

fn start_on(volume: &Volume, flags: &str) -> Server {
    launch_on(volume, flags).start()
}

/// Makes two tests of each function that takes a file system.
macro_rules! on_ext4_and_xfs {
    ($($module:ident::$name:ident,)*) => {$(
        mod $name {
            use crate::support::FileSystem;

            #[test]
            #[ignore = "needs root: run scripts/faults"]
            fn ext4() {
                super::$module::$name(FileSystem::Ext4);
            }

            #[test]
            #[ignore = "needs root: run scripts/faults"]
            fn xfs() {
                super::$module::$name(FileSystem::Xfs);
            }
        }
    )*};
}

on_ext4_and_xfs! {
    power_cuts::a_cut_loses_what_was_not_synced,
    power_cuts::a_cut_tells_sync_flush_from_async,
    power_cuts::a_broker_stops_when_its_file_system_fails,
    power_cuts::sync_flush_keeps_all_that_was_acknowledged_or_read,
    power_cuts::sync_flush_keeps_as_much_on_a_device_that_needs_no_flush,
    power_cuts::sync_flush_keeps_every_ack_of_a_popped_message,
    power_cuts::async_flush_keeps_all_but_the_last_second,
    full_disk::a_full_volume_refuses_only_sends_until_it_is_freed,
    full_disk::expiry_frees_a_full_volume_that_has_the_log_and_the_index_alone,
    full_disk::a_broker_restarts_on_a_full_volume,
    full_disk::a_store_is_repaired_on_a_full_volume,
}
