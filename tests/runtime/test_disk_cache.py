"""The disk cache is disposable: whatever is wrong with it, results are right."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from engine.harness import run_python

from aakaar.runtime import disk_cache
from aakaar.runtime.cpu import code, toolchain

pytestmark = pytest.mark.slow

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, limits and signals")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AAKAAR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


ONE_KERNEL = """
import aakaar
assert (aakaar.tensor([1, 2]) * 3).tolist() == [3, 6]
print(aakaar.stats().kernels_compiled)
"""
TWO_KERNELS = "import aakaar; assert aakaar.tensor([1, 2]).sum().item() == 3" + ONE_KERNEL


def kernels_compiled_by_a_new_process(prelude=""):
    process = run_python(prelude + ONE_KERNEL)
    assert process.stderr == ""
    return int(process.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
@pytest.mark.parametrize("given", ["/var/tmp", "", "cache", "./cache", "~/cache"])
def test_only_an_absolute_xdg_cache_home_counts(given, monkeypatch):
    monkeypatch.delenv("AAKAAR_CACHE_DIR", raising=False)
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.setenv("XDG_CACHE_HOME", given)
    parent = given if given == "/var/tmp" else "/home/user/.cache"
    assert disk_cache.folder() == f"{parent}/aakaar"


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
    disk_cache.prune(2 * 4096)
    assert [disk_cache.load(str(age)) is not None for age in range(4)] == [True, True, False, False]
    assert (folder / "notes.txt").exists()


def test_saving_keeps_the_folder_within_its_limit(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "LARGEST_BYTES", 1 << 20)
    for key in range(600):
        disk_cache.save(str(key), bytes(4000))
        assert len(os.listdir(folder)) <= (1 << 20) // 4096
    assert disk_cache.load("599") is not None


def test_an_entry_that_is_used_outlives_a_newer_one(folder):
    disk_cache.save("used", b"code")
    disk_cache.save("idle", b"code")
    os.utime(disk_cache._path("used"), (0, 1000))
    os.utime(disk_cache._path("idle"), (0, 2000))
    disk_cache.load("used")
    disk_cache.prune(4096)
    assert (disk_cache.load("used"), disk_cache.load("idle")) == (b"code", None)


def test_the_key_has_the_source_the_compiler_and_the_cpu(monkeypatch):
    host, keys = toolchain.host(), {code._key("source"), code._key("other source")}
    for change in ({"cpu": "other"}, {"features": host.features + ",-fma"}, {"triple": "other"}):
        monkeypatch.setattr(toolchain, "host", lambda change=change: host._replace(**change))
        keys.add(code._key("source"))
    monkeypatch.setattr(toolchain.llvmlite, "__version__", "0.0")
    keys.add(code._key("source"))
    monkeypatch.setattr(toolchain.llvm, "llvm_version_info", (1, 0, 0))
    keys.add(code._key("source"))
    assert len(keys) == 7


@posix
def test_the_folder_and_its_entries_are_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        disk_cache.save("key", b"code")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@posix
def test_code_that_another_user_could_have_written_is_not_loaded(folder, monkeypatch):
    disk_cache.save("key", b"code")
    [entry] = folder.iterdir()
    entry.chmod(0o660)
    assert disk_cache.load("key") is None
    entry.chmod(0o644)
    assert disk_cache.load("key") == b"code"
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert disk_cache.load("key") is None


@posix
def test_a_pipe_in_an_entrys_place_is_a_miss(folder):
    folder.mkdir()
    os.mkfifo(disk_cache._path("key"))
    assert disk_cache.load("key") is None


@pytest.fixture
def on_a_small_disk(tmp_path):
    """Runs shell commands in the cache's folder, a tmpfs that only they see. Gives their words.

    `one` and `two` are commands that need so many kernels, and print how many they compiled.
    """

    def run(commands):
        script = f"""
            mount -t tmpfs -o size=1m,nr_inodes=64 none "$AAKAAR_CACHE_DIR"
            cd "$AAKAAR_CACHE_DIR"
            one() {{ "$PYTHON" -c "$ONE"; }}
            two() {{ "$PYTHON" -c "$TWO"; }}
            {commands}
        """
        variables = {"AAKAAR_CACHE_DIR": str(tmp_path), "PYTHON": sys.executable}
        return subprocess.run(
            ["unshare", "--map-root-user", "--mount", "sh", "-ec", script],
            env=os.environ | variables | {"ONE": ONE_KERNEL, "TWO": TWO_KERNELS},
            capture_output=True,
            text=True,
            check=False,
        )

    def words(commands):
        process = run(commands)
        assert (process.returncode, process.stderr) == (0, "")
        return process.stdout.split()

    if not shutil.which("unshare"):
        pytest.skip("needs Linux's unshare")
    if (trial := run("mount -o remount,ro .")).returncode:  # containers often forbid it, CI's too
        pytest.skip(f"cannot mount a tmpfs in a private namespace: {trial.stderr.strip()}")
    return words


def test_a_read_only_disk_serves_what_it_has(on_a_small_disk):
    commands = "one; touch -t 200001010000 *; mount -o remount,ro .; one; two; two"
    assert on_a_small_disk(commands) == ["1", "0", "1", "1"]


@pytest.mark.parametrize(
    "fill",
    ["cat /dev/zero >filler", "for n in $(seq 64); do touch filler$n; done"],
    ids=["bytes", "inodes"],
)
def test_a_full_disk_serves_what_it_has_and_takes_more_once_there_is_room(fill, on_a_small_disk):
    commands = f"""
        one
        if ({fill}) 2>/dev/null; then echo "it is not full"; fi
        before=$(ls); two; test "$(ls)" = "$before"
        rm filler*; two; two
    """
    assert on_a_small_disk(commands) == ["1", "1", "1", "0"]


def test_a_mock_of_a_read_only_disk_serves_what_it_has(folder, monkeypatch):
    disk_cache.save("old", b"code")
    os.utime(disk_cache._path("old"), (0, 0))
    real_open = os.open

    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    def open_to_read(path, flags, *mode):
        return refuse() if flags & os.O_WRONLY else real_open(path, flags, *mode)

    with monkeypatch.context() as patch:  # modes would not stop root
        patch.setattr(os, "open", open_to_read)
        for name in ("utime", "remove", "replace"):
            patch.setattr(os, name, refuse)
        disk_cache.save("new", b"code")
        assert (disk_cache.load("old"), disk_cache.load("new")) == (b"code", None)


# A write stops after 100 bytes: with an error, or with the signal that ends the process.
SMALL_DISK = """
import resource, signal, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""


