import pytest

from irsource.errors import Diagnostics, SourceError
from irsource.text.decoding import read_text


@pytest.mark.parametrize(
    "label", ["\u03a9\u2192", "\u732b", "\u200b" * 9, "caf\xe9", "\x1b[31mred"]
)
def test_valid_utf8_is_never_read_as_windows_1252(tmp_path, label):
    text, path, diagnostics = f'program(1.0){{ "{label}" }}', tmp_path / "m.mil", Diagnostics()
    path.write_bytes(text.encode())
    assert read_text(path, "m.mil", diagnostics) == text
    assert not diagnostics.warnings


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_is_not_needed(tmp_path, encoding):
    text = 'program(1.0){ "\u732b" }'
    (tmp_path / "m.mil").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "m.mil", "m.mil") == text


def test_binary_data_is_named(tmp_path):
    (tmp_path / "m.mil").write_bytes(bytes(range(256)))
    with pytest.raises(SourceError, match="binary data"):
        read_text(tmp_path / "m.mil", "m.mil")
