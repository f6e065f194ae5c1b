import tempfile

import pytest


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, tmp_path, monkeypatch):
    """Each test works in an empty folder, and its temporary files go to the one returned."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.chdir(tmp_path)
    return folder
