"""The memory guard applies the smallest limit of the machine, its cgroups and the process."""

import sys

import pytest

from massest._utils import _memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has control groups.")


@pytest.fixture
def configure_cgroups(tmp_path, monkeypatch):
    """Provide a function that replaces the process's cgroup membership and the limit files."""

    def write_cgroup_files(membership, limits):
        for relative_path, content in {"membership": membership, **limits}.items():
            path = tmp_path / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")

    monkeypatch.setattr(_memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(_memory, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    _memory._read_system_memory_limit.cache_clear()
    yield write_cgroup_files
    _memory._read_system_memory_limit.cache_clear()


CGROUP_CASES = {
    "v2 root": ("0::/", {"memory.max": 4000}),
    "v2 leaf": ("0::/a/b", {"memory.max": "max", "a/memory.max": 8000, "a/b/memory.max": 4000}),
    "v2 ancestor": ("0::/a/b", {"a/memory.max": 4000, "a/b/memory.max": "max"}),
    "v2 sibling": ("0::/a", {"a/memory.max": 4000, "b/memory.max": 10}),
    "v1 nested": ("5:cpu:/c\n4:memory:/a/b\n0::/", {"memory/a/memory.limit_in_bytes": 4000}),
    "v1 mounted at the group": ("4:memory:/docker/a", {"memory/memory.limit_in_bytes": 4000}),
}


@pytest.mark.parametrize(("membership", "limits"), CGROUP_CASES.values(), ids=CGROUP_CASES)
def test_limit_follows_nested_cgroups(configure_cgroups, membership, limits):
    configure_cgroups(membership, limits)
    assert _memory.get_memory_limit() == 3000


def test_limit_follows_rlimit(configure_cgroups, monkeypatch):
    configure_cgroups("0::/", {"memory.max": 4000})
    monkeypatch.setattr("resource.getrlimit", lambda _: (2000, -1))
    assert _memory.get_memory_limit() == 1500


def test_allocation_above_the_limit_raises(configure_cgroups):
    configure_cgroups("0::/", {"memory.max": 4000})
    _memory.require_memory(3000, "The output", "Pass fewer rows.")
    with pytest.raises(ValueError, match=r"^The output would need .* Pass fewer rows\.$"):
        _memory.require_memory(3001, "The output", "Pass fewer rows.")