@posix
def test_a_write_that_is_refused_midway_stops_nothing_and_leaves_nothing(folder):
    assert kernels_compiled_by_a_new_process(SMALL_DISK) == 1
    assert list(folder.iterdir()) == []


@posix
def test_a_process_killed_while_writing_leaves_only_a_draft_that_is_swept_up(folder):
    script = SMALL_DISK + "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
    script += "import aakaar; (aakaar.tensor([1, 2]) * 3).tolist()"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGXFSZ
    [draft] = folder.iterdir()
    assert draft.stat().st_size == 100
    assert kernels_compiled_by_a_new_process() == 1
    os.utime(draft, (0, 0))
    disk_cache.prune(disk_cache.LARGEST_BYTES)
    assert not draft.exists()
    assert kernels_compiled_by_a_new_process() == 0


def test_eight_processes_that_fill_and_clear_one_cache_all_get_right_answers(folder, tmp_path):
    gate = tmp_path / "gate"
    gate.mkdir()
    script = f"""
import os, time, aakaar
from aakaar.runtime import disk_cache
os.mkdir(os.path.join({str(gate)!r}, str(os.getpid())))
deadline = time.monotonic() + 60
while len(os.listdir({str(gate)!r})) < 8 and time.monotonic() < deadline:
    time.sleep(0.01)
for turn in range(40):
    disk_cache.save("shared", bytes([turn]) * 50_000)
    found = disk_cache.load("shared")
    assert found is None or found == found[:1] * 50_000
    if turn % 10 == 0:
        disk_cache.clear()
x = aakaar.arange(6)
print([(x * 3).tolist(), (x * x).sum().item(), x.cumsum(0).tolist()])
"""
    with ThreadPoolExecutor(8) as pool:
        printed = {process.stdout for process in pool.map(run_python, [script] * 8)}
    assert printed == {f"{[[0, 3, 6, 9, 12, 15], 55, [0, 1, 3, 6, 10, 15]]}\n"}
    assert all(entry.name for entry in disk_cache.entries())
