"""Reading kernel source: what is accepted, how the rest is refused, and that none of it runs."""

import math
import os
import random
import re
import traceback
from pathlib import Path

import pytest
from language.random_kernels import Author

import aakaar
import aakaar.language as ol
from aakaar.language import get_global_id, registry, sqrt
from aakaar.language.source import LARGEST_SOURCE
from support.reference import make, read

pytestmark = pytest.mark.cpu_only

TRIPLE = '''"""Größe × 3."""
import oven.language as ol

def triple(x: ol.ptr):
    i = ol.get_global_id()
    if i >= 0:
        ol.store(3 * ol.load(x, i), x, i)
'''  # noqa: RUF001


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(registry, "_found", None)
    monkeypatch.delenv("AAKAAR_KERNEL_PATH", raising=False)


def result_of(name):
    aakaar.execute_kernel(name, x := make([1, 2]))
    return read(x).tolist()


def refusal(code):
    with pytest.raises(SyntaxError) as caught:
        aakaar.register_kernel_from_code(code)
    return caught.value


@pytest.mark.parametrize(
    "data",
    [
        TRIPLE.encode(),
        TRIPLE.encode("utf-8-sig"),
        TRIPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TRIPLE.replace("\n", "\r").encode(),
        TRIPLE.replace("    ", "\t").rstrip().encode(),
        TRIPLE.replace("\n", "\r\n").encode("utf-16"),
        ("# coding: latin-1\n" + TRIPLE).encode("latin-1"),
    ],
    ids=["plain", "bom", "bom-crlf", "cr", "tabs", "utf-16", "latin-1"],
)
def test_files_as_editors_save_them(data, tmp_path):
    (path := tmp_path / "mine.py").write_bytes(data)
    assert aakaar.register_kernel_from_file(path) == ["triple"]
    assert result_of("triple") == [3, 6]


def test_a_string_may_be_indented_and_have_a_bom():
    indented = "".join("\t" + line for line in TRIPLE.splitlines(True)).replace("\n", "\r\n")
    assert aakaar.register_kernel_from_code("\ufeff\r\n" + indented) == ["triple"]
    assert result_of("triple") == [3, 6]


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(FileNotFoundError):
        aakaar.register_kernel_from_file(tmp_path / "absent.py")
    (path := tmp_path / "binary.py").write_bytes(b"\n\n\n\xff\xfe\x80")
    with pytest.raises(SyntaxError, match=r"binary\.py: cannot be decoded"):
        aakaar.register_kernel_from_file(path)


