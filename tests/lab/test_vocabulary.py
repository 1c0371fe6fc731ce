import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from swarm.errors import SwarmError
from swarm.lab.templates import IN_MAKERS_SHAPE
from swarm.lab.vocabulary import build_vocabulary

KIMI = IN_MAKERS_SHAPE["kimi-k2"]


def tokenizer_of(source=None):
    return Tokenizer.from_str(json.dumps(build_vocabulary(KIMI, source).document))


@pytest.fixture(scope="module")
def stand_in():
    return tokenizer_of()


@given(text=st.text())
def test_any_text_survives(stand_in, text):
    assert stand_in.decode(stand_in.encode(text).ids, skip_special_tokens=False) == text


def test_a_marker_is_one_token_and_an_id_is_several(stand_in):
    assert stand_in.encode("</think><|tool_call_begin|>functions.Read:0").tokens == [
        *("</think>", "<|tool_call_begin|>"),
        *("functions", ".", "Read", ":", "0"),
    ]
    assert len(stand_in.encode("😀").ids) == 4


def test_a_tiktoken_folder_keeps_its_ids(tmp_path):
    tokens = [bytes([byte]) for byte in range(256)] + [b"ab", b"abc"]
    lines = [f"{base64.b64encode(token).decode()} {rank}\r\n" for rank, token in enumerate(tokens)]
    (tmp_path / "tiktoken.model").write_text("\ufeff" + "".join(lines) + "\n", encoding="utf-8")
    table = {"added_tokens_decoder": {"260": {"content": "</think>", "special": False}}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(table))
    assert tokenizer_of(tmp_path).encode("abcab</think>").ids == [257, 256, 260]


def test_a_tokenizer_json_gains_the_markers_that_it_lacks(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(build_vocabulary(IN_MAKERS_SHAPE["qwen3"]).document))
    assert tokenizer_of(tmp_path).encode("<|tool_call_end|></think>").tokens == ["<|tool_call_end|>", "</think>"]


@pytest.mark.parametrize(("name", "content"), [("tokenizer.json", "[]"), ("tiktoken.model", ""), ("other", "")])
def test_a_folder_without_a_tokenizer_is_named(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(SwarmError, match=str(tmp_path)):
        build_vocabulary(KIMI, tmp_path)
