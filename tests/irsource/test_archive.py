import bz2
import gzip
import io
import lzma
import stat
import tarfile
import tempfile
import zipfile

import pytest

from irsource import limits
from irsource.archive import is_archive, unpacked, without_scratch_folders
from irsource.errors import SourceError


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.iterdir())


def zip_of(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tar_of(members, kind=tarfile.REGTYPE):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.type, member.linkname = len(content), kind, "elsewhere"
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


PACKERS = {
    "zip": zip_of,
    "tar": tar_of,
    "tar.gz": lambda members: gzip.compress(tar_of(members)),
    "tar.bz2": lambda members: bz2.compress(tar_of(members)),
    "tar.xz": lambda members: lzma.compress(tar_of(members)),
}


def contents(tmp_path, data, name="model.bin"):
    assert is_archive(data)
    (tmp_path / name).write_bytes(data)
    with unpacked(tmp_path / name) as folder:
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("packer", PACKERS)
def test_unpacks_all_but_the_litter_of_macos(tmp_path, packer):
    members = {"./a/b": b"1", "a\\c": b"2", "__MACOSX/a/b": b"3", "a/._b": b"4"}
    assert contents(tmp_path, PACKERS[packer](members)) == {"a/b": b"1", "a/c": b"2"}


def test_folders_and_nameless_members_are_not_files(tmp_path):
    members = {zipfile.ZipInfo(""): b"", "a\\": b"", "a\\b": b"1"}
    assert contents(tmp_path, zip_of(members)) == {"a/b": b"1"}


def test_one_compressed_file(tmp_path):
    assert contents(tmp_path, gzip.compress(b"text"), "m.relay.gz") == {"m.relay": b"text"}


@pytest.mark.parametrize("packer", ["zip", "tar"])
@pytest.mark.parametrize("name", ["../x", "a/../../x", "..\\x", "{tmp}/x", "C:/x", "a/.. /x"])
def test_no_member_leaves_its_folder(tmp_path, packer, name):
    with pytest.raises(SourceError, match="outside"):
        contents(tmp_path, PACKERS[packer]({name.format(tmp=tmp_path): b"1"}))
    assert not (tmp_path / "x").exists()


def test_links_are_refused(tmp_path):
    link = zipfile.ZipInfo("a")
    link.external_attr = stat.S_IFLNK << 16
    tars = [tar_of({"a": b""}, kind) for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE)]
    for data in zip_of({link: b"elsewhere"}), *tars:
        with pytest.raises(SourceError, match="link"):
            contents(tmp_path, data)


@pytest.mark.parametrize("pack", [zip_of, PACKERS["tar.gz"], lambda m: gzip.compress(m["a"])])
def test_expansion_is_limited(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(limits, "SMALL_ARCHIVE_BYTES", 1 << 20)
    with pytest.raises(SourceError, match="expands past the limit"):
        contents(tmp_path, pack({"a": bytes(2 << 20)}))


def test_members_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_MEMBERS", 2)
    with pytest.raises(SourceError, match="limit of 2 members"):
        contents(tmp_path, zip_of(dict.fromkeys("abc", b"")))


@pytest.mark.parametrize("packer", PACKERS)
def test_a_cut_off_archive(tmp_path, packer):
    data = PACKERS[packer]({"a": bytes(range(256)) * 400})
    with pytest.raises(SourceError, match="cannot unpack"):
        contents(tmp_path, data[: len(data) // 2])


@pytest.mark.parametrize("packer", ["tar.gz", "tar.bz2", "tar.xz"])
def test_a_corrupt_stream(tmp_path, packer):
    data = PACKERS[packer]({"a": bytes(range(256)) * 400})
    with pytest.raises(SourceError, match="cannot unpack"):
        contents(tmp_path, data[:30] + b"\xff" * 40 + data[70:])


def test_paths_are_shown_from_the_archive(tmp_path):
    (tmp_path / "m.zip").write_bytes(zip_of({"a": b""}))
    with unpacked(tmp_path / "m.zip") as folder:
        assert without_scratch_folders(f"see {folder}:3") == "see m.zip:3"
