"""What the examples say to bad input, before they download anything."""

import pytest

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("char_gpt", ["missing"], "cannot read missing"),
        ("char_gpt", ["binary"], "as UTF-8 text"),
        ("char_gpt", ["short"], "has 2 characters; at least 650"),
        ("classify", ["missing"], "cannot read the photo missing"),
        ("classify", ["short"], "cannot identify image"),
        ("digits", ["--epochs", "0"], "positive whole number"),
        ("digits", ["--device", "tpu"], "expected 'cpu', 'cuda'"),
        ("generate", [""], "the prompt is empty"),
        ("generate", ["a", "--temperature", "nan"], "must be 0 or more"),
        ("generate", ["a\udcff"], "is not UTF-8 text"),
        ("embed", ["only a query"], "required: sentence"),
    ],
)
def test_bad_input_is_explained(example, name, arguments, words, tmp_path, monkeypatch, capsys):
    (tmp_path / "binary").write_bytes(b"\xff\xfe" * 999)
    (tmp_path / "short").write_text("hi")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        example(name).main(arguments)
    assert words in capsys.readouterr().err
