"""The few ABI shapes that the registries' view functions take and give.

eth-abi would add 15 MB to every relay for one look at the chain, so it encodes only transactions, and is the
oracle in this module's tests. A reader raises ValueError for data that is not of its shape.
"""

from pombo_push.protocol.ethereum import keccak

_WORD = 32
_ADDRESS_BYTES = 20


def selector(signature: str) -> bytes:
    return keccak(signature.encode())[:4]


def encode_call(signature: str, stream_id: str | None = None, *numbers: int) -> bytes:
    """A call with no arguments, or with a stream id and then addresses or enums, given as numbers."""
    if stream_id is None:
        return selector(signature)
    text = stream_id.encode()
    words = (_WORD * (1 + len(numbers)), *numbers, len(text))
    return selector(signature) + b"".join(n.to_bytes(_WORD) for n in words) + text + bytes(-len(text) % _WORD)


def _slice(data: bytes, start: int, length: int) -> bytes:
    if start + length > len(data):
        raise ValueError("the result is cut short")
    return data[start : start + length]


def _number(data: bytes, at: int) -> int:
    return int.from_bytes(_slice(data, at, _WORD))


def _text(data: bytes, at: int) -> str:
    # Solidity does not check that a string is UTF-8, and anyone may register one.
    return _slice(data, at + _WORD, _number(data, at)).decode(errors="replace")


def read_numbers(data: bytes, count: int) -> list[int]:
    return [_number(data, index * _WORD) for index in range(count)]


def read_bool(data: bytes) -> bool:
    return bool(_number(data, 0))


def read_string(data: bytes) -> str:
    return _text(data, _number(data, 0))


def read_nodes(data: bytes) -> list[tuple[str, str]]:
    """The address and metadata of each entry in a `(address, string, uint256)[]`."""
    array = _number(data, 0)
    heads = array + _WORD
    nodes = []
    room = len(data)
    for index in range(_number(data, array)):
        node = heads + _number(data, heads + index * _WORD)
        text = node + _number(data, node + _WORD)
        room -= _number(data, text)
        if room < 0:  # Entries that all point at one long text would multiply the memory used.
            raise ValueError("the entries overlap")
        nodes.append(("0x" + _slice(data, node, _WORD)[-_ADDRESS_BYTES:].hex(), _text(data, text)))
    return nodes
