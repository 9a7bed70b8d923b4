"""Random numbers, tested by their distributions."""

import math

import torch
from torch.nn import functional as F

from tests.support.building import Function, build, spec

COUNT = 20_000
WEIGHTS = torch.tensor([0.1, 0.2, 0.0, 0.7])


def draws(w, x):
    weights = x[:, None] * w.weights
    return {
        "uniform": torch.rand_like(x),
        "other uniform": torch.rand(x.shape[0]),
        "normal": torch.normal(x * 3, 2.0),
        "exponential": torch.empty_like(x).exponential_(2),
        "integers": torch.randint(-3, 4, x.shape),
        "dropout": F.dropout(x, 0.25),
        "multinomial": torch.multinomial(weights, 1)[:, 0],
        "with replacement": torch.multinomial(weights, 2, True)[:, 1],
        "gumbel": F.gumbel_softmax(weights.log(), hard=True).argmax(-1),
        "order": torch.randperm(50),
    }


def build_draws(folder, target):
    inputs = [spec("float32", "n", values=(1, 2))]
    return build(
        folder, Function(draws, weights=WEIGHTS), inputs, {"n": COUNT}, target, as_one_file=True, verifies=True
    )


def check_distributions(found):
    """Each bound is passed by chance about once in 100,000 times."""

    def is_uniform(shares):
        return (shares.double().sort()[0] - torch.arange(COUNT) / COUNT).abs().max() < 2.5 / COUNT**0.5

    def has_shares(numbers, shares):
        return (numbers.bincount() / COUNT - shares).abs().max() < 2.3 / COUNT**0.5

    first, second = found["uniform"], found["other uniform"]
    assert is_uniform(first) and is_uniform(second) and first.min() >= 0 and first.max() < 1
    assert is_uniform((first + second) % 1) and is_uniform((first - first.roll(1)) % 1)
    assert is_uniform((1 + torch.erf((found["normal"] - 3) / 2 / math.sqrt(2))) / 2)
    assert is_uniform(torch.exp(-2 * found["exponential"]))
    assert has_shares(found["integers"] + 3, torch.full([7], 1 / 7))
    assert has_shares((found["dropout"] * 0.75).round().long(), torch.tensor([0.25, 0.75]))
    for name in ("multinomial", "with replacement", "gumbel"):
        assert has_shares(found[name], WEIGHTS) and 2 not in found[name], name
    assert sorted(found["order"].tolist()) == list(range(50)) != found["order"].tolist()


def check_seeds(model):
    def call():
        return {name: torch.from_numpy(x) for name, x in model(torch.ones(COUNT).numpy()).items()}

    first, second = call(), call()
    model.seed(2**64 - 1)
    seeded = call()
    for found in (first, second, seeded):
        check_distributions(found)
    assert all(
        (a["uniform"] == b["uniform"]).sum() < 3 for a, b in ((first, second), (first, seeded), (second, seeded))
    )
    saved, following = model.save_state(), call()
    model.reset()
    assert torch.equal(call()["normal"], seeded["normal"])
    model.seed(0)
    assert torch.equal(call()["normal"], first["normal"])
    model.restore_state(saved)
    assert torch.equal(call()["normal"], following["normal"])
