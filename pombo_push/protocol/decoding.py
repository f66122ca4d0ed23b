"""Turns a stranger's JSON into a typed record, or into a refusal."""

from typing import TypeVar

import msgspec

from pombo_push.protocol.refusal import Reason, Refused

T = TypeVar("T")


def decode(
    decoder: msgspec.json.Decoder[T], data: bytes | str, reason: Reason, not_json: Reason | None = None
) -> T:
    """Decode `data`, refusing a wrong shape for `reason`, and broken JSON for `not_json` if given."""
    try:
        return decoder.decode(data)
    except msgspec.ValidationError as error:
        # msgspec names our field and the JSON type that it met, not the value.
        raise Refused(reason, str(error)) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise Refused(not_json or reason, "not valid JSON") from None
