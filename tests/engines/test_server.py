"""Served models: llama-cpp-python's real server, and a mock that replies as vLLM does, or fails."""

import json
import math
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from tiny_ggufs import TEXTS, passages, tiny_llama

import boundlm
from boundlm.corpus.passages import Passage
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.engines import server_client
from boundlm.engines.server import ServerEngine
from boundlm.support.errors import InputError

START, KEY = 1, "key-of-the-tests"


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("BOUNDLM_SERVER_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    common = {"n_ctx": 256, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
    opens = {"kv_overrides": ["tokenizer.ggml.add_bos_token=bool:true"]}
    served = [
        {"model": str(tiny_llama("pieces").gguf)},
        {"model": str(tiny_llama("bytes").gguf), "model_alias": "bytes.gguf", **opens},
        {"model": str(tiny_llama("bytes").gguf), "model_alias": "unopened"},
    ]
    place = {"HOST": address[0], "PORT": str(address[1])}  # These outrank its file of settings.
    config = tmp_path_factory.mktemp("server") / "config.json"
    config.write_text(json.dumps({"api_key": KEY, "models": [each | common for each in served]}))
    command = [sys.executable, "-m", "llama_cpp.server", "--config_file", config]
    with subprocess.Popen(command, env=os.environ | place) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(address):
                        break
                time.sleep(0.1)
            yield "http://{}:{}".format(*address)
        finally:
            process.kill()


def own_tokenizer(kind):
    return load_tokenizer(str(tiny_llama(kind).folder))


def scored(engine, texts=TEXTS):
    return engine.predict(passages(engine, texts), False).log2_probs


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_in_bytes_a_document_costs_what_it_does_after_a_line_break(url, kind):
    tiny, engine = tiny_llama(kind), ServerEngine(f"{kind}.gguf", url + "/v1/", None)
    assert engine.pins["name"] == f"server:{kind}.gguf" and not engine.pins["sha256"]
    texts = [*TEXTS, "中", "a \ufffd b"]
    found = np.split(scored(engine, texts), np.cumsum([len(text.encode()) for text in texts]))
    given = len(tiny.tokenizer.encode("\n", add_special_tokens=False))
    for text, values in zip(texts, found[:-1], strict=True):
        ids = [START, *tiny.tokenizer.encode("\n" + text, add_special_tokens=False)]
        expected = tiny.true_log2_probs(ids)[given:].sum() + math.log2(255 / 256)
        assert values.sum() == pytest.approx(expected, abs=0.1)
    assert np.flatnonzero(found[1])[:3].tolist() == [2, 6, 11] or kind == "pieces"


def test_white_space_that_merges_with_the_line_break_is_not_free(url):
    found = scored(ServerEngine("bytes.gguf", url, None), ["\n"])
    assert found == pytest.approx([-16 + math.log2(255 / 256)])


def test_in_ids_only_a_value_that_no_reply_has_is_a_blind_guess(url):
    for kind in "bytes", "pieces":
        tiny, engine = tiny_llama(kind), ServerEngine(f"{kind}.gguf", url, own_tokenizer(kind))
        for passage in passages(engine, TEXTS):
            if kind == "bytes":  # The server puts its own opening token before ours.
                expected = tiny.true_log2_probs([START, *passage.ids])[1:]
            else:
                expected = tiny.true_log2_probs(passage.ids)
                expected[0] = -math.log2(engine.tokenizer.size)
            found = engine.predict([passage], False).log2_probs
            np.testing.assert_allclose(found, expected, atol=0.05)


def test_opening_tokens_within_a_conversation_are_passed_over(url):
    tiny, engine = tiny_llama("bytes"), ServerEngine("bytes.gguf", url, own_tokenizer("bytes"))
    ids = np.array(tiny.tokenizer.encode("<s>user</s><s>The tug took coal</s>"))
    answer = np.arange(len(ids)) >= len(ids) - 4
    found = engine.predict([Passage(ids, answer)], False).log2_probs
    np.testing.assert_allclose(found, tiny.true_log2_probs(ids)[-4:], atol=0.05)


def test_an_end_marker_that_is_also_the_opening_token_is_not_scored(url, tmp_path):
    tiny = tiny_llama("bytes")
    type(tiny.tokenizer).from_pretrained(tiny.folder, eos_token="<s>").save_pretrained(tmp_path)
    found = scored(ServerEngine("bytes.gguf", url, load_tokenizer(str(tmp_path))), TEXTS[:1])
    expected = tiny.true_log2_probs([START, *tiny.tokenizer.encode(TEXTS[0])])
    np.testing.assert_allclose(found[1:], expected[1:], atol=0.05)


def test_what_the_real_server_cannot_score_is_refused(url, monkeypatch):
    with pytest.raises(InputError, match=r"other positions.*add_bos_token"):
        ServerEngine("unopened", url, None)
    with pytest.raises(InputError, match=r"no one model named 'typo'.*unopened"):
        ServerEngine("typo", url, None)
    with pytest.raises(InputError, match="not its --tokenizer"):
        scored(ServerEngine("bytes.gguf", url, own_tokenizer("pieces")))
    engine = ServerEngine("bytes.gguf", url, None)
    with pytest.raises(InputError, match=r"context length.*--split"):
        scored(engine, ["1," * 300])
    with pytest.raises(InputError, match="apart from prompts"):
        engine.predict([Passage(np.array([256, 97, 98]), np.array([False, False, True]))], False)
    monkeypatch.setenv("BOUNDLM_SERVER_KEY", "another")
    with pytest.raises(InputError, match=r"401.*BOUNDLM_SERVER_KEY"):
        ServerEngine("bytes.gguf", url, None)


@pytest.mark.parametrize("in_ids", [False, True])
def test_a_certificate_verifies_and_holds_neither_address_nor_key(url, tmp_path, in_ids):
    own = {"tokenizer": tiny_llama("bytes").folder} if in_ids else {}
    found = boundlm.evaluate("server:bytes.gguf", TEXTS, tmp_path, server=url, **own)
    assert "served" in found.assumption_codes
    written = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert KEY.encode() not in written and url.removeprefix("http://").encode() not in written
    boundlm.verify(tmp_path, TEXTS, server=url, **own)
    with pytest.raises(InputError, match="--server"):
        boundlm.verify(tmp_path, TEXTS, **own)


class Mock(BaseHTTPRequestHandler):
    """Each id has the log-probability -id / 100. `server.faults` alter the next replies."""

    def do_GET(self):
        self.reply({"data": [{"id": "org/mock", "max_model_len": 18}, {"id": r"C:\me\mine"}]})

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        ids, tokenizer = asked["prompt"], tiny_llama("bytes").tokenizer
        ids = tokenizer.encode(ids) if isinstance(ids, str) else ids
        shown = [*(ids if asked["echo"] else []), 100]
        logprobs = {
            "tokens": [tokenizer.decode(index) for index in shown],
            "token_logprobs": [None, *(-index / 100 for index in shown[1:])],
            "top_logprobs": [{"a": -1.0} for _ in shown],
        }
        body = {"choices": [{"logprobs": logprobs}], "usage": {"prompt_tokens": len(ids)}}
        self.reply(body, self.server.faults.pop(0) if self.server.faults else None)

    def reply(self, body, fault=None):
        self.server.paths.append(self.path)
        if fault == "hang up":
            return
        if callable(fault):
            body = fault(body, body["choices"][0]["logprobs"]) or body
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Retry-After", "7" if fault == 429 else "0")
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        body = self.headers["Authorization"] if isinstance(fault, int) else body
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def mock(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server:
        server.faults, server.paths, server.pauses = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(server_client.time, "sleep", server.pauses.append)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_server_that_takes_ids_is_read_exactly_and_in_windows(mock):
    engine = ServerEngine("mock", mock.url, own_tokenizer("bytes"))
    read = passages(engine, TEXTS * 5)
    assert max(len(each.ids) for each in read) == 17 and engine.has_prefixes
    expected = np.concatenate([ids[marks] for ids, marks in read]) / -100 / math.log(2)
    np.testing.assert_allclose(engine.predict(read, False).log2_probs, expected)


def test_only_the_last_part_of_a_name_is_shared_and_that_finds_the_model_again(mock):
    for given, shared in ("org/mock", "mock"), (r"C:\me\mine", "mine"), ("mine", "mine"):
        assert ServerEngine(given, mock.url, None).pins["name"] == f"server:{shared}"


def test_parts_of_characters_may_show_as_replacement_characters(mock):
    ids = tiny_llama("bytes").tokenizer.encode(TEXTS[2])
    found = scored(ServerEngine("mock", mock.url, None), TEXTS[2:3])
    assert found.sum() == pytest.approx(sum(ids) / -100 / math.log(2) + math.log2(255 / 256))


def test_passing_faults_are_waited_out(mock):
    engine = ServerEngine("mock", mock.url, None)
    expected, mock.faults = scored(engine, TEXTS[:1]), [429, 503, "hang up", 500]
    assert (scored(engine, TEXTS[:1]) == expected).all()
    assert mock.pauses == [7, 1, 2, 4]


def cut(body, logprobs):
    """The server read only the start of the prompt."""
    body["usage"]["prompt_tokens"] = 8
    for values in logprobs.values():
        del values[8:-1]


FAULTS = {
    "truncated": cut,
    "some tokens have no value": lambda _, found: found["token_logprobs"].__delitem__(-1),
    "lacks the log-prob": lambda _, found: found["token_logprobs"].__setitem__(3, None),
    "less than or equal to 0": lambda _, found: found["token_logprobs"].__setitem__(3, 0.5),
    "spell the text": lambda _, found: found["tokens"].__setitem__(1, "other"),
    "llama-server does not": lambda body, _: body["choices"][0].update(logprobs=None),
    "Invalid JSON": lambda body, _: json.dumps(body)[:-20],
    "no redirect": 307,
    "said 503": 503,
    "does not answer": "hang up",
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_reply_is_an_error(mock, cause):
    for tokenizer in None, own_tokenizer("bytes"):
        engine = ServerEngine("mock", mock.url, tokenizer)
        mock.faults = [FAULTS[cause]] * 8
        with pytest.raises(InputError, match=cause) as raised:
            scored(engine, ["The tug took 中文"])
        assert KEY not in str(raised.value) and "/elsewhere" not in mock.paths
        mock.faults = []


def test_a_resumed_run_asks_only_for_what_was_not_finished(mock, tmp_path):
    texts = [f"{index} " + TEXTS[0] * 14 for index in range(20)]
    options = {"server": mock.url, "duplicates": "keep"}
    whole, asked = boundlm.evaluate("server:mock", texts, **options), len(mock.paths)
    mock.faults = [None] * (asked - 2) + [401]
    with pytest.raises(InputError, match="401"):
        boundlm.evaluate("server:mock", texts, tmp_path, **options)
    mock.paths.clear()
    resumed = boundlm.evaluate("server:mock", texts, tmp_path, resume=True, **options)
    assert len(mock.paths) < asked / 2 and resumed.bounds == whole.bounds
