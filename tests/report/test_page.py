import html
import json
import os
import re
import shutil
import subprocess

import pytest
from handmade import sentences, word_model

import boundlm
from boundlm.report.page import render_page

MARKUP = "</pre></svg><script>document.title=1</script><img src=x> & `{{ 7 * 7 }}`"
LOG = [{"stage": "network", "step": step, "loss": 3 + 5 / step} for step in range(1, 60)]
LOG += [{"stage": "table", "bits": 500 * 8**index, "bound": 4.5 - index / 2} for index in range(4)]

# The page forbids scripts, so another one frames it at a phone's width and measures it.
FRAME = """<iframe style="width: 360px; border: 0" srcdoc="%s"></iframe>"""
MEASURE = """<script>onload = () => document.body.textContent = JSON.stringify(
[...document.querySelectorAll('iframe')].map(({contentDocument: page}) => ({
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  text: page.body.textContent,
  injected: page.querySelectorAll('script, img').length,
  bars: [...page.querySelector('.bars').querySelectorAll('rect')].map(
    bar => [bar.getBBox().x, bar.getBBox().width])})))</script>"""


def test_the_page_says_what_the_certificate_does_and_needs_no_other_file(certificate):
    page = render_page(certificate(), "boundlm verify run corpus", LOG, ["a sample"])
    for words in ("at most 3.383", "a sample", "boundlm verify run corpus", "are independent"):
        assert words in page
    assert page.count("<polyline") == 2
    assert not re.search(r"src=|href=|url\(|@import|<script", page)


def test_without_a_log_nothing_speaks_of_training(certificate):
    page = render_page(certificate(rungs=("base", "fine-tune"), model={"base": "b"}), "")
    assert not re.search("train|tun(e|ing)|fitted", page, re.IGNORECASE)


def test_the_pages_sample_is_long_enough_though_documents_are_short(tmp_path):
    (tmp_path / "model.blm").write_bytes(word_model().to_bytes())
    boundlm.certify(tmp_path, sentences(20), tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    samples = re.findall('<pre class="sample">(.*?)</pre>', page, re.S)
    assert len(set(samples)) > 1
    assert sum(map(len, samples)) > 150


@pytest.mark.parametrize(
    "log",
    [
        [],
        [3, None, [], {"stage": []}, {"stage": "network"}],
        [{"stage": "network", "step": 1, "loss": x} for x in ("a", float("nan"), 10**400, None)],
    ],
)
def test_a_foreign_log_draws_no_curve(certificate, log):
    assert "<polyline" not in render_page(certificate(), "", log)


def test_a_flat_curve_and_a_classifier_without_held_out_are_drawn(certificate):
    flat = [{"stage": "network", "step": step, "loss": 2.0} for step in (1, 2)]
    page = render_page(certificate({"held_out": None}, labels=("a", "b")), "", flat)
    assert "<polyline" in page
    assert "majority class 70.00%" in page
    assert "held-out" not in page


def test_a_users_text_stays_text_in_the_page_and_in_a_notebook(hostile):
    for result, places in hostile(MARKUP):
        page = render_page(result, MARKUP + "\udcff", [], [MARKUP])
        for shown, count in ((page, places + 2), (result._repr_html_(), places)):
            assert b"<script" not in shown.encode()
            assert html.unescape(shown).count(MARKUP) == count


def test_a_notebook_shows_the_claim_its_picture_and_what_was_not_checked(certificate, comparison):
    shown = certificate(unchecked=("The origin.",))._repr_html_()
    assert "at most 3.383 bits per byte" in shown
    assert "|####" in shown
    assert "<li>The origin." in shown
    assert "better than B (old) by 0.123 to 0.301" in comparison()._repr_html_()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on PATH")
def test_on_a_phone_pages_fit_and_their_bars_are_to_scale(hostile, tmp_path):
    results, command = hostile(MARKUP + "w" * 80), "boundlm verify " + "long/" * 60
    frames = [FRAME % html.escape(render_page(x, command, LOG, ["text"])) for x, _ in results]
    (tmp_path / "phone.html").write_text("".join([*frames, MEASURE]), encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    flags += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "phone.html").as_uri()]
    shown = subprocess.run(["chromium", *flags], capture_output=True, text=True, timeout=120)
    found = json.loads(html.unescape(re.search("<body>(.*)</body>", shown.stdout, re.S)[1]))
    for page, (_, places) in zip(found, results, strict=True):
        assert (page["overflow"], page["injected"], page["text"].count(MARKUP)) == (0, 0, places)
    guess, _, proved, *_ = (width for _, width in found[1]["bars"])
    assert proved / guess == pytest.approx(3.38201 / 8.0056, abs=0.005)
    (start, width), (zero, lead) = found[3]["bars"]
    ends = [(x - zero) / lead * 0.212 for x in (start, start + width)]
    assert ends == pytest.approx([0.1239, 0.3001], abs=0.002)
