import html
import json

import pytest

from irsource.errors import Diagnostics, SourceError
from irsource.text import decoding
from irsource.text.unwrap import read_source

MIL = """\
program(1.3)
{
    func main<ios18>(tensor<fp32, [2]> x) {
        tensor<fp32, [2]> y = relu(x = x)[name = string("a &lt; b")];
    } -> (y);
}
"""
RELAY = """\
#[version = "0.0.5"]
def @main(%x: Tensor[(2), float32]) -> Tensor[(2), float32] {
  %0 = cast(%x, dtype="float32");
  nn.relu(%0)
}
"""


def each_line(form):
    return lambda text: "".join(
        form.format(line=line, n=n) + "\n" for n, line in enumerate(text.splitlines(), 1)
    )


def saved(tmp_path, content):
    path = tmp_path / "dump.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


ENCODINGS = ["utf-8-sig", "utf-16", "utf-32", "cp1252"]
WRAPPINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "no-break spaces": lambda text: text.replace("  ", "\xa0\u202f"),
    "zero-width spaces": lambda text: text.replace("main", "ma\u200bin").replace("\n", "\ufeff\n"),
    "curly quotes": lambda text: text.replace('"', "\u201c", 1).replace('"', "\u201d", 1),
    "fence": lambda text: f"My def @main fails:\n```text\n{text}```\nWhy?\n",
    "open fence": lambda text: f"See:\n~~~\n{text}",
    "entities": html.escape,
    "entities twice": lambda text: html.escape(html.escape(text)),
    "page": lambda text: (
        "<!DOCTYPE html><html><head><title>t</title></head><body><script>fn (%a)</script>"
        + each_line('<div><span class="k">{line}</span></div>')(html.escape(text))
        + "</body></html>"
    ),
    "bars": each_line("| {line} | |"),
    "numbered bars": each_line("| {n} | {line} |"),
    "quoted": each_line("> {line}"),
    "gutter": each_line("{n:6}\t{line}"),
    "grep": each_line("{n}:{line}"),
    "gutter on own lines": each_line("{n}\n{line}"),
    "time stamps": each_line("2024-03-01T10:15:{n:02}.123Z [INFO] {line}"),
    "diff": each_line("+{line}"),
    "colours": each_line("\x1b[32m{line}\x1b[0m"),
    "quoted in a fence": lambda text: each_line("> {line}")(f"```\n{text}```"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encodings(tmp_path, encoding):
    text = f"// mod\xe8le\n{MIL}"
    path, diagnostics = saved(tmp_path, text.encode(encoding)), Diagnostics()
    assert read_source(path, diagnostics=diagnostics).text == text
    warned = ["Windows-1252" in warning.message for warning in diagnostics.warnings]
    assert warned == ([True] if encoding == "cp1252" else [])


@pytest.mark.parametrize("text", [MIL, RELAY], ids=["mil", "relay"])
@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_wrapping_comes_off_and_places_stay(tmp_path, wrapping, text):
    text = text.replace("&lt;", "or") if wrapping == "curly quotes" else text
    wrapped = WRAPPINGS[wrapping](text)
    source = read_source(saved(tmp_path, wrapped))
    assert source.text.split() == text.split()
    line, column = source.position(source.text.index("relu"))
    assert wrapped.split("\n")[line - 1][column - 1 :].startswith("relu")


@pytest.mark.parametrize("quote", [repr, json.dumps])
def test_a_program_shown_as_one_string(tmp_path, quote):
    assert read_source(saved(tmp_path, f"Out[3]: {quote(RELAY)}")).text.startswith(RELAY)


@pytest.mark.parametrize(
    "text",
    [
        MIL,
        MIL.replace("a &lt; b", "\xa0\u200b\u201c <pre> <b> | \x1b[0m {\\n"),
        MIL.replace("{\n", "{ // <code> &lt;\n", 1),
        each_line("// {line}")(RELAY) + RELAY,
        "%1 = fn (%p: Tensor[(2), float32]) {\n  %0 = sin(%p);\n  cos(%0)\n};\n",
    ],
)
def test_a_clean_text_is_neither_changed_nor_copied(tmp_path, text):
    source = read_source(saved(tmp_path, text), "name")
    assert (source.name, source.text) == ("name", text)
    assert source.text is source.original


def test_a_table_whose_heading_mentions_a_start(tmp_path):
    table = "| my def @main | |\n|---|---|\n" + each_line("| {line} | |")(RELAY)
    assert read_source(saved(tmp_path, table)).text.split()[3:] == RELAY.split()


def test_a_stray_nul_leaves_a_text_a_text(tmp_path):
    assert read_source(saved(tmp_path, MIL + "\0")).text == MIL + "\0"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \n", "empty"),
        (bytes(range(255)), "binary"),
    ],
)
def test_what_is_no_text_is_refused(tmp_path, content, cause):
    with pytest.raises(SourceError, match=f"dump.txt .*{cause}"):
        read_source(saved(tmp_path, content))


def test_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_TEXT_BYTES", 10)
    with pytest.raises(SourceError, match="limit"):
        read_source(saved(tmp_path, MIL))


def test_an_absent_file(tmp_path):
    with pytest.raises(SourceError, match="cannot read"):
        read_source(tmp_path / "absent")
