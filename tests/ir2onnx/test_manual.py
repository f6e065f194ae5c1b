"""The commands and the code that the reference pages show."""

import re
import shlex
import shutil

import pytest

import ir2onnx
from tests.support.front import EXAMPLES, ROOT, invoke, saved

DECODER = """\
program(1.3)
{
    func main<ios18>(state<tensor<fp16, [1, 1]>> cache, tensor<int32, [1, 1]> token) {
        tensor<fp16, [1, 1]> old = read_state(input = cache);
        tensor<fp16, [1, 1]> new = cast(dtype = string("fp16"), x = token);
        tensor<fp16, [1, 1]> logits = add(x = old, y = new);
        write_state(data = logits, input = cache);
    } -> (logits);
}
"""


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(autouse=True)
def examples(scratch):
    shutil.copytree(EXAMPLES, "examples")


@pytest.mark.parametrize("command", "".join(blocks("commands.md", "sh")).splitlines())
def test_commands(command):
    result = invoke(*shlex.split(command)[1:])
    assert (result.status, result.err) == (0, "")


def test_the_readme():
    lines = "".join(blocks("../README.md", "sh")).splitlines()
    commands = [shlex.split(part, comments=True) for line in lines for part in line.split("&&")]
    assert [invoke(*words[1:]).status for words in commands if words[0] == "ir2onnx"] == [0] * 6
    names = {}
    exec("".join(blocks("../README.md", "python")), names)
    assert names["hidden"].shape == (1, 3, 4)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / path if path else page).read_text("utf-8")
        titles = re.findall(r"^#+ (.*)", text.lower().replace(" ", "-").replace("#-", "# "), re.M)
        assert not anchor or anchor in titles, f"{path}#{anchor}"


def test_the_parity_page():
    for command in "".join(blocks("parity.md", "sh")).splitlines():
        assert invoke(*shlex.split(command)[1:]).status == 0
    names = {}
    exec("".join(blocks("parity.md", "python")), names)
    names["test_the_model"]()
    assert names["report"].ok


def test_python():
    ir2onnx.convert(saved("decoder.mil", DECODER), "decoder.onnx")
    names = {"prompt": [1, 2]}
    for code in blocks("apps.md", "python"):
        exec(code, names)
    assert names["hidden"].shape == (1, 3, 4)
    assert names["decoder"].state["cache"].item() == 10
    assert names["logits"].item() == names["state"]["cache"].item() == 3
