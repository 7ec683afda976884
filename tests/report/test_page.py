import html
import json
import os
import re
import shutil
import subprocess

import pytest

from boundlm.report.page import render_page

MARKUP = "</pre><script>document.title='run'</script><img src=x> & {{ 7 * 7 }}"
LOG = [{"stage": "network", "step": step, "loss": 3 + 5 / step} for step in range(1, 60)]
LOG += [{"stage": "table", "bits": 500 * 8**index, "bound": 4.5 - index / 2} for index in range(4)]

# The page forbids scripts, so another one frames it at a phone's width and measures it.
PHONE = """<iframe style="width: 360px; border: 0" srcdoc="%s" onload="
const page = this.contentDocument, width = name => page.querySelector(name).getBBox().width;
document.body.textContent = JSON.stringify({
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  sample: page.getElementById('sample').textContent,
  injected: page.querySelectorAll('script, img').length,
  share: width('.bound rect') / width('.random-guessing rect')})"></iframe>"""


def test_the_page_says_what_the_certificate_does_and_needs_no_other_file(certificate):
    page = render_page(certificate(), LOG, "a sample", "boundlm verify run corpus")
    for words in ("at most 3.383", "a sample", "boundlm verify run corpus", "are independent"):
        assert words in page
    assert page.count("<polyline") == 2
    assert not re.search(r"src=|href=|url\(|@import|<script", page)


@pytest.mark.parametrize(
    "log",
    [
        [],
        [3, None, [], {"stage": []}, {"stage": "network"}],
        [{"stage": "network", "step": 1, "loss": x} for x in ("a", float("nan"), 10**400, None)],
    ],
)
def test_a_foreign_log_draws_no_curve(certificate, log):
    assert "<polyline" not in render_page(certificate(), log, None, "")


def test_a_flat_curve_and_a_classifier_without_held_out_are_drawn(certificate):
    flat = [{"stage": "network", "step": step, "loss": 2.0} for step in (1, 2)]
    page = render_page(certificate({"held_out": None}, labels=("a", "b")), flat, None, "")
    assert "<polyline" in page
    assert 'class="majority-class"' in page
    assert 'class="held-out"' not in page


def test_a_users_text_stays_text_in_the_page_and_in_a_notebook(certificate):
    made = certificate(assumptions=(f"Warning: {MARKUP}",))
    for page in (render_page(made, [], MARKUP, MARKUP + "\udcff"), made._repr_html_()):
        assert b"<script" not in page.encode()
        assert MARKUP in html.unescape(page)


def test_a_notebook_shows_a_table_that_rounds_against_us(certificate):
    assert "<th>bits_per_token<td>3.3821<td>2.9000" in certificate()._repr_html_()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on PATH")
def test_on_a_phone_the_page_fits_and_its_bars_are_to_scale(certificate, tmp_path):
    page = render_page(certificate(), LOG, MARKUP, "boundlm verify " + "long/" * 60)
    (tmp_path / "phone.html").write_text(PHONE % html.escape(page), encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    flags += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "phone.html").as_uri()]
    shown = subprocess.run(["chromium", *flags], capture_output=True, text=True, timeout=120)
    found = json.loads(html.unescape(re.search("<body>(.*)</body>", shown.stdout, re.S)[1]))
    assert found.pop("share") == pytest.approx(3.38201 / 8.0056, abs=0.005)
    assert found == {"overflow": 0, "sample": MARKUP, "injected": 0}
