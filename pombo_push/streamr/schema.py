"""The part of Streamr's wire format (protocol 1.1) that this peer uses.

Field numbers, type names and method names are what other nodes expect. An embedded message is `bytes`
wherever we keep it or pass it on: that is the same on the wire, preserves fields that we do not know,
and does not pin the frame in which it came.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "1.1"
MAX_FRAME_BYTES = 1024 * 1024  # As official nodes.
MAX_CONTROL_BYTES = 64 * 1024  # Anything but a stream message. The largest is a key's worth of records.

LAYER_0 = "layer0"
HANDSHAKER = "system/handshaker"
CONNECTIVITY_CHECKER = "system/connectivity-checker"
CONNECTION_MANAGER = "system/connection-manager"
WEBSOCKET_CONNECTOR = "system/websocket-connector"
WEBRTC_CONNECTOR = "system/webrtc-connector"

Message = Any
"""An instance of one of the classes below, which are made at run time."""

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    bytes: _Field.TYPE_BYTES,
    str: _Field.TYPE_STRING,
    bool: _Field.TYPE_BOOL,
    "int32": _Field.TYPE_INT32,
    "int64": _Field.TYPE_INT64,
    "uint32": _Field.TYPE_UINT32,
}
_pool = descriptor_pool.DescriptorPool()


class _Optional(NamedTuple):
    """A field whose zero differs from its absence."""

    kind: Any


def _message(full_name: str, /, **fields: tuple[int, Any]) -> Any:
    """Each field is (number, kind). A kind is a scalar, a message class, `[kind]` or `_Optional(kind)`."""
    package, _, name = full_name.rpartition(".")
    file = descriptor_pb2.FileDescriptorProto(name=full_name, package=package, syntax="proto3")
    message = file.message_type.add(name=name)
    for field_name, (number, kind) in fields.items():
        field = message.field.add(name=field_name, number=number, label=_Field.LABEL_OPTIONAL)
        if isinstance(kind, list):
            field.label, kind = _Field.LABEL_REPEATED, kind[0]
        elif isinstance(kind, _Optional):
            field.oneof_index, kind = len(message.oneof_decl), kind.kind
            message.oneof_decl.add(name=f"has_{field_name}")
        if kind in _SCALARS:
            field.type = _SCALARS[kind]
            continue
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind.DESCRIPTOR.full_name}"
        if kind.DESCRIPTOR.file.name not in file.dependency:
            file.dependency.append(kind.DESCRIPTOR.file.name)
    _pool.Add(file)
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(full_name))


def type_url(message_class: Any) -> str:
    return f"type.googleapis.com/{message_class.DESCRIPTOR.full_name}"


def pack(message: Message) -> Message:
    return Packed(type_url=type_url(message), value=message.SerializeToString())


@dataclass(frozen=True, slots=True)
class Method:
    """With no response it is a notification."""

    name: str
    request: Any
    response: Any = None


class RpcError(IntEnum):
    UNKNOWN_METHOD = 2
    SERVER = 4


class HandshakeError(IntEnum):
    DUPLICATE = 0
    WRONG_TARGET = 1
    VERSION = 2


class RouteError(IntEnum):
    NO_TARGETS = 0
    DUPLICATE = 1


class Operation(IntEnum):
    FIND = 0
    FETCH = 1
    DELETE = 2


# Frames

Packed = _message("wire.Packed", type_url=(1, str), value=(2, bytes))
Time = _message("wire.Time", seconds=(1, "int64"), nanos=(2, "int32"))
Server = _message("wire.Server", port=(1, "uint32"), host=(2, str), tls=(3, bool))
Descriptor = _message(
    "dht.PeerDescriptor",
    node_id=(1, bytes),
    browser=(2, bool),
    websocket=(5, Server),
    region=(6, "uint32"),
    ip=(7, "uint32"),
)
Header = _message("wire.Header", key=(1, str), value=(2, str))
Rpc = _message(
    "wire.Rpc", headers=(1, [Header]), body=(2, Packed), id=(3, str), error=(4, _Optional("int32"))
)
Hello = _message("wire.Hello", source=(1, bytes), target=(2, bytes), version=(3, str), application=(4, str))
Welcome = _message(
    "wire.Welcome", source=(1, bytes), error=(2, _Optional("int32")), version=(3, str), application=(4, str)
)
Check = _message("wire.Check", port=(1, "uint32"), tls=(2, bool), host=(3, str), self_signed=(4, bool))
Checked = _message(
    "wire.Checked", host=(1, str), nat=(2, str), websocket=(3, Server), ip=(4, "uint32"), version=(5, str)
)
Search = _message("wire.Search", session=(1, str), operation=(2, "int32"))
Frame = _message(
    "wire.Frame",
    id=(1, str),
    source=(2, bytes),
    target=(3, bytes),
    service=(4, str),
    rpc=(5, Rpc),
    check=(6, Check),
    checked=(7, Checked),
    hello=(8, Hello),
    welcome=(9, Welcome),
    search=(10, Search),
)

# Connections

LOCK = Method(
    "lockRequest",
    _message("dht.LockRequest", name=(1, str)),
    _message("dht.LockResponse", accepted=(1, bool)),
)
UNLOCK = Method("unlockRequest", _message("dht.UnlockRequest", name=(1, str)))
DISCONNECT = Method("gracefulDisconnect", _message("dht.DisconnectNotice", leaving=(1, bool)))
SET_PRIVATE = Method("setPrivate", _message("dht.SetPrivateRequest", private=(1, bool)))
DIAL_ME = Method("requestConnection", _message("dht.WebsocketConnectionRequest"))
OFFER_ME = Method("requestConnection", _message("dht.WebrtcConnectionRequest"))
OFFER = Method("rtcOffer", _message("dht.RtcOffer", sdp=(1, str), connection=(2, str)))
ANSWER = Method("rtcAnswer", _message("dht.RtcAnswer", sdp=(1, str), connection=(2, str)))
CANDIDATE = Method("iceCandidate", _message("dht.IceCandidate", line=(1, str), connection=(3, str)))

# Contacts, in both layers

PING = Method("ping", _message("dht.PingRequest", id=(1, str)), _message("dht.PingResponse", id=(1, str)))
CLOSEST = Method(
    "getClosestPeers",
    _message("dht.ClosestPeersRequest", target=(1, bytes), id=(2, str)),
    _message("dht.ClosestPeersResponse", peers=(1, [bytes]), id=(2, str)),
)
RING = Method(
    "getClosestRingPeers",
    _message("dht.ClosestRingPeersRequest", target=(1, bytes), id=(2, str)),
    _message("dht.ClosestRingPeersResponse", left=(1, [bytes]), right=(2, [bytes]), id=(3, str)),
)
LEAVE = Method("leaveNotice", _message("dht.LeaveNotice"))

# Routing

Parcel = _message(
    "dht.RouteMessageWrapper",
    id=(1, str),
    source=(2, bytes),
    target=(3, bytes),
    frame=(4, bytes),
    reachable_through=(5, [bytes]),
    path=(6, [bytes]),
    first_hops=(7, [str]),
)
Receipt = _message("dht.RouteMessageAck", id=(1, str), error=(2, _Optional("int32")))
ROUTE = Method("routeMessage", Parcel, Receipt)
FORWARD = Method("forwardMessage", Parcel, Receipt)
SEARCH = Method("routeRequest", Parcel, Receipt)

# The store

Entry = _message(
    "wire.Entry",
    key=(1, bytes),
    data=(2, bytes),
    creator=(3, bytes),
    created=(4, Time),
    stored=(5, Time),
    ttl_ms=(6, "uint32"),
    stale=(7, bool),
    deleted=(8, bool),
)
REPORT = Method(
    "sendResponse",
    _message(
        "dht.RecursiveOperationResponse",
        closest=(1, [bytes]),
        entries=(2, [Entry]),
        last=(3, bool),
        path=(4, [bytes]),
    ),
)
STORE = Method(
    "storeData",
    _message(
        "dht.StoreDataRequest",
        key=(1, bytes),
        data=(2, bytes),
        creator=(3, bytes),
        created=(4, Time),
        ttl_ms=(5, "uint32"),
    ),
    _message("dht.StoreDataResponse"),
)
REPLICATE = Method("replicateData", _message("dht.ReplicateDataRequest", entry=(1, Entry)))
FETCH_FOR_ME = Method(
    "externalFetchData",
    _message("dht.ExternalFetchDataRequest", key=(1, bytes)),
    _message("dht.ExternalFetchDataResponse", entries=(1, [Entry])),
)
STORE_FOR_ME = Method(
    "externalStoreData",
    _message("dht.ExternalStoreDataRequest", key=(1, bytes), data=(2, bytes)),
    _message("dht.ExternalStoreDataResponse", storers=(1, [bytes])),
)

# The stream

MessageId = _message(
    "wire.MessageId",
    stream=(1, bytes),
    partition=(2, "int32"),
    timestamp=(3, "int64"),
    sequence=(4, "int32"),
    publisher=(5, bytes),
    chain=(6, bytes),
)
Reference = _message("wire.Reference", timestamp=(1, "int64"), sequence=(2, "int32"))
GroupKey = _message("wire.GroupKey", id=(1, bytes), data=(2, bytes))
Content = _message("wire.Content", data=(1, bytes), next_key=(5, GroupKey))
StreamMessage = _message(
    "StreamMessage",
    id=(1, MessageId),
    previous=(2, Reference),
    signature=(3, bytes),
    signature_type=(4, "int32"),
    content=(5, Content),
)
DELIVER = Method("sendStreamMessage", StreamMessage)
BEFRIEND = Method(
    "handshake",
    _message(
        "StreamPartHandshakeRequest",
        part=(1, str),
        id=(2, str),
        neighbour_ids=(4, [bytes]),
        in_place_of=(5, bytes),
    ),
    _message("StreamPartHandshakeResponse", accepted=(1, bool), id=(2, str), also=(3, bytes)),
)
INTERLEAVE = Method(
    "interleaveRequest",
    _message("InterleaveRequest", newcomer=(1, bytes)),
    _message("InterleaveResponse", accepted=(1, bool)),
)
_Update = _message("NeighborUpdate", part=(1, str), remove_me=(2, bool), neighbours=(3, [bytes]))
UPDATE = Method("neighborUpdate", _Update, _Update)
LEAVE_STREAM = Method(
    "leaveStreamPartNotice", _message("LeaveStreamPartNotice", part=(1, str), was_listed=(2, bool))
)
