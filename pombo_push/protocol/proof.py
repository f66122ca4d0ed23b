"""The proof of work on a wake: hashcash over Keccak, bound to a tag and a ten-second epoch."""

from sha3 import keccak_256

from pombo_push.protocol.ethereum import keccak
from pombo_push.protocol.refusal import Reason, Refused
from pombo_push.protocol.tags import Tag

EPOCH_MS = 10_000
DEFAULT_DIFFICULTY = 4
MAX_NONCE = 2**53 - 1
"""Larger integers do not survive a JavaScript reader."""


def epoch_at(now_ms: int) -> int:
    return now_ms // EPOCH_MS


def proof_of(tag: Tag, epoch: int, nonce: int) -> str:
    return "0x" + keccak(f"{tag}:{epoch}:{nonce}".encode()).hex()


def check_proof(tag: Tag, epoch: int, nonce: int, proof: str, *, difficulty: int, now_ms: int) -> None:
    """Raise `Refused` unless the proof is right, hard enough, and from this epoch or one beside it."""
    if not proof.startswith("0" * difficulty, 2) or proof != proof_of(tag, epoch, nonce):
        raise Refused(Reason.BAD_PROOF, f"pow is not the Keccak of tag:epoch:nonce with {difficulty} zeros")
    if abs(epoch - epoch_at(now_ms)) > 1:
        raise Refused(Reason.WRONG_EPOCH, "the proof's epoch is not near ours; one of the clocks is off")


def find_nonce(tag: Tag, epoch: int, nonces: range, difficulty: int) -> int | None:
    """The first of `nonces` that makes a proof. The caller picks the range, and so how long this runs."""
    template = f"{tag}:{epoch}:%d".encode()
    largest = (16 ** (64 - difficulty) - 1).to_bytes(32)
    for nonce in nonces:
        if keccak_256(template % nonce).digest() <= largest:
            return nonce
    return None
