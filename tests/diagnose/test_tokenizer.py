import base64
import json

import pytest

from swarm.errors import UsageError
from swarm.formats.tokenizer import load_decoder
from swarm.lab.setup import prepare_lab


def write_tiktoken(folder):
    pieces = [b"caf", b"\xc3", b"\xa9"]
    (folder / "tiktoken.model").write_bytes(
        b"".join(b"%b %d\r\n" % (base64.b64encode(p), i) for i, p in enumerate(pieces))
    )
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": {"9": {"content": "</think>"}}}))


@pytest.mark.parametrize("name", ["", "tiktoken.model"])
def test_tiktoken_joins_split_characters_and_keeps_markers(tmp_path, name):
    write_tiktoken(tmp_path)
    decode = load_decoder(tmp_path / name)
    assert decode([0, 1, 2, 9]) == "café</think>"
    assert decode([0, 5]) is None


def test_tokenizer_json_keeps_special_tokens(tmp_path):
    file = prepare_lab(tmp_path).model / "tokenizer.json"
    ids = {token["content"]: token["id"] for token in json.loads(file.read_text())["added_tokens"]}
    decode = load_decoder(file.parent)
    assert decode([ids["</think>"], ids["<|im_end|>"]]) == "</think><|im_end|>"
    assert decode([10**7]) is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{}", "not a tokenizer.json"),
        ("", "is empty"),
        ("a b c", "neither"),
        ("YQ== 0", "needs the model's"),
        ("version https://git-lfs", "LFS"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, content, message):
    (tmp_path / "tiktoken.model").write_text(content)
    with pytest.raises(UsageError, match=message):
        load_decoder(tmp_path)
