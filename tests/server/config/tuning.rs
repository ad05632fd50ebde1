//! `scripts/tune-host`, on a made-up root.

use std::fs;
use std::process::Command;

use super::{scratch, snapshot, write};

/// Each file, what it holds, and what it should hold.
const HOST: [(&str, &str, &str); 9] = [
    ("sys/devices/system/cpu/online", "0-3", "0-3"),
    ("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "powersave", "powersave"),
    ("sys/devices/system/cpu/cpu2/cpufreq/scaling_governor", "powersave", "performance"),
    ("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]", "madvise"),
    ("sys/block/sda/queue/scheduler", "[mq-deadline] none", "none"),
    ("proc/sys/net/core/somaxconn", "65535", "65535"),
    ("proc/sys/vm/swappiness", "60", "1"),
    ("proc/irq/24/smp_affinity_list", "0-3", "0,1"),
    ("proc/irq/25/smp_affinity_list", "1", "1"),
];

#[test]
fn the_script_changes_the_host_only_when_asked() {
    let root = scratch();
    for (file, before, _) in HOST {
        write(root.path(), file, format!("{before}\n"));
    }
    let run = |flags: &str| {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tune-host"));
        let output = script.arg("--root").arg(root.path()).args(flags.split(' ')).output().unwrap();
        let plan = String::from_utf8(output.stdout).unwrap();
        (output.status.code(), plan.lines().filter(|line| line.starts_with("echo")).count())
    };
    let before = snapshot(root.path());
    assert_eq!(run("--cores 2-3 --disk sda"), (Some(0), 5));
    for mistake in ["--cores 2-9", "--cores 3-2", "--cores two", "--disk sdz", "--force"] {
        assert_eq!(run(&format!("--apply {mistake}")), (Some(2), 0), "{mistake}");
    }
    assert_eq!(snapshot(root.path()), before);

    assert_eq!(run("--cores 2-3 --disk sda --apply"), (Some(0), 5));
    for (file, _, after) in HOST {
        assert_eq!(fs::read_to_string(root.path().join(file)).unwrap().trim(), after, "{file}");
    }
    assert_eq!(snapshot(root.path()).len(), before.len());
    assert_eq!(run("--cores 2-3 --disk sda"), (Some(0), 0));
}
