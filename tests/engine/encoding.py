"""Writes pairs with a kernel, and reads them back."""


def blocks_of(kernel, pairs):
    blocks = []
    writer = kernel.BlockWriter(blocks.append)
    writer.add_pairs(pairs)
    writer.flush()
    return blocks


def round_trip(kernel, pairs):
    return [pair for block in blocks_of(kernel, pairs) for pair in kernel.read_pairs(block)]


def text_of(kernel, pairs, tsv=True):
    chunks = []
    writer = kernel.TextWriter(chunks.append, tsv)
    writer.add_pairs(pairs)
    writer.flush()
    return b"".join(chunks).decode()
