"""Runs the examples in the docs: the Python blocks, and the commands of the `sh` blocks."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))

# Added to a command, so that it takes seconds.
SHORTENED = {
    "train": "--preset smoke",
    "eval": "--max-steps 20",
    "play": "--max-steps 10",
    "sweep": "--dry-run",
}


def provide_inputs(arguments, run):
    """Puts a finished run, or its model, wherever the command expects to find one."""
    for name in takewhile(lambda argument: not argument.startswith("--"), arguments):
        if name.startswith(("runs/", "sweeps/")) and not (path := Path(name)).exists():
            shutil.copytree(run, Path(*path.parts[:2]), dirs_exist_ok=True)
            if not path.exists():
                shutil.copy(run / "model.safetensors", path)


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda page: page.name)
def test_the_examples_run(page, cli, pong_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    names = {"__name__": "example"}
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, str(page), "exec"), names)
            continue
        for line in text.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "rainbowx", f"{line} cannot be run: mark its block as text"
            provide_inputs(arguments, pong_run)
            if arguments[0] != "train" or "--steps" not in arguments:
                arguments += SHORTENED.get(arguments[0], "").split()
            code, _, err = cli(*arguments)
            assert code == 0, f"{line}\n{err}"


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_settings_page_is_current():
    page = runpy.run_path(ROOT / "docs/settings_page.py")["page"]()
    assert (ROOT / "docs/settings.md").read_text("utf-8") == page, "run docs/settings_page.py"


def test_the_single_file_dqn_updates():
    command = [
        sys.executable,
        ROOT / "docs/examples/dqn.py",
        "--steps",
        "80",
        "--warmup-steps",
        "64",
    ]
    out = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert re.search(r"last loss \d\.\d+; 80 transitions", out)
