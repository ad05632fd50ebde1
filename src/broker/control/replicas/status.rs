//! A node's report in the shape that `mqadmin haStatus` reads.

use serde_json::json;

use crate::broker::caller::Answer;
use crate::broker::replication::{Report, Role, SlaveState};

pub fn answer(report: &Report) -> Answer {
    let (end, upstream) = (report.outline.end.offset, &report.upstream);
    let is_master = report.role() != Role::Slave;
    let connection = |slave: &SlaveState| {
        json!({
            "addr": slave.address,
            "slaveAckOffset": slave.held,
            "diff": slave.lag_bytes,
            "inSync": slave.is_in_step,
            "transferredByteInSecond": slave.bytes_per_second,
            "transferFromWhere": slave.from,
        })
    };
    super::answer(json!({
        "master": is_master,
        "masterCommitLogMaxOffset": if is_master { end.0 } else { 0 },
        "inSyncSlaveNums": report.slaves.iter().filter(|slave| slave.is_in_step).count(),
        "haConnectionInfo": Vec::from_iter(report.slaves.iter().map(connection)),
        "haClientRuntimeInfo": {
            "masterAddr": upstream.master,
            "transferredByteInSecond": upstream.bytes_per_second,
            "maxOffset": end,
            "lastReadTimestamp": upstream.heard_at,
            "lastWriteTimestamp": upstream.confirmed_at,
            "activated": upstream.master.is_some() && upstream.problem.is_none(),
        },
    }))
}
