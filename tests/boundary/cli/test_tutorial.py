"""The tutorial's commands, taken from the page, print what the page shows."""

import json
import re

import pytest

from support import system
from support.box import STOCKADE, ok
from support.claude import installed
from support.model import messages_api
from support.network import Web

# The page's host is not in the tests' network.
PAGE = (system.REPOSITORY / "docs/tutorial.md").read_text().replace("example.com", "other.test")
BLOCKS = "".join(re.findall(r"(?s)```console\n(.*?)```", PAGE))
STEPS = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", BLOCKS)
# What the model does for the prompt that starts so.
WORK = {
    "Fix the typo": "sed -i s/Helo/Hello/ hello.py && git commit -qam 'Fix a typo'",
    "Save https": "curl -fsS -o page.html https://other.test",
    "Add a README": "echo '# Hello' > README.md && git add README.md && git commit -qm Describe",
}


class Model(Web):
    def respond(self):
        lines = [line for prompt, line in WORK.items() if prompt.encode() in self.body]
        messages_api([("Bash", {"command": line}) for line in lines]).respond(self)


@pytest.fixture(params=["script", pytest.param("claude", marks=pytest.mark.slow)])
def agent(request, user_box, serve):
    if request.param == "script":
        cases = "".join(f"{json.dumps(prompt)}*) {line};; " for prompt, line in WORK.items())
        user_box.stub("claude", f'case "$2" in {cases}esac; echo All done.')
        yield
    else:
        user_box.env["ANTHROPIC_BASE_URL"] = serve(Model).url
        yield from installed(user_box)


def pattern(shown, home):
    """`...` stands for any text, a run's id for any other, and white space for any."""
    text = re.escape(" ".join(shown.replace("/home/me", str(home)).split()))
    return re.sub(r"\d{8}\\-\d{6}\\-\w{6}", r"\\S+", re.sub(r"(\\ )?(\\\.){3}(\\ )?", ".*", text))


def test_the_tutorial(user_box, agent, serve, network):
    box = user_box
    serve(Web, "other.test", 443, tls=True)
    box.write(box.home / ".gitconfig", "[user]\nname = Me\nemail = me@example.test\n")
    box.write(box.home / "taxes.txt")
    box.link(box.base / "bin/stockade", STOCKADE)
    env = {"PATH": f"{box.base}/bin:{box.env['PATH']}", "CURL_CA_BUNDLE": network.certificate}
    script = "".join(f"{line}\nprintf '\\0%s\\0' $?\n" for line, _ in STEPS)

    parts = ok(box.host("bash", "-c", f"exec 2>&1\n{script}", env=env)).split("\0")

    assert len(STEPS) > 20
    for (line, shown), printed, status in zip(STEPS, parts[:-1:2], parts[1::2], strict=True):
        assert status == "0", f"{line}\n{printed}"
        assert re.fullmatch(pattern(shown, box.home), " ".join(printed.split())), (line, printed)
