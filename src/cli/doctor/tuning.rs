//! The kernel's settings that `scripts/tune-host` would change, beside those of the cores.

use super::Finding;
use crate::runtime::topology::Topology;

/// `cores` and `disk` are the broker's.
pub fn examine(host: &Topology, cores: &str, disk: Option<&str>) -> Finding {
    // The script refuses a device that has no scheduler, such as a logical volume.
    let disk = disk.filter(|name| host.read(&scheduler_of(name)).is_some());
    let changes = Vec::from_iter(changes(host, disk).map(|(path, now, wanted)| {
        let name = path.strip_prefix("proc/sys/").map(|name| name.replace('/', "."));
        format!("{} from {now} to {wanted}", name.unwrap_or(format!("/{path}")))
    }));
    if changes.is_empty() {
        return Finding::new("tuning", "scripts/tune-host would change no further setting");
    }
    let disk = disk.map_or(String::new(), |name| format!(" --disk {name}"));
    Finding::new("tuning", format!("scripts/tune-host would change {}", changes.join(", ")))
        .warn(format!("sudo scripts/tune-host --cores {cores}{disk} --apply"))
}

fn scheduler_of(disk: &str) -> String {
    format!("sys/block/{disk}/queue/scheduler")
}

/// Each file, its value, and the value that it would get.
fn changes(
    host: &Topology,
    disk: Option<&str>,
) -> impl Iterator<Item = (String, String, &'static str)> {
    type IsAmiss = fn(&str) -> bool;
    let mut rules: Vec<(String, IsAmiss, _)> = vec![
        ("sys/kernel/mm/transparent_hugepage/enabled".into(), |now| now == "never", "madvise"),
        (
            "proc/sys/net/core/somaxconn".into(),
            |now| now.parse().is_ok_and(|it: u64| it < 4096),
            "4096",
        ),
        ("proc/sys/vm/swappiness".into(), |now| now.parse().is_ok_and(|it: u64| it > 1), "1"),
        ("proc/sys/kernel/numa_balancing".into(), |now| now != "0", "0"),
    ];
    if let Some(disk) = disk {
        rules.push((scheduler_of(disk), |now| now != "none", "none"));
    }
    rules.into_iter().filter_map(|(path, is_amiss, wanted)| {
        let text = host.read(&path)?;
        // Of a choice such as "always [madvise] never", the one in force.
        let now = text.split(['[', ']']).nth(1).unwrap_or(&text);
        is_amiss(now).then(|| (path, now.into(), wanted))
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::runtime::topology::tests::write;

    #[test]
    fn it_names_just_the_changes_that_the_script_makes() {
        let root = tempfile::tempdir().unwrap();
        let (host, root) = (Topology::under(root.path()), root.path());
        for (path, text) in [
            ("sys/devices/system/cpu/online", "0-3"),
            ("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]"),
            ("proc/sys/net/core/somaxconn", "128"),
            ("proc/sys/vm/swappiness", "60"),
            ("proc/sys/kernel/numa_balancing", "1"),
            ("sys/block/sda/queue/scheduler", "[mq-deadline] none"),
        ] {
            write(root, path, text);
        }
        let expected = changes(&host, Some("sda")).map(|(path, now, wanted)| {
            format!("echo {wanted} > {}/{path}  # now {now}\n", root.display())
        });
        let (expected, before) = (String::from_iter(expected), examine(&host, "2,3", Some("sda")));
        assert!(before.found.contains("vm.swappiness from 60 to 1"), "{before:?}");
        assert_eq!(before.cure.unwrap(), "sudo scripts/tune-host --cores 2,3 --disk sda --apply");
        let on_a_volume = examine(&host, "2,3", Some("dm-0"));
        assert_eq!(on_a_volume.cure.unwrap(), "sudo scripts/tune-host --cores 2,3 --apply");

        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tune-host"));
        let output =
            script.args(["--disk", "sda", "--apply", "--root"]).arg(root).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
        assert_eq!(examine(&host, "2,3", Some("sda")).cure, None);
    }
}
