"""Why a message is dropped."""

from enum import StrEnum

from pombo_push.errors import PomboError


class Reason(StrEnum):
    """The fixed vocabulary of metrics, events and `/admin/ingest`."""

    TOO_LARGE = "too_large"
    BAD_SIGNATURE = "bad_signature"
    NOT_JSON = "not_json"
    MALFORMED = "malformed"
    UNKNOWN_TYPE = "unknown_type"
    BAD_TAG = "bad_tag"
    BAD_PROOF = "bad_proof"
    WRONG_EPOCH = "wrong_epoch"
    NOT_SEALED = "not_sealed"
    BAD_ENVELOPE = "bad_envelope"
    CANNOT_OPEN = "cannot_open"
    BAD_SUBSCRIPTION = "bad_subscription"
    ENDPOINT_NOT_ALLOWED = "endpoint_not_allowed"
    STALE = "stale"
    DUPLICATE = "duplicate"
    FULL = "full"
    FLOODED = "flooded"


class Refused(PomboError):
    """Input that breaks the protocol. The text names the field and never quotes the input."""

    def __init__(self, reason: Reason, explanation: str) -> None:
        super().__init__(explanation)
        self.reason = reason
