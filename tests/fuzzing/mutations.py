"""Ways to damage a valid file. Each takes a `random.Random` and bytes, and returns bytes.

Damage to raw bytes seldom gets past a checksum or a length, so most of these know a format's outer layers.
"""

import copy
import gzip
import io
import json
import pickle
import pickletools
import zipfile

from autoflow.graph.tensorflow import OP_TYPES, schema

SMALL = [0, 1, -1, 2, -2, 3, 4, 5, 7, 8, 9, 14, 19, 32, 33, 127, 128, 255, 256]
LARGE = [2**31 - 1, -(2**31), 2**32, 2**40, 2**58, 2**61, 2**62, 2**63 - 1, -(2**63), 2**64, 10**30]


def number(random):
    return random.choice(LARGE if random.random() < 0.3 else SMALL)


def rearranged(random, items, newcomer):
    """A list or a bytearray with a short stretch dropped, repeated, moved or replaced."""
    start = random.randint(0, len(items))
    end, place = start + random.choice([1, 1, 1, 2, 4, 16]), random.randint(0, len(items))
    before, stretch, after = items[:start], items[start:end], items[end:]
    return random.choice([
        before + after,
        before + stretch * random.choice([2, 2, 40]) + after,
        items[:place] + stretch + items[place:],
        items[:place] + stretch + items[place + len(stretch) :],
        before + newcomer + items[start:],
        before + newcomer + items[start + len(newcomer) :],
    ])  # fmt: skip


def raw(random, data):
    if not data or random.random() < 0.05:
        return data[: random.randint(0, len(data))]
    place, width = random.randrange(len(data)), random.choice([1, 1, 2, 4, 8])
    word = (number(random) % 256**width).to_bytes(width, random.choice(["little", "little", "big"]))
    return random.choice([
        data[:place] + bytes([data[place] ^ 1 << random.randrange(8)]) + data[place + 1 :],
        data[:place] + word + data[place + width :],
        rearranged(random, data, random.randbytes(width)),
    ])  # fmt: skip


def text(random, data):
    return rearranged(random, data, random.choice([*"abijkZ,.-> 0é{", "...", "->"]).encode())


def gzipped(random, data):
    return raw(random, gzip.compress(data, mtime=0))


def _places(tree):
    """Each container in a JSON value, with each of its keys."""
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from _places(tree[key])


def _json(random, data):
    root = [json.loads(data)]
    places = list(_places(root))
    (parent, key), (other_parent, other_key) = random.choice(places), random.choice(places)
    value, other = parent[key], copy.deepcopy(other_parent[other_key])
    if isinstance(value, list) and random.random() < 0.7:
        parent[key] = rearranged(random, value, [random.choice([number(random), other])])
    elif isinstance(parent, dict) and random.random() < 0.3:
        parent[str(other_key)] = parent.pop(key)
    else:
        parent[key] = random.choice([number(random), number(random), other, other, [value], None, True, 0.5, "", {}])
    return json.dumps(root[0]).encode()


def safetensors_header(random, data):
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    metadata = header.get("__metadata__") or {}
    if "autoflow.structure" in metadata and random.random() < 0.5:
        metadata["autoflow.structure"] = _json(random, metadata["autoflow.structure"]).decode()
        changed = json.dumps(header).encode()
    else:
        changed = _json(random, data[8:end])
    return len(changed).to_bytes(8, "little") + changed + data[end:]


def _pickle(random, data):
    operations = list(pickletools.genops(data))
    starts = [start for *_, start in operations]
    pieces = [data[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    literal = pickle.dumps(random.choice([number(random)] * 4 + [None, "", "U9", b"x", ()]), 3)[2:-1]
    if random.random() < 0.4:
        return b"".join(rearranged(random, pieces, [random.choice([literal, random.choice(pieces)])]))
    # One operation for another of its kind leaves the stack in order, so that the rest of the pickle runs.
    place = random.randrange(len(pieces))
    kind = operations[place][0]
    alike = [piece for piece, (other, *_) in zip(pieces, operations, strict=True) if other is kind]
    earlier = pickle.BINGET + bytes([random.randint(0, min(255, place // 3))])
    pushes = not kind.stack_before and len(kind.stack_after) == 1
    pieces[place] = random.choice([random.choice(alike), *[literal, literal, earlier] * pushes])
    return b"".join(pieces)


def _zipped(data, change, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(stream, "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), change(name, source.read(name)), compression)
    return stream.getvalue()


def zipped_pickle(random, data):
    change = random.choice([_pickle, _pickle, _pickle, raw])
    return _zipped(data, lambda name, member: change(random, member) if name.endswith(".pkl") else member)


def zipped_again(random, data):
    compression = random.choice([zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
    return raw(random, _zipped(data, lambda _, member: member, compression))


def _fields(message):
    """Each field that is set, at any depth, with its message."""
    for field, value in message.ListFields():
        yield message, field.name
        if field.message_type:
            for part in value if hasattr(value, "add") else [value]:
                yield from _fields(part)


def _like(random, value, others):
    """A scalar of the same type, to take a field's place."""
    match value:
        case bool():
            return not value
        case int():
            return random.choice([number(random), number(random), value + 1, value - 1, -value])
        case float():
            return random.choice([0.0, -1.0, 1e30, float("inf"), float("nan")])
        case bytes() if len(value) % 4 == 0 and value and not value.isalpha():
            place, word = 4 * random.randrange(len(value) // 4), (number(random) % 2**32).to_bytes(4, "little")
            return value[:place] + word + value[place + 4 :]
    return random.choice([other for other in others if type(other) is type(value)] + [value[1:], value * 2])


def graph_def_field(random, data):
    graph = schema.graph_def_class().FromString(data)
    node = random.choice([*graph.node, *[graph.node[-1]] * 2])
    if random.random() < 0.1:
        node.op = random.choice([name for name, kind in OP_TYPES.items() if len(kind.inputs) == len(node.input)])
        return graph.SerializeToString()
    message, name = random.choice([pair for pair in _fields(node) if pair[1] not in ("name", "key")])
    value = getattr(message, name)
    others = [b"SAME", b"VALID", b"EXPLICIT", b"NCHW", b"helper", b"variable", b"assign"]
    others += [form.format(other.name) for other in graph.node for form in ("{}", "{}", "{}:1", "^{}")]
    if isinstance(value, int | float | str | bytes):
        setattr(message, name, _like(random, value, others))
    elif hasattr(value, "extend"):
        items = list(map(copy.deepcopy, value))
        place = random.randrange(len(items))
        if hasattr(value, "add") or random.random() < 0.3:
            items = rearranged(random, items, [])
        else:
            items[place] = _like(random, items[place], others)
        del value[:]
        value.extend(items)
    else:
        message.ClearField(name)
    return graph.SerializeToString()


def graph_def_constant(random, data):
    """A constant that is sound in itself, but has another shape than its readers expect."""
    graph = schema.graph_def_class().FromString(data)
    tensor = random.choice([entry.value.tensor for node in graph.node for entry in node.attr if entry.key == "value"])
    sizes = [dimension.size for dimension in tensor.tensor_shape.dim]
    sizes = rearranged(random, sizes, [random.choice([0, 0, 1, 2, 3, 7])])[:6]
    del tensor.tensor_shape.dim[:]
    for size in sizes:
        tensor.tensor_shape.dim.add(size=size)
    tensor.tensor_content = b""
    tensor.int_val[:] = tensor.int64_val[:] = [random.choice([*SMALL[:8], 2**31 - 1])] * all(sizes)
    return graph.SerializeToString()
