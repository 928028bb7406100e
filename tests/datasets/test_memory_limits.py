import psutil
import pytest

from steepest.datasets import memory_limits
from steepest.options.reading import ReadOptions


@pytest.mark.parametrize(
    ("size", "byte_count"),
    [("512MB", 512e6), ("2 GiB", 2**31), ("1.5g", 1.5e9), (" 4000kb", 4e6), (10**7, 1e7)],
)
def test_sizes_with_units_are_parsed(size, byte_count):
    assert memory_limits.parse_memory_limit(size) == byte_count


@pytest.mark.parametrize("size", ["lots", "-1GB", "", "2GB free", "512", "0GB", "nanGB"])
def test_an_invalid_size_is_rejected(size):
    with pytest.raises(ValueError, match="--memory"):
        ReadOptions(memory=size)


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/\n", {"memory.max": "400000000\n"}, 4e8),
        ("0::/a/b\n", {"a/memory.max": "300000000\n", "a/b/memory.max": "max\n"}, 3e8),
        ("5:cpu:/x\n4:memory:/docker/1\n", {"memory/memory.limit_in_bytes": "200000000\n"}, 2e8),
        ("0::/\n", {"memory.max": "max\n"}, psutil.virtual_memory().total),
        ("0::/a\n", {"a/memory.max": "400000000\n", "a/memory.high": "300000000\n"}, 3e8),
        ("4:memory:/a\n", {"memory/a/memory.soft_limit_in_bytes": "200000000\n"}, 2e8),
        ("0::/\n", {"memory.max": "400000000\n", "memory.low": "0\n"}, 4e8),
        ("0::/a\n", {"memory.low": "400000000\n", "a/memory.low": "100000000\n"}, 4e8),
        (None, {"memory/memory.limit_in_bytes": "200000000\n"}, 2e8),
        (None, {}, psutil.virtual_memory().total),
    ],
)
def test_the_default_is_half_of_the_cgroup_limit(tmp_path, monkeypatch, groups, files, limit):
    for name, content in (files | ({"cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(memory_limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory_limits, "PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(
        memory_limits, "get_usable_memory", memory_limits.get_usable_memory.__wrapped__
    )
    assert memory_limits.parse_memory_limit(None) == limit // 2
