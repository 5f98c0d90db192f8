"""`aakaar cache list`, `info` and `clear`."""

import os
import re

import pytest
from engine.harness import given, start_cold

from aakaar.cli import main
from aakaar.compiler import linking
from aakaar.compiler.bounded import BoundedCache
from aakaar.runtime import disk_cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AAKAAR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def cache(capsys):
    def run(action):
        assert main(["cache", action]) == 0
        return capsys.readouterr().out

    return run


@pytest.mark.each_device
def test_a_compiled_kernel_is_listed_by_name_and_target(folder, cache, device, monkeypatch):
    start_cold()
    monkeypatch.setattr(linking, "_kernels", BoundedCache(8))
    given(2).exp().realize()
    assert re.search(rf"^map: exp +{device}:\S+ +[\d.]+ KiB +\d{{4}}-", cache("list"), re.MULTILINE)


def test_info_adds_up_each_target_and_what_is_damaged(folder, cache):
    for key, target in (("a", "cpu:x"), ("b", "cpu:x"), ("c", "cuda:sm_90"), ("d", "cpu:x")):
        disk_cache.save(key, bytes(2000), "two\nlines", target)
    os.truncate(disk_cache._path("d"), 1024)
    assert dict(re.split(r"\s{2,}", line) for line in cache("info").splitlines()) == {
        "folder": str(folder),
        "limit": "256.0 MiB",
        "in all": "4 entries, 7.0 KiB",
        "cpu:x": "2 entries, 4.0 KiB",
        "cuda:sm_90": "1 entry, 2.0 KiB",
        "unusable": "1 entry, 1.0 KiB",
    }
    assert cache("list").count("two lines") == 3


def test_clear_removes_only_the_caches_own_files(folder, cache):
    disk_cache.save("key", b"code")
    (folder / f"{'a' * 32}.1f.kernel").write_text("a draft")
    others = [folder / "notes.txt", folder / "mine.kernel", folder / f"{'b' * 32}.kernel.bak"]
    for path in others:
        path.write_text("keep")
    (inner := folder / f"{'c' * 32}.kernel").mkdir()
    assert cache("clear").startswith("removed 2 entries")
    assert set(folder.iterdir()) == {*others, inner}


@pytest.mark.parametrize("action", ["list", "info", "clear"])
def test_a_missing_folder_is_an_empty_cache_and_is_not_made(folder, cache, action):
    assert "0 entries" in cache(action)
    assert not folder.exists()


def test_a_folder_that_cannot_be_listed_is_an_error(folder, capsys):
    folder.write_text("a file is in the way")
    assert main(["cache", "clear"]) == 1
    assert f"aakaar cache: {folder}: " in capsys.readouterr().err
