import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contexts.core.tokens import estimate_tokens

# Our own texts, counted with Mistral's Tekken (240911) and XLM-RoBERTa's tokenizer.
SAMPLES = json.loads(Path(__file__).with_name("token_samples.json").read_text(encoding="utf-8"))

texts = st.text(st.characters() | st.sampled_from("e 7Zéжकස港🐉\ud800"))


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "names"])
def test_the_estimate_is_no_lower_than_a_current_models_count(name):
    assert estimate_tokens(SAMPLES[name]["text"]) >= SAMPLES[name]["tekken"]


@pytest.mark.parametrize("name", SAMPLES)
def test_the_estimate_is_never_far_below_either_tokenizer(name):
    sample = SAMPLES[name]
    assert estimate_tokens(sample["text"]) >= 0.85 * max(sample["tekken"], sample["xlm_roberta"])


def test_english_is_not_counted_wastefully():
    assert estimate_tokens(SAMPLES["english"]["text"]) <= 1.4 * SAMPLES["english"]["tekken"]


@given(texts, texts)
def test_joined_text_costs_no_less_than_a_part_and_no_more_than_both(first, second):
    parts = estimate_tokens(first), estimate_tokens(second)
    assert max(parts) <= estimate_tokens(first + second) <= sum(parts)


@given(texts)
def test_only_empty_text_is_free(text):
    assert (estimate_tokens(text) == 0) == (text == "")


@pytest.mark.parametrize("character", "e7жකक港🐉")
@pytest.mark.parametrize("repeats", [15, 63, 64, 65, 5000])
def test_long_text_costs_in_proportion(character, repeats):
    unit = character * 16
    assert estimate_tokens(unit * repeats) == estimate_tokens(unit) * repeats