def test_the_caret_counts_characters_through_tabs_and_crlf(tmp_path):
    text = "\ufeffdef k(größe: ol.ptr):\r\n\tgröße[0] = größe[1] + [1, 2]\r\n"
    (path := tmp_path / "mine.py").write_bytes(text.encode())
    with pytest.raises(SyntaxError) as caught:
        aakaar.register_kernel_from_file(path)
    assert str(caught.value).splitlines() == [
        "a list is not supported in a kernel",
        f"  {path}:2",
        "    größe[0] = größe[1] + [1, 2]",
        "                          ^^^^^^",
    ]
    assert "^" in "".join(traceback.format_exception_only(caught.value))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[0] = «print»(1)", "print is not defined"),
        ("x[0] = «ol.lod»(x, 0)", "aakaar.language has no lod"),
        ("x[0] = «math.gamma(2)»", "math.gamma is not supported"),
        ("«ol.barrier»", r"does nothing; add \(\) to call it"),
        ("«x[0] == 1»", "does nothing; assign"),
        ("x[«ol.get_global_id»] = 1", r"the \(\) of a call"),
        ("x[«n, 0»] = 1", "takes one index"),
        ("x[«n, 0»] += 1", "takes one index"),
        ("n = x[«n, 0»]", "takes one index"),
        ("x[0] = «None»", "^None is not supported"),
        ("x[0] = «'a'»", "a str is not supported"),
        ("x[0] = «[i for i in x]»", "a comprehension"),
        ("x[0] = «lambda: 1»", "`lambda`"),
        ("x[0] = «n is n»", "`is`"),
        ("x[0] = «n @ n»", "the @ operator"),
        ("x[0] = «1.5 & n»", "needs integers"),
        ("x[0] = «99999999999999999999»", "64 bits"),
        ("x[0] = «x.shape»", "a pointer has no attributes"),
        ("x[0] = ol.load(«x» + 1, 0)", "give the offset to load"),
        ("x[0] = «x[n / 2]»", "must be an integer"),
        ("x[0] = x[«1:2»]", "a slice"),
        ("x[0] = «n[0]»", "expected a pointer"),
        ("x[0] = «ol.barrier()» + 1", "not None"),
        ("«ol.store(x, 0, 1)»", "the value comes first"),
        ("«ol.store(1, x)»", r"store\(value, pointer, index\): missing"),
        ("«ol.exp(1, 2)»", "takes 1 positional argument"),
        ("s = «ol.shared(n)»", "made of constants"),
        ("s = «ol.shared(12289)»", "a block has 49,152"),
        ("if n: s = «ol.shared(4)»", "in a branch"),
        ("«a, b» = 1, 2, 3", "as many items"),
        ("if n: a = 1\nx[0] = «a»", "may have no value"),
        ("for i in range(n): pass\nx[0] = «i»", "may have no value"),
        ("for i in range(n):\n  x[0] = «a»\n  a = 1", "may have no value"),
        ("p = x\nif n: p = y\n«p»[0] = 1", "different things"),
        ("for i in «x»: pass", "only go over range"),
        ("for i in «range(1.5)»: pass", "one to three integers"),
        ("«while n: pass»\nelse: pass", "`else`"),
        ("«break»", "outside a loop"),
        ("«try: pass»\nfinally: pass", "`try`"),
        ("«import os»", "`import`"),
        ("«global n»", "`global`"),
        ("«k(x, y, n)»", "recursion"),
        ("x[0] = «(»1", "never closed"),
        ("return\nx[0] = «{1}»", "a set"),
    ],
)
def test_unsupported_code_is_shown_with_a_caret(body, message):
    code = "import math\ndef k(x: ol.ptr, y: ol.ptr, n: int):\n  " + body.replace("\n", "\n  ")
    assert_points_at(code, message)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def k(«x»): pass", "annotate this parameter"),
        ("def k(x: ol.ptr, «s: str»): pass", "annotate this parameter"),
        ("def k(x: ol.ptr, «grid: int»): pass", "argument of the launch"),
        ("def k(x: ol.ptr, *«rest»): pass", r"\* and \*\*"),
        ("def k(x: ol.ptr, «x: int»): pass", "two parameters"),
        ("«def k(n: int): pass»", "at least one"),
        ("«def f(a):»\n  if a: return 1\ndef k(x: ol.ptr): x[0] = f(x[0])", "on every path"),
        ("def f(a):\n  if a: «return»\n  return 1\ndef k(x: ol.ptr): f(x[0])", "must here too"),
        ("«import numpy as np»", "cannot use numpy"),
        ("«N = ol.get_tid_x()»", "only a constant"),
        ("@«staticmethod»\ndef k(x: ol.ptr): pass", "not defined"),
    ],
)
def test_unsupported_definitions_are_shown_with_a_caret(code, message):
    assert_points_at(code, message)


def assert_points_at(marked, message):
    error = refusal(marked.replace("«", "").replace("»", ""))
    assert re.search(message, error.msg)
    assert error.lineno == marked[: marked.index("«")].count("\n") + 1
    line, caret = str(error).splitlines()[-2:]
    assert line[caret.index("^") : len(caret)] == marked[marked.index("«") + 1 : marked.index("»")]


def test_source_is_never_run(tmp_path):
    call = f"open({str(tmp_path / 'made')!r}, 'w')"
    kernel = "def k(x: ol.ptr): x[0] = 5"
    for code in (
        call,
        f"N = {call}",
        f"@{call}\n{kernel}",
        f"def k(x: ol.ptr, n: int = {call}): ...",
    ):
        refusal(code)
    aakaar.register_kernel_from_code(f"def k(x: ol.ptr) -> {call}: x[0] = 5")
    aakaar.register_kernel_from_code(f"{kernel}\nif __name__ == '__main__': {call}")
    assert result_of("k") == [5, 2]
    assert list(tmp_path.iterdir()) == []


