"""Squeeze a language model's activations, or its keys and values, through a few scores.

python examples/language_model.py [CONTEXTS]    (how many of 128 tokens to fit on; 160)

Needs the extras `gpu` and `examples`, and downloads distilgpt2. The text is Python's own manual.
"""

import sys
from functools import partial
from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from quadpca import QuadraticPCA

CONTEXT = 128
WIDTH = 768


def load():
    """The model, and the tokens of a text in shuffled rows of one context each."""
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", model_max_length=10**9)
    lines = dict.fromkeys(line.strip() for text in topics.values() for line in text.splitlines())
    tokens = torch.tensor(tokenizer(" ".join(" ".join(lines).split()))["input_ids"])
    rows = tokens[: len(tokens) // CONTEXT * CONTEXT].view(-1, CONTEXT)
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    return model, rows[np.random.default_rng(0).permutation(len(rows))]


def activations(model):
    """What the third block passes to the fourth: the layer, and the columns of its output."""
    return [(model.transformer.h[2], slice(0, WIDTH))]


def keys_and_values(model):
    """In every block. A cache that kept their scores would hold q numbers in place of 1,536."""
    return [(block.attn.c_attn, slice(WIDTH, 3 * WIDTH)) for block in model.transformer.h]


@torch.no_grad()
def run(model, tokens, places, changes, step):
    """`step` of each batch, with the output at each place passed through its change."""

    def hook(columns, change):
        def replace(_layer, _inputs, output):
            values = output[0] if isinstance(output, tuple) else output
            values[..., columns] = change(values[..., columns])

        return replace

    pairs = zip(places, changes, strict=True)
    hooks = [
        layer.register_forward_hook(hook(columns, change)) for (layer, columns), change in pairs
    ]
    results = [step(batch) for batch in tokens.split(8)]
    for each in hooks:
        each.remove()
    return results


def record(model, tokens, places):
    """For each place, a matrix with a row for each token."""
    seen = [[] for _ in places]

    def keep(kept, values):
        kept.append(values.clone())
        return values

    keepers = [partial(keep, kept) for kept in seen]
    run(model, tokens, places, keepers, lambda batch: model.transformer(batch)[0].shape)
    return [torch.cat(kept).flatten(0, 1) for kept in seen]


def perplexity(model, tokens, places=(), changes=()):
    losses = run(model, tokens, places, changes, lambda batch: model(batch, labels=batch).loss)
    return torch.stack(losses).mean().exp().item()


def by_pca(layer):
    return lambda values: layer.decode(layer.transform(values), 0)


if __name__ == "__main__":
    n_contexts = int(sys.argv[1]) if len(sys.argv) > 1 else 160
    model, tokens = load()
    test, train = tokens[:8], tokens[8 : 8 + n_contexts]
    print(f"whole model: {perplexity(model, test):.0f}")
    for choose in (activations, keys_and_values):
        places = choose(model)
        layers = [QuadraticPCA(32).fit(X).to_torch() for X in record(model, train, places)]
        pca = perplexity(model, test, places, map(by_pca, layers))
        quadratic = perplexity(model, test, places, layers)
        print(f"{choose.__name__}: PCA {pca:.0f}, quadratic {quadratic:.0f}")
