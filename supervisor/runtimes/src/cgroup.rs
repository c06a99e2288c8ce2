//! The limits of the control groups that a server runs in, which runtimes size themselves by.

use std::path::{Path, PathBuf};

use super::files;

const ROOT: &str = "/sys/fs/cgroup";

/// By the controller that version 1 mounts them under. Version 2 names none. No file here lists
/// processes.
const LIMITS: [(&str, &str); 4] = [
    ("", "cgroup.controllers cpu.max cpu.weight cpuset.cpus.effective memory.max memory.high"),
    ("cpu", "cpu.cfs_quota_us cpu.cfs_period_us cpu.shares"),
    ("cpuset", "cpuset.cpus"),
    ("memory", "memory.limit_in_bytes"),
];

pub fn limit_files() -> Vec<PathBuf> {
    let memberships = files::text("/proc/self/cgroup".as_ref()).unwrap_or_default();
    candidates(&memberships).into_iter().filter(|file| file.exists()).collect()
}

/// Each group above counts too, and in a container the top of the mount is the container's own.
fn candidates(memberships: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for line in memberships.lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let limits = LIMITS.iter().filter(|(name, _)| controllers.split(',').any(|it| it == *name));
        for (controller, names) in limits {
            for group in Path::new(group.trim_start_matches('/')).ancestors() {
                let folder = Path::new(ROOT).join(controller).join(group);
                found.extend(names.split(' ').map(|name| folder.join(name)));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_give_the_own_group_and_those_above() {
        let found = candidates("4:cpu,cpuacct:/docker/1\n3:pids:/docker/1\n0::/user.slice/a:b\n");
        let has = |file: &str| found.contains(&Path::new(ROOT).join(file));
        let granted = "cpu/docker/1/cpu.cfs_quota_us cpu/cpu.cfs_quota_us memory.max \
                       user.slice/memory.max user.slice/a:b/cpu.max";
        granted.split(' ').for_each(|file| assert!(has(file), "{file}"));
        assert!(!has("user.slice/cgroup.procs") && !has("memory/memory.limit_in_bytes"));
    }
}