def test_the_limits_on_source(tmp_path):
    padded = TRIPLE.ljust(LARGEST_SOURCE, "#")
    assert aakaar.register_kernel_from_code(padded) == ["triple"]
    assert "limited to 65,536 characters" in str(refusal(padded + "#"))
    with open(path := tmp_path / "huge.py", "wb") as file:
        file.truncate(1 << 32)  # sparse, and never read whole
    with pytest.raises(SyntaxError, match="limited to 65,536 characters"):
        aakaar.register_kernel_from_file(path)

    doubling = [f"def f{n}(a): return f{n + 1}(a) + f{n + 1}(a)" for n in range(40)]
    doubling += ["def f40(a): return a", "def k(x: ol.ptr): x[0] = f0(1)"]
    assert "steps" in refusal("\n".join(doubling)).msg
    head = "def k(x: ol.ptr):\n"
    assert "deep" in refusal(head + " if x[0]: return\n" * 200).msg
    for formula in ("+".join(["x[0]"] * 9000), "-" * 30000 + "1", "(" * 900 + "1" + ")" * 900):
        assert len(str(refusal(f"{head} x[0] = {formula}"))) < 400


def mutated(tokens, words, rng):
    tokens = list(tokens)
    for _ in range(rng.randint(1, 2)):
        at = rng.choice([n for n, token in enumerate(tokens) if token.strip()])
        alike = [
            x for x in tokens + words if x[:1].isalnum() == tokens[at][:1].isalnum() and x.strip()
        ]
        tokens[at] = rng.choice([rng.choice(alike)] * 8 + ["", tokens[at] + rng.choice(words)])
    return "".join(tokens)


def test_damaged_source_is_refused_cleanly_or_compiles():
    """AAKAAR_RANDOM_KERNELS=500 tries more."""
    words = [*ol.__all__, "None", "1e999", "9" * 30, "0", "lambda", "yield", "range", "len", "ol"]
    words += [
        "is",
        "in",
        "@",
        "**",
        ":=",
        "\0",
        "\t",
        "\f",
        "\r",
        "\\",
        "'",
        "\ud800",
        "é",
        "*",
        ".",
    ]
    rng, outcomes = random.Random(0), {"refused": 0, "compiled": 0}
    for seed in range(3 * int(os.environ.get("AAKAAR_RANDOM_KERNELS", "8"))):
        tokens = re.findall(r"\w+|\s+|[-+*/%<>=!&|^]+|.", Author(seed).source())
        for _ in range(8):
            try:
                [name] = aakaar.register_kernel_from_code(mutated(tokens, words, rng), "m", "drawn")
                x, w = make([1] * 9, "float64"), make([1] * 9, "int64")
                aakaar.execute_kernel(name, x, w, out := x.clone(), w.clone(), n=1, gain=1)
            except SyntaxError as error:
                assert "<m>" in str(error)
                outcomes["refused"] += 1
            except (TypeError, ValueError) as error:  # its name or a parameter's has changed
                assert str(error).startswith(("drawn: ", "<m> has no kernel"))
            else:
                if outcomes["compiled"] % 4 == 0:  # it is not run, since it may never end
                    aakaar.explain(out, target=rng.choice(["cpu", "cuda:sm_90"])).dump("source")
                outcomes["compiled"] += 1
    assert min(outcomes.values()) > 10, outcomes


def test_a_file_may_have_constants_helpers_and_any_style_of_import():
    code = """
        from __future__ import annotations
        import aakaar, aakaar.language
        from aakaar.language import get_global_id as me, ptr

        from math import pi, sqrt

        HALF = pi / sqrt(2.0**4 / int(4.5))
        SIZE: int = 1 << 2

        def first_above(p, bound=SIZE // 4):
            for i in range(len(p)):
                if p[i] > bound:
                    return i
            return -1

        def _put(p, value):
            aakaar.language.store(value=value, pointer=p, index=0)

        @aakaar.kernel
        def one(x: "ptr", *, by: float = HALF):
            if me() == 0:
                _put(x, first_above(x) * by / pi)

        def other(x: ptr): pass
    """
    assert aakaar.register_kernel_from_code(code) == ["one", "other"]
    assert result_of("one") == [0.5, 2]


