"""Control-group files in a temporary directory, in place of the machine's."""

from nearkin import cgroups


def mount_cgroups(monkeypatch, directory, membership, files):
    """Make `membership` the content of /proc/self/cgroup, and `files` those of /sys/fs/cgroup."""
    (directory / "membership").write_text(membership)
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "_MEMBERSHIP_FILE", directory / "membership")
    monkeypatch.setattr(cgroups, "_MOUNT_DIRECTORY", directory)
