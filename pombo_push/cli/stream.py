"""`pombo-push stream`: the push stream's entry in Streamr's registry on Polygon."""

from __future__ import annotations

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pombo_push.console import JsonFlag, report
from pombo_push.errors import ConfigError

if TYPE_CHECKING:
    from coincurve import PrivateKey, PublicKey

    from pombo_push.chain import Chain
    from pombo_push.chain.changes import Planner
    from pombo_push.chain.wallet import Quote, Wallet

DEFAULT_PATH = "/push"
DEFAULT_MAX_COST = 2.0  # POL. It keeps a faulty or lying RPC from emptying the account under --yes.
MAX_KEY_FILE_BYTES = 1024

app = typer.Typer(help="Register and check the push stream on Polygon.", no_args_is_help=True)

OwnedStream = Annotated[
    str | None,
    typer.Argument(
        help="A stream id, or a /path under the owner's address. Default: PUSH_STREAM_ID, else /push.",
        show_default=False,
    ),
]
KeyFile = Annotated[
    Path | None, typer.Option(help="A file that holds the owner's private key in hex. Default: ask for it.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Send without asking.")]
MaxCost = Annotated[float, typer.Option(min=0, help="Send nothing that may cost more POL than this.")]


@app.command()
def create(
    stream: OwnedStream = None,
    owner_key_file: KeyFile = None,
    yes: Yes = False,
    max_cost: MaxCost = DEFAULT_MAX_COST,
    as_json: JsonFlag = False,
) -> None:
    """Register the push stream for this relay, or finish or mend one that exists."""
    from pombo_push.chain.changes import plan_create

    report(_carry_out(plan_create, stream, owner_key_file, yes, max_cost), as_json, _render_outcome)


@app.command()
def set_key(
    stream: OwnedStream = None,
    owner_key_file: KeyFile = None,
    yes: Yes = False,
    max_cost: MaxCost = DEFAULT_MAX_COST,
    as_json: JsonFlag = False,
) -> None:
    """Publish this relay's key on the stream, in place of the last one. Other metadata is kept."""
    from pombo_push.chain.changes import plan_set_key

    report(_carry_out(plan_set_key, stream, owner_key_file, yes, max_cost), as_json, _render_outcome)


@app.command()
def show(
    stream: Annotated[str | None, typer.Argument(help="Default: the stream that this relay serves.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say whether the stream on chain fits this relay. Exits with 1 if it does not."""
    import asyncio

    from pombo_push.chain import inspect_stream
    from pombo_push.protocol.ethereum import address_of

    chain, relay_key, configured = _relay()
    stream_id = _stream_id(stream or configured, address_of(relay_key))
    found = asyncio.run(inspect_stream(chain, stream_id, relay_key))
    report(asdict(found) | {"problems": found.problems}, as_json, _render_report)
    if found.problems:
        raise typer.Exit(1)


def _relay() -> tuple[Chain, PublicKey, str | None]:
    from pombo_push.chain import Chain
    from pombo_push.identity import load_identity
    from pombo_push.settings import load_settings

    settings = load_settings()
    # A key made on the spot, as in the wrong folder, is not one to publish.
    relay_key = load_identity(settings, create=False).relay_key.public_key
    return Chain(settings.polygon_rpc_urls, egress=settings.egress), relay_key, settings.push_stream_id


def _stream_id(text: str | None, default_owner: str) -> str:
    from pombo_push.chain.registries import canonical

    text = (text or DEFAULT_PATH).strip()
    if not re.fullmatch(r"(0[xX][0-9a-fA-F]{40}|[\w-]+(\.[\w-]+)+)?/[\w./-]+", text, re.ASCII):
        # Not quoted: it could be a key, pasted in the wrong place.
        raise ConfigError(
            "a stream id is an address or ENS name, then a /path of letters, digits and - _ . /"
        )
    return canonical(default_owner + text if text.startswith("/") else text)


def _owner_key(file: Path | None) -> PrivateKey:
    from pombo_push.protocol.ethereum import parse_private_key

    if file is None:
        text = typer.prompt("The owner's private key (not shown)", hide_input=True, err=True)
    else:
        try:
            with file.open("rb") as opened:
                data = opened.read(MAX_KEY_FILE_BYTES)
        except OSError as error:
            raise ConfigError(f"--owner-key-file cannot be read: {error.strerror}") from None
        text = data.decode(json.detect_encoding(data), "replace")  # PowerShell's `>` saves UTF-16.
    try:
        return parse_private_key(text)
    except ConfigError as error:
        raise ConfigError(f"the owner's key: {error}") from None


def _carry_out(
    plan: Planner, stream: str | None, key_file: Path | None, yes: bool, max_cost: float
) -> dict[str, Any]:
    # One event loop for each step: inside a loop, Ctrl-C would not end a prompt.
    from asyncio import run

    from pombo_push.chain.wallet import Wallet

    chain, relay_key, configured = _relay()
    wallet = Wallet(chain, _owner_key(key_file))
    stream_id = _stream_id(stream or configured, wallet.address)
    if not run(wallet.is_idle()):
        _say(f"Waiting for an earlier transaction of {wallet.address}")
        run(wallet.wait_until_idle())
    sent = []
    if changes := run(plan(chain, stream_id, wallet.address, relay_key)):
        quote = run(wallet.quote(changes))
        _agree(stream_id, wallet, quote, yes, max_cost)
        for transaction in quote.transactions:
            sent.append(run(wallet.send(transaction)))
            _say(f"Sent {sent[-1]}; waiting for its block")
            run(wallet.wait_until_mined(sent[-1]))
    return {"stream_id": stream_id, "transactions": sent, "served": stream_id == configured}


def _agree(stream_id: str, wallet: Wallet, quote: Quote, yes: bool, max_cost: float) -> None:
    from pombo_push.chain.wallet import WEI_PER_POL, pol

    _say(f"Stream {stream_id}")
    for number, transaction in enumerate(quote.transactions, 1):
        _say(f"  {number}. {transaction.change.summary}")
    _say(f"Cost: about {pol(quote.likely)}, at most {pol(quote.at_most)}, paid by {wallet.address}")
    if quote.at_most > max_cost * WEI_PER_POL:
        raise ConfigError(f"that is over the limit of {max_cost:g} POL. Try later, or raise --max-cost")
    if not yes:
        typer.confirm("Send?", abort=True, err=True)


def _say(line: str) -> None:
    typer.echo(line, err=True)


def _render_outcome(outcome: dict[str, Any]) -> str:
    stream_id = outcome["stream_id"]
    line = f"Done: {stream_id} is updated." if outcome["transactions"] else f"{stream_id} needs no change."
    return line if outcome["served"] else f"{line}\nTo serve it, set PUSH_STREAM_ID={stream_id}"


def _render_report(found: dict[str, Any]) -> str:
    rows = {"Stream": found["stream_id"]}
    if found["exists"]:
        subscribers = "this relay" if found["relay_subscribe"] else "not this relay"
        rows |= {
            "Key": found["key"] or "none",
            "Key's address": found["key_address"] or "none",
            "Publish": "everyone" if found["public_publish"] else "not everyone",
            "Subscribe": "everyone" if found["public_subscribe"] else subscribers,
        }
    verdict = [f"Problem: {problem}" for problem in found["problems"]] or ["The stream fits this relay."]
    return "\n".join([*(f"{name:<15}{value}" for name, value in rows.items()), "", *verdict])