def hypotenuse(a, b):
    return sqrt(a * a + b * b)


def test_the_decorator_sees_the_names_round_its_function():
    side, whole = 4, aakaar.int32

    @aakaar.kernel
    def stretch(x: ol.ptr):
        """Its own words."""
        i = get_global_id()
        x[i] = ol.cast(hypotenuse(x[i] + 2, side) * math.e, whole)

    side = 100
    assert result_of("stretch") == [13, 15]
    assert (stretch.__name__, stretch.__doc__) == ("stretch", "Its own words.")


def test_the_decorator_points_into_its_own_file():
    table = [1, 2]

    def look_up(x: ol.ptr):
        x[0] = table[0]

    with pytest.raises(SyntaxError, match="table is a list") as caught:
        aakaar.kernel(look_up)
    assert Path(__file__).read_text().split("\n")[caught.value.lineno - 1].endswith("= table[0]")
    exec("def unseen(x): pass", names := {})
    with pytest.raises(SyntaxError, match="register_kernel_from_code"):
        aakaar.kernel(names["unseen"])
    with pytest.raises(RuntimeError, match="only inside a kernel"):
        ol.get_tid_x()


def test_registering_is_all_or_nothing():
    refusal(TRIPLE + "def broken(x: ol.ptr): x[0] = nothing")
    with pytest.raises(ValueError, match="no kernel called 'tripel'; it has triple"):
        aakaar.register_kernel_from_code(TRIPLE, "mine", ["triple", "tripel"])
    with pytest.raises(ValueError, match="no kernel to register"):
        aakaar.register_kernel_from_code("N = 1")
    assert aakaar.list_available_functions() == ["vector_relu", "vector_scale"]


def test_a_pending_launch_keeps_the_kernel_that_it_was_given():
    aakaar.register_kernel_from_code(TRIPLE + "def unwanted(x): ...", "mine", ["triple"])
    aakaar.execute_kernel("triple", x := make([1, 2]))
    aakaar.register_kernel_from_code(TRIPLE.replace("3 *", "5 *"))
    aakaar.execute_kernel("triple", x)
    aakaar.unregister_kernel("triple")
    assert read(x).tolist() == [15, 30]
    with pytest.raises(ValueError, match="no kernel is called 'triple'"):
        aakaar.unregister_kernel("triple")


def test_reloading_scans_the_users_folders(tmp_path, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    for folder, factor in ((first, "4 *"), (second, "5 *")):
        folder.mkdir()
        (folder / "mine.py").write_text(TRIPLE.replace("3 *", factor), "utf-8")
    aakaar.register_kernel_from_code(TRIPLE.replace("triple", "kept"))
    aakaar.unregister_kernel("vector_relu")
    monkeypatch.setenv("AAKAAR_KERNEL_PATH", f"{first}{os.pathsep}{second}")
    aakaar.reload_kernels()
    assert aakaar.list_available_functions() == ["kept", "triple", "vector_relu", "vector_scale"]
    assert result_of("triple") == [4, 8]

    (first / "mine.py").write_text("def triple(")
    with pytest.warns(UserWarning, match=r"(?s)mine\.py are left out.*\^"):
        aakaar.reload_kernels()
    assert result_of("triple") == [5, 10]
    monkeypatch.setenv("AAKAAR_KERNEL_PATH", str(tmp_path / "absent"))
    with pytest.warns(UserWarning, match="AAKAAR_KERNEL_PATH.*absent"):
        aakaar.reload_kernels()
    assert "triple" not in aakaar.list_available_functions()


def test_clearing_the_cache_compiles_again_and_keeps_the_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("AAKAAR_CACHE_DIR", str(tmp_path))
    aakaar.register_kernel_from_code(TRIPLE.replace("3 *", "11 *"))
    result_of("triple")
    (tmp_path / "notes.txt").write_text("mine")
    aakaar.clear_kernel_cache()
    assert os.listdir(tmp_path) == ["notes.txt"]
    before = aakaar.stats().kernels_compiled
    assert result_of("triple") == [11, 22]
    assert aakaar.stats().kernels_compiled == before + 1
