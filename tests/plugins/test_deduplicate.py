import json
import random

import pytest

from tools import ROOT

PLUGIN = ROOT / "plugins" / "deduplicate.py"


def families():
    """Make texts that each have copies with from none to eight words changed, in random order."""
    chance = random.Random(0)
    vocabulary = [f"word{number}" for number in range(500)]
    texts = ["", "", "Two words", "two  WORDS", "two others"]
    for _ in range(15):
        original = chance.choices(vocabulary, k=60)
        for changes in (0, 0, 1, 2, 3, 4, 8):
            words = original.copy()
            for place in chance.sample(range(len(words)), changes):
                words[place] = chance.choice(vocabulary)
            texts.append(" ".join(words))
    chance.shuffle(texts)
    return texts


def kept_by_brute_force(texts, threshold):
    split = [tuple(text.lower().split()) for text in texts]
    runs = [set(zip(w, w[1:], w[2:], strict=False)) or {w} for w in split]
    return [
        (id, texts[id])
        for id, ours in enumerate(runs)
        if all(len(ours & theirs) / len(ours | theirs) < threshold for theirs in runs[:id])
    ]


@pytest.mark.parametrize(
    ("client", "threshold"),
    [("inline", 0.7), ("inline", 1.0), pytest.param("local", 0.8, marks=pytest.mark.install)],
    indirect=["client"],
)
def test_it_keeps_what_comparing_every_pair_keeps(client, write, threshold):
    texts = families()
    rows = [json.dumps({"id": id, "text": text}) for id, text in enumerate(texts)]
    documents = write("documents.jsonl", "\n".join(reversed(rows)))
    summary = client.submit(PLUGIN, documents, params={"threshold": threshold}, maps=3, reducers=2)
    assert list(summary.results()) == kept_by_brute_force(texts, threshold)
