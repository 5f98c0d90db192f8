"""Programs that loop, put things in order, touch single elements, or keep state beside `jit`."""

from typing import Any

from ordinary.kit import Kit, Step, habit


@habit()
def packed_lstm(kit: Kit) -> Step:
    [lstm] = kit.model(kit.nn.LSTM(48, 96, bidirectional=True, batch_first=True))

    def loss() -> Any:
        lengths = [kit.between(5, 60) for _ in range(24)]
        padded, pack = kit.normal(24, max(lengths), 48), kit.nn.utils.rnn.pack_padded_sequence
        return lstm(pack(padded, lengths, True, enforce_sorted=False))[1][0].square().mean()

    return kit.training(lstm.parameters(), loss)


@habit()
def nucleus_sampling(kit: Kit) -> Step:
    logits = kit.normal(1, 32_000) * 3

    def kept() -> Any:
        ranked, tokens = logits.sort(descending=True)
        is_kept = ranked.softmax(-1).cumsum(-1) < 0.5
        return tokens[is_kept][:20].tolist()

    return kept


@habit()
def nearest_neighbours(kit: Kit) -> Step:
    points, labels = kit.normal(5000, 32), kit.integers(10, 5000)
    return lambda: labels[(kit.normal(64, 32) @ points.T).topk(7).indices].sum().item()


@habit()
def medians(kit: Kit) -> Step:
    return lambda: kit.normal(kit.between(20_000, 60_000)).median().item()


@habit()
def q_learning(kit: Kit) -> Step:
    table = kit.t.zeros(64, 4)

    def episode() -> float:
        for (state, following), reward in zip(
            kit.rng.integers(0, 64, (200, 2)).tolist(), kit.array(200).tolist(), strict=True
        ):
            action = table[state].argmax().item()
            target = reward + 0.9 * table[following].max()
            table[state, action] += 0.1 * (target - table[state, action])
        return table.sum().item()

    return episode


@habit()
def edit_distance(kit: Kit) -> Step:
    def distance() -> int:
        a, b = kit.integers(4, 15), kit.integers(4, 15)
        costs = kit.t.arange(16)[:, None] + kit.t.arange(16)
        for i in range(15):
            for j in range(15):
                swap = costs[i, j] + (a[i] != b[j])
                costs[i + 1, j + 1] = min(swap, costs[i, j + 1] + 1, costs[i + 1, j] + 1)
        return int(costs[-1, -1])

    return distance


@habit()
def jit_over_a_vocabulary(kit: Kit) -> Step:
    numbers = {f"word{n}": n % 500 for n in range(100_000)}
    [embed], tokens = kit.model(kit.nn.Embedding(500, 64)), kit.integers(500, 32, 20)

    def pooled(tokens: Any) -> Any:
        with kit.t.no_grad():
            return (embed(tokens) * (tokens != numbers["word7"])[..., None]).mean()

    run = kit.jit(pooled)
    return lambda: [run(tokens).item() for _ in range(20)]


@habit()
def jit_over_many_sizes(kit: Kit) -> Step:
    first, second = kit.model(kit.nn.Linear(64, 128), kit.nn.Linear(128, 10))
    batches = [kit.normal(rows, 64) for rows in range(2, 200)]

    def scored(x: Any) -> Any:
        with kit.t.no_grad():
            return second(first(x).relu()).log_softmax(-1).sum() / x.shape[0]

    run = kit.jit(scored)
    return lambda: [run(batches[kit.between(0, 197)]).item() for _ in range(20)]
