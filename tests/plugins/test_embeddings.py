import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tools import ROOT

PLUGIN = ROOT / "plugins" / "embeddings.py"
# The two sentences of a pair mean the same, in other words.
PARAPHRASES = [
    ("The cat is asleep on the sofa.", "A kitten naps on a couch."),
    ("Shares fell sharply after the report.", "Bad earnings news made the stock market drop."),
    ("How do I bake bread?", "A recipe for a loaf, with flour and yeast"),
    ("It will rain tomorrow.", "The forecast says wet weather is coming."),
]
SENTENCES = [sentence for pair in PARAPHRASES for sentence in pair]
# Each task has more than a batch, of mixed lengths. The last line is too long for the model.
LINES = [*SENTENCES, "", "naïve café 東京", *(f"{'very ' * (n % 7)}late {n}" for n in range(100))]
LINES += ["word " * 600]


@pytest.fixture
def model(monkeypatch):
    """Download the model with the command that the plugin's docstring gives."""
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
    monkeypatch.setenv("HF_HOME", os.path.abspath("hub"))
    command, *arguments = re.search(r"hf download .*", PLUGIN.read_text())[0].split()
    subprocess.run([Path(sys.executable).with_name(command), *arguments], check=True)
    return Path(arguments[-1])


@pytest.fixture
def embed_alone(model, monkeypatch):
    """Embed one line, with no batch and no padding."""
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(model / "tokenizer.json").compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model / "onnx" / "model.onnx", options)

    def embed_alone(line):
        ids = np.array([tokenizer.encode(line, padding=None).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, inputs)[0][0].mean(axis=0, dtype=float)
        return mean / np.sqrt(mean @ mean)

    return embed_alone


@pytest.mark.install
def test_vectors_are_those_of_each_line_alone(local, write, model, embed_alone):
    text = write("text", "\n".join(LINES))
    options = {"output": "vectors.parquet", "maps": 2, "max_tasks": 1}
    summary = local.submit(PLUGIN, text, params={"model": model}, **options)

    table = pq.read_table("vectors.parquet")
    assert table.schema.types == [pa.string(), pa.list_(pa.float32())]
    assert table["text"].to_pylist() == LINES
    vectors = np.array(table["vector"].to_pylist())
    np.testing.assert_allclose(vectors, [embed_alone(line) for line in LINES], atol=1e-5)

    likeness = vectors[: len(SENTENCES)] @ vectors[: len(SENTENCES)].T
    np.fill_diagonal(likeness, -1)
    nearest = [SENTENCES[number] for number in likeness.argmax(axis=1)]
    assert nearest == [sentence for pair in PARAPHRASES for sentence in reversed(pair)]

    assert Path(summary.log).read_text().count("loading the model") == 1
