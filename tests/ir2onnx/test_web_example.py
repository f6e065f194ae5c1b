"""The page in examples/web, in headless Chromium."""

import json
import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Queue

import pytest
from PIL import Image

import ir2onnx
from tests.support.front import EXAMPLES, colour_classifier, saved

CHROMIUM = shutil.which("chromium")
RUNTIME = Path(os.environ.get("ORT_WEB") or EXAMPLES / "web/node_modules/onnxruntime-web").resolve()
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --no-proxy-server
    --disable-background-networking --disable-component-update --js-flags=--liftoff-only"""
# Chooses each file as a user would, and posts what the page then shows.
USER = """<script type="module">
const input = document.getElementById("file"), status = document.getElementById("status");
const until = async test => { while (!test()) await new Promise(go => setTimeout(go, 20)); };
await until(() => !status.textContent.startsWith("Loading"));
const seen = [];
for (const name of input.disabled ? [] : ["orange.png", "model.onnx.json"]) {
  const transfer = new DataTransfer();
  transfer.items.add(new File([await (await fetch(name)).blob()], name));
  input.files = transfer.files;
  input.dispatchEvent(new Event("change"));
  await until(() => !input.disabled);
  const rows = [...document.querySelectorAll("li")];
  seen.push(rows.map(row => [row.firstChild.textContent, row.lastChild.textContent]));
}
fetch("/", {method: "POST", body: JSON.stringify([status.textContent, ...seen])});
</script>"""

pytestmark = pytest.mark.skipif(
    not (CHROMIUM and RUNTIME.is_dir()), reason="needs Chromium and onnxruntime-web"
)


def shown_in_browser(site):
    posted = Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            posted.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def translate_path(self, path):
            _, found, rest = path.partition("/node_modules/onnxruntime-web/dist/")
            return (
                str(RUNTIME / "dist" / Path(rest).name) if found else super().translate_path(path)
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        words = [CHROMIUM, *FLAGS.split(), f"--user-data-dir={site / 'profile'}"]
        words += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        words += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        with subprocess.Popen([*words, f"http://127.0.0.1:{server.server_port}/"]) as browser:
            try:
                return posted.get(timeout=180)
            finally:
                browser.terminate()
                server.shutdown()


def test_the_page_takes_labels_and_colour_order_from_the_metadata(tmp_path):
    source = colour_classifier()
    about = source / "metadata.json"
    about.write_text(about.read_text().replace("red", "<b>red</b>"))
    ir2onnx.convert(source, "model.onnx", target="web")
    saved("index.html", (EXAMPLES / "web/index.html").read_text("utf-8") + USER)
    Image.new("RGB", (8, 6), (250, 120, 10)).save("orange.png")
    status, for_picture, for_text = shown_in_browser(tmp_path)
    assert for_picture == [["<b>red</b>", "250"], ["green", "120"], ["blue", "10.0"]]
    assert (status, for_text) == ("The browser cannot read that file as a picture.", [])
