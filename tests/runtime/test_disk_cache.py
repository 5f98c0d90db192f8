"""The disk cache is disposable: whatever is wrong with it, results are right."""

import os

import pytest
from engine.harness import run_python

from aakaar.runtime import disk_cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AAKAAR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def kernels_compiled_by_a_new_process():
    script = """
import aakaar
assert (aakaar.tensor([1, 2]) * 3).tolist() == [3, 6]
print(aakaar.stats().kernels_compiled)
"""
    process = run_python(script)
    assert process.stderr == ""
    return int(process.stdout)


def test_an_entry_is_found_by_its_key_alone(folder):
    disk_cache.save("key", b"code")
    assert disk_cache.load("key") == b"code"
    assert disk_cache.load("other") is None
    assert len(list(folder.iterdir())) == 1


DAMAGE = {
    "empty": lambda data: b"",
    "cut_short": lambda data: data[:-1],
    "one_bit": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_a_miss(damage, folder):
    disk_cache.save("key", b"code")
    [entry] = folder.iterdir()
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert disk_cache.load("key") is None


def test_an_entry_under_another_name_is_a_miss(folder):
    disk_cache.save("first", b"one")
    [first] = folder.iterdir()
    disk_cache.save("second", b"two")
    [second] = set(folder.iterdir()) - {first}
    first.replace(second)
    assert disk_cache.load("second") is None


def test_damaged_code_is_compiled_again_and_replaced(folder):
    assert kernels_compiled_by_a_new_process() == 1
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    assert kernels_compiled_by_a_new_process() == 1
    assert kernels_compiled_by_a_new_process() == 0


def test_a_folder_that_cannot_be_made_stops_nothing(folder):
    folder.write_text("a file is in the way")
    assert kernels_compiled_by_a_new_process() == 1


def test_a_failed_save_leaves_no_draft(folder):
    disk_cache.save("key", b"code")
    [entry] = folder.iterdir()
    entry.unlink()
    entry.mkdir()
    disk_cache.save("key", b"code")
    assert list(folder.iterdir()) == [entry]
    assert disk_cache.load("key") is None


def test_pruning_takes_the_oldest_entries_and_no_other_file(folder):
    known = set()
    for age in range(4):
        disk_cache.save(str(age), bytes(1000))
        [entry] = set(folder.iterdir()) - known
        os.utime(entry, (0, 1000 - age))
        known.add(entry)
    (folder / "notes.txt").write_bytes(bytes(5000))
    disk_cache.prune(2500)
    assert [disk_cache.load(str(age)) is not None for age in range(4)] == [True, True, False, False]
    assert (folder / "notes.txt").exists()


def test_saving_prunes_from_time_to_time(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "LARGEST_BYTES", 1000)
    for key in range(1500):
        disk_cache.save(str(key), bytes(100))
    assert len(list(folder.iterdir())) < 750
