"""The manual says what is so. Pages that need a server are run beside that server's tests."""

import ast
import json
import os
import re
import subprocess
import sys
import threading

import pytest
from werkzeug.serving import make_server

from tests.manual.pages import PAGES, PROJECT, SHELL_PATH, examples, promised_output
from tests.support import picture


def shell(script, folder):
    environment = os.environ | {"PATH": SHELL_PATH}
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, env=environment, text=True)


def test_the_readmes_first_command_makes_thumbnails(library):
    library.add("trips/a.jpg")
    [first, *_] = examples("README.md", "sh")[0].splitlines()
    shell(first.removeprefix("uv run ").replace("~/Pictures", "photos"), library.base)
    assert library.thumbnails() == library.thumbnails("512x512") == {"trips/a.jpg"}


def test_the_folder_commands_run(library):
    library.add("a.jpg")
    library.add("raw/b.jpg")
    [script] = examples("docs/folder.md", "sh")
    printed = shell(script.replace("PHOTOS", "photos"), library.base).splitlines()
    assert json.loads(printed[1])["current"] == 1
    assert printed[-1] == "skipped raw/b.jpg: it is excluded"
    assert (library.out / "800x600/a.jpg.jpeg").exists()
    assert (library.base / "THUMBS/256x256/raw/b.jpg.webp").exists()


def test_the_summary_has_the_shape_that_is_shown(library):
    library.add("bad.jpg", b"")
    shown = json.loads(*examples("docs/folder.md", "json"))
    printed = json.loads(library.run("sync", "--json").stdout)
    assert list(printed) == list(shown)
    assert printed["failures"][0] | {"source": "/photos/bad.jpg"} == shown["failures"][0]


@pytest.mark.parametrize("page", ["README.md", "docs/rendering.md"])
def test_the_python_examples_print_what_their_comments_say(page, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(picture(size=(800, 600)))
    code = "\n".join(examples(page, "python"))
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.splitlines() == promised_output(code) != []


@pytest.mark.slow
def test_the_variants_are_made_and_described_as_shown(library):
    page = "docs/applications.md"
    library.add("trips/a.jpg", picture(size=(4032, 3024)))
    (library.base / "thumbtrio.toml").write_text(*examples(page, "toml"))
    printed = shell(examples(page, "sh")[0].replace("PHOTOS", "photos"), library.base)
    line, shown = json.loads(printed.splitlines()[-1]), json.loads(*examples(page, "json"))
    *avatars, card = line["thumbnails"]
    assert [a["path"] for a in avatars] == ["avatar/trips/a.jpg.avif", "avatar/trips/a.jpg.jpeg"]
    shown["thumbnails"][0] |= {"bytes": card["bytes"], "version": card["version"]}
    assert line | {"thumbnails": [card]} == shown | {"thumbhash": line["thumbhash"]}


@pytest.mark.slow
def test_the_webhook_example_hears_of_a_source(library, monkeypatch, capsys):
    page = "docs/applications.md"
    make_key, command = examples(page, "sh")[1].splitlines()
    secret = shell(f"{make_key}; echo $THUMBTRIO_WEBHOOK_SECRET", library.base).strip()
    monkeypatch.setenv("THUMBTRIO_WEBHOOK_SECRET", secret)
    exec(*examples(page, "python"), application := {"__name__": "application"})
    server = make_server("127.0.0.1", 0, application["app"])
    threading.Thread(target=server.serve_forever, daemon=True).start()
    library.add("a.jpg")
    command = command.replace("PHOTOS", "photos").replace("5000", str(server.port))
    shell(f"no_proxy=localhost {command}", library.base)
    server.shutdown()
    assert capsys.readouterr().out == "thumbnail.ready a.jpg\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


def test_troubleshooting_has_every_log_tag_and_only_real_messages():
    trees = [ast.parse(path.read_text()) for path in PROJECT.glob("src/**/*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    texts = "\n".join(node.value for node in nodes if isinstance(node.value, str))
    page = (PROJECT / "docs/troubleshooting.md").read_text()
    messages, _, tags = page.partition("## Messages")[2].partition("## Log tags")
    assert set(re.findall(r"`(\[[A-Z_]+\])`", tags)) == set(
        re.findall(r"^(\[[A-Z_]+\]) ", texts, re.M)
    )
    assert [text for text in re.findall(r"^\| `(.*?)`", messages, re.M) if text not in texts] == []
