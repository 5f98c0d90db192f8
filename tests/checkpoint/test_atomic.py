"""A save that is killed, or that runs beside another, leaves whole files and nothing else."""

import multiprocessing
import os
import signal

import pytest

import aakaar

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*"),
]
ABANDONED = ".aakaar-0123456789abcdef.tmp"


@pytest.fixture(params=["unnamed", "named"])
def temporaries(request, monkeypatch):
    """Each way to write. The second is that of a system without O_TMPFILE."""
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


def killed_in(function, path):
    def save():
        setattr(os, function, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        aakaar.save(["new"], path)

    child = multiprocessing.get_context("fork").Process(target=save)
    child.start()
    child.join(60)
    assert child.exitcode == -signal.SIGKILL


def names(path):
    return sorted(os.listdir(path.parent))


def once_before(monkeypatch, function, action):
    usual = getattr(os, function)

    def patched(*arguments):
        monkeypatch.setattr(os, function, usual)
        action()
        usual(*arguments)

    monkeypatch.setattr(os, function, patched)


def test_a_save_that_is_killed_while_it_writes_leaves_nothing(path):
    try:
        os.close(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        pytest.skip("needs files without names")
    killed_in("fsync", path)
    assert names(path) == []


@pytest.mark.parametrize("moment", ["fsync", "replace"])
def test_the_next_save_in_the_folder_removes_what_a_killed_one_left(path, temporaries, moment):
    aakaar.save(["old"], path)
    killed_in(moment, path)
    path.with_name(".aakaar-notes.tmp").touch()
    aakaar.save([], path.with_name("next"))
    assert (aakaar.load(path), names(path)) == (["old"], [".aakaar-notes.tmp", "next", path.name])


def test_a_save_leaves_a_living_writers_file_alone(path, monkeypatch):
    def other_save():
        during.append(names(path))
        aakaar.save([], path.with_name("other"))
        during.append(names(path))

    during = []
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    once_before(monkeypatch, "fsync", other_save)
    aakaar.save([1], path)
    [temporary], after = during
    assert (after, names(path)) == ([temporary, "other"], ["other", path.name])


def test_a_writer_whose_file_is_removed_writes_another(path, temporaries, monkeypatch):
    once_before(monkeypatch, "replace", lambda: os.remove(path.with_name(*names(path))))
    aakaar.save([1], path)
    assert (aakaar.load(path), names(path)) == ([1], [path.name])


def test_a_large_folder_is_swept_now_and_then(path):
    for number in range(2000):
        path.with_name(str(number)).touch()
    aakaar.save([], path)
    (abandoned := path.with_name(ABANDONED)).touch()
    remains = [aakaar.save([], path) or abandoned.exists() for _ in range(3)]
    assert remains == [True, True, False]
