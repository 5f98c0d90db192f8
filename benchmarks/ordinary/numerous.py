"""Programs of many tensors, layers or steps. Ten times as many should cost ten times as much."""

from typing import Any

from ordinary.kit import Kit, Step, habit


@habit(count=1000)
def ragged_cat(kit: Kit, count: int) -> Step:
    stock = [kit.normal(rows, 16) for rows in range(1, 60)]

    def joined() -> Any:
        return kit.t.cat([stock[n] for n in kit.rng.integers(0, 59, count).tolist()]).numpy()[-1]

    return joined


@habit(count=320)
def pad_sequence(kit: Kit, count: int) -> Step:
    stock, pad = [kit.normal(rows, 32) for rows in range(1, 80)], kit.nn.utils.rnn.pad_sequence
    return lambda: pad([stock[n] for n in kit.rng.integers(0, 79, count).tolist()]).numpy()[3, -1]


@habit(count=1000)
def adam_over_many(kit: Kit, count: int) -> Step:
    parameters = [kit.normal(kit.between(2, 40), 24).requires_grad_() for _ in range(count)]
    return kit.training(parameters, lambda: sum(x.square().mean() for x in parameters))


@habit(count=100)
def deep_transformer(kit: Kit, count: int) -> Step:
    layer = kit.nn.TransformerEncoderLayer
    model = kit.model(*(layer(32, 4, 64, 0, batch_first=True) for _ in range(count)))
    x, target = kit.normal(4, 16, 32), kit.normal(4, 16, 32)
    return kit.training(model.parameters(), lambda: (kit.nn.Sequential(*model)(x) * target).mean())


@habit(count=400)
def long_gru(kit: Kit, count: int) -> Step:
    [gru], x = kit.model(kit.nn.GRU(24, 64)), kit.normal(count, 8, 24)
    return kit.training(gru.parameters(), lambda: gru(x)[0].square().mean())


@habit(count=30)
def tangled_views(kit: Kit, count: int) -> Step:
    start, orders = (
        kit.normal(6, 10, 14, 15),
        [kit.rng.permutation(4).tolist() for _ in range(count)],
    )

    def tangled() -> float:
        x = start
        for order in orders:
            x = x.permute(order).reshape(start.shape) + 1
            x[1:4, ::2] = x[0, ::2] * 0.5
        return (x * start).mean().item()

    return tangled
