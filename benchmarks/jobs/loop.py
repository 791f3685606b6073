from cartwheel import Data, Files, Sum

ROUNDS = 200


def Flow(lines: Files) -> Data:
    data = lines.read().map(lambda _, line: [(int(line), 0)])
    for _ in range(ROUNDS):
        data = data.map(lambda key, value: [(key, value + 1)]).reduce(Sum)
        data.collect(limit=1)
    return data
