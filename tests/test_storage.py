import os
import stat

import pytest

from nearkin.storage import atomic_write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def shared_file(tmp_path):
    """A file with mode 664 whose group is not the default of new files."""
    path = tmp_path / "shared.csv"
    path.write_text("old")
    groups = {1, 2} if os.geteuid() == 0 else set(os.getgroups())
    if not (groups := groups - {path.stat().st_gid}):
        pytest.skip("needs a second group")
    os.chown(path, -1, min(groups))
    path.chmod(0o664)
    return path


def test_replacing_through_a_link_keeps_the_link_and_the_mode(tmp_path):
    (path := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


def test_replacing_keeps_the_group(shared_file):
    before = shared_file.stat()
    with atomic_write(shared_file) as file:
        file.write(b"new")
    after = shared_file.stat()
    assert (after.st_gid, after.st_mode) == (before.st_gid, before.st_mode)


def test_another_group_gains_no_access_when_the_group_cannot_be_kept(shared_file, monkeypatch):
    def deny_chown(*_):
        raise PermissionError

    monkeypatch.setattr(os, "fchown", deny_chown)
    with atomic_write(shared_file) as file:
        file.write(b"new")
    assert stat.S_IMODE(shared_file.stat().st_mode) == 0o644
