import html
import json
import os
import re
import shutil
import subprocess
from importlib.metadata import version

import pytest

from boundlm.report.page import in_notebook, render_page

MARKUP = "</pre></svg><script>document.title=1</script><img src=x> & `{{ 7 * 7 }}`"

# The page forbids scripts, so another one frames it at a phone's width and measures it.
FRAME = """<iframe style="width: 360px; border: 0" srcdoc="%s"></iframe>"""
MEASURE = """<script>onload = () => document.body.textContent = JSON.stringify(
[...document.querySelectorAll('iframe')].map(({contentDocument: page}) => ({
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  text: page.body.textContent,
  injected: page.querySelectorAll('script, img').length,
  bars: [...page.querySelector('.bars').querySelectorAll('i:not(.zero)')].map(
    bar => [bar.offsetLeft, bar.offsetWidth])})))</script>"""


def test_the_page_is_dated_and_needs_no_other_file(certificate):
    page = render_page(certificate(corpus={"reading": {"text": ("body",)}}), "run")
    for words in ("at most 3.383", "are independent", "boundlm run CORPUS --text=body"):
        assert words in page
    assert re.search(rf"\d{{4}}-\d\d-\d\d.*version {version('boundlm')}", page)
    assert page.count("learned from the text") == 1
    assert not re.search(r"src=|href=|url\(|@import|<script", page)


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ({"name": "org/public", "base": "org/base"}, ""),
        ({"name": "local:mine", "base": "local:base"}, " --model MODEL --base BASE"),
        ({"name": "server:mine", "engine": "server"}, " --server URL"),
        ({"tokenizer": "local:words"}, " --tokenizer TOKENIZER"),
    ],
)
def test_the_recheck_names_what_a_verifier_must_give(certificate, model, flags):
    assert f">boundlm verify FOLDER CORPUS{flags}<" in render_page(certificate(model=model), "run")


def test_a_users_text_stays_text_in_the_page_and_in_a_notebook(hostile):
    for result in hostile(MARKUP):
        for shown in (render_page(result, "run"), in_notebook(result)):
            assert "<script" not in shown
            assert "<script>" in html.unescape(shown)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on PATH")
def test_on_a_phone_pages_fit_and_their_bars_are_to_scale(hostile, tmp_path):
    frames = [FRAME % html.escape(render_page(x, "run")) for x in hostile(MARKUP + "w" * 80)]
    (tmp_path / "phone.html").write_text("".join([*frames, MEASURE]), encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    flags += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "phone.html").as_uri()]
    shown = subprocess.run(["chromium", *flags], capture_output=True, text=True, timeout=120)
    found = json.loads(html.unescape(re.search("<body>(.*)</body>", shown.stdout, re.S)[1]))
    for page in found:
        assert (page["overflow"], page["injected"], "<script>" in page["text"]) == (0, 0, True)
    guess, _, proved, *_ = (width for _, width in found[1]["bars"])
    assert proved / guess == pytest.approx(3.38201 / 8.0056, abs=0.01)
    (start, width), (zero, lead) = found[3]["bars"]
    ends = [(x - zero) / lead * 0.212 for x in (start, start + width)]
    assert ends == pytest.approx([0.1239, 0.3001], abs=0.005)
