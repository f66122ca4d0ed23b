"""The `pombo-client` command. Each subcommand imports what it needs, so that `tag` answers at once."""

import json
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from pombo_client.channel import Channel
from pombo_push.console import JsonFlag, report, run_command
from pombo_push.errors import ConfigError
from pombo_push.protocol.ethereum import address_of, parse_public_key
from pombo_push.protocol.pasted import MAX_SUBSCRIPTION_BYTES, read_subscription
from pombo_push.protocol.proof import DEFAULT_DIFFICULTY
from pombo_push.protocol.subscription import Subscription

if TYPE_CHECKING:
    from pombo_client.client import Client

T = TypeVar("T")

app = typer.Typer(
    help="Register devices with a Pombo push relay, wake them, and check for news.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _option(name: str, variable: str | None, text: str, metavar: str) -> Any:
    return typer.Option(name, envvar=variable, help=text, metavar=metavar, show_default=False)


StreamId = Annotated[str, typer.Argument(metavar="STREAM_ID", help="The channel's message stream.")]
StreamIds = Annotated[
    list[str], typer.Argument(metavar="STREAM_ID...", help="The channels' message streams.")
]
Gated = Annotated[bool, typer.Option("--gated", help="The channel is closed, gated or paid.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for the network.")]
EntryPoints = Annotated[
    list[str] | None,
    _option("--entry-point", "STREAMR_ENTRY_POINTS", "Default: the public Streamr network.", "ID@URL"),
]
PushStream = Annotated[
    str | None, _option("--push-stream", "PUSH_STREAM_ID", "Default: <relay address>/push.", "STREAM_ID")
]
RelayKey = Annotated[str | None, _option("--relay-key", "RELAY_PUBLIC_KEY", "The relay's public key.", "HEX")]
RelayAddress = Annotated[
    str | None,
    _option("--relay-address", "RELAY_ADDRESS", "Look its key up on chain, and pin it.", "ADDRESS"),
]
RpcUrls = Annotated[
    list[str] | None, _option("--rpc-url", "POLYGON_RPC_URLS", "Polygon nodes. Default: public ones.", "URL")
]
GraphKey = Annotated[
    str | None, _option("--graph-api-key", "GRAPH_API_KEY", "Ask The Graph if no node answers.", "KEY")
]
SubscriptionFile = Annotated[
    Path | None, _option("--subscription", None, "The subscription's JSON. Default: standard input.", "FILE")
]
_TIMEOUT = 20.0


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    import asyncio

    return asyncio.run(coroutine)


def _listed(values: list[str] | None) -> list[str]:
    return [item for value in values or () for item in value.replace(",", " ").split()]


def _chain_options(given: dict[str, Any]) -> dict[str, Any]:
    urls = _listed(given.get("rpc_urls"))
    return {"graph_api_key": given.get("graph_api_key"), **({"rpc_urls": urls} if urls else {})}


def _client(context: typer.Context, **options: Any) -> "Client":
    """A client made from the options that the commands share."""
    from pombo_client.client import Client

    given = context.params
    return Client(
        given["push_stream"],
        entry_points=",".join(_listed(given["entry_points"])) if given["entry_points"] else (),
        relay_key=given["relay_key"],
        relay_address=given["relay_address"],
        timeout=given["timeout"],
        **_chain_options(given),
        **options,
    )


def _subscription(file: Path | None) -> Subscription:
    if file is None or str(file) == "-":
        if file is None and sys.stdin.isatty():
            raise ConfigError("subscription: give --subscription FILE, or pipe its JSON in")
        return read_subscription(sys.stdin.buffer.read(MAX_SUBSCRIPTION_BYTES + 1))
    try:
        with file.open("rb") as opened:
            return read_subscription(opened.read(MAX_SUBSCRIPTION_BYTES + 1))
    except OSError as error:
        # The name is left out: it may be the subscription itself, given in place of its file.
        raise ConfigError(f"subscription: cannot read the file: {error.strerror}") from None


@app.command()
def tag(stream_id: StreamId, gated: Gated = False, as_json: JsonFlag = False) -> None:
    """Print a channel's tag."""
    report({"tag": Channel(stream_id, gated).tag}, as_json, lambda data: data["tag"])


@app.command("unregister", help="Stop a device's pushes for every channel under these channels' tags.")
@app.command("register", help="Have a device woken for these channels.")
def change_registration(
    context: typer.Context,
    stream_ids: StreamIds,
    subscription: SubscriptionFile = None,
    gated: Gated = False,
    entry_points: EntryPoints = None,
    push_stream: PushStream = None,
    relay_key: RelayKey = None,
    relay_address: RelayAddress = None,
    rpc_urls: RpcUrls = None,
    graph_api_key: GraphKey = None,
    timeout: Timeout = _TIMEOUT,
    as_json: JsonFlag = False,
) -> None:
    by_tag = {channel.tag: channel for channel in (Channel(text, gated) for text in stream_ids)}
    client, device = _client(context), _subscription(subscription)
    leaving = context.info_name == "unregister"

    async def send() -> None:
        await client.relay_key()
        async with client:
            for channel in by_tag.values():
                await (client.unregister if leaving else client.register)(device, channel)

    _run(send())
    kind = "unregistration" if leaving else "registration"
    report(
        {"sent": kind, "tags": list(by_tag)}, as_json, lambda _: f"sent the {kind} for {', '.join(by_tag)}"
    )


@app.command()
def wake(
    context: typer.Context,
    stream_id: StreamId,
    gated: Gated = False,
    keys: Annotated[bool, typer.Option("--keys", help="A silent request for the channel's keys.")] = False,
    difficulty: Annotated[
        int, typer.Option(envvar="POW_DIFFICULTY", help="The relay's.")
    ] = DEFAULT_DIFFICULTY,
    entry_points: EntryPoints = None,
    push_stream: PushStream = None,
    relay_key: RelayKey = None,
    relay_address: RelayAddress = None,
    timeout: Timeout = _TIMEOUT,
    as_json: JsonFlag = False,
) -> None:
    """Wake every device under a channel's tag. It needs no relay key."""
    channel, client = Channel(stream_id, gated), _client(context, difficulty=difficulty)

    async def send() -> dict[str, Any]:
        async with client:
            sent = await client.wake(channel, keys=keys)
        proof = {"pow": sent.pow, "nonce": sent.nonce, "epoch": sent.epoch}
        return {"sent": "wake", "tag": sent.tag, "channelType": sent.channel_type, **proof}

    report(_run(send()), as_json, "sent a {channelType} wake for {tag}".format_map)


@app.command()
def check(
    context: typer.Context,
    stream_id: StreamId,
    gated: Gated = False,
    since: Annotated[int, typer.Option(metavar="MS", help="Only a message after this time is news.")] = 0,
    account_key: Annotated[
        str | None,
        _option("--account-key", "POMBO_ACCOUNT_KEY", "Signs the read of a gated channel or inbox.", "HEX"),
    ] = None,
    storage_urls: Annotated[
        list[str] | None, _option("--storage-url", None, "Default: the stream's nodes on chain.", "URL")
    ] = None,
    rpc_urls: RpcUrls = None,
    graph_api_key: GraphKey = None,
    as_json: JsonFlag = False,
) -> None:
    """Ask a channel's storage nodes for news, as a woken device does."""
    from pombo_client.receiver import Receiver

    channel, receiver = Channel(stream_id, gated), Receiver(account_key, **_chain_options(context.params))
    receiver.follow(channel, since=since, storage_urls=_listed(storage_urls))
    news = _run(receiver.check(channel))
    message = news and {
        "timestamp": news.timestamp,
        "publisherId": news.publisher_id,
        "content": news.content,
    }
    # As JSON, a stranger's text cannot reach the terminal as an escape sequence.
    text = f"news: {json.dumps(message)}" if message else "no news"
    report({"news": message, "watermark": receiver.watermarks[channel]}, as_json, lambda _: text)


@app.command()
def relay(
    context: typer.Context,
    entry_points: EntryPoints = None,
    push_stream: PushStream = None,
    relay_key: RelayKey = None,
    relay_address: RelayAddress = None,
    rpc_urls: RpcUrls = None,
    graph_api_key: GraphKey = None,
    timeout: Timeout = _TIMEOUT,
    as_json: JsonFlag = False,
) -> None:
    """Find and check a relay's key. Given an entry point, also check that its stream has a neighbour."""
    client = _client(context)

    async def find() -> dict[str, str]:
        key = await client.relay_key()
        if entry_points:
            async with client:
                await client.connected()
        return {
            "relayKey": key,
            "relayAddress": address_of(parse_public_key(key)),
            "pushStream": client.push_stream,
        }

    lines = "relay key      {relayKey}\nrelay address  {relayAddress}\npush stream    {pushStream}"
    report(_run(find()), as_json, lines.format_map)


@app.command()
def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Stay up, with HTTP routes for tests.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --serve; 0 takes a free one.")] = 8300,
    as_json: JsonFlag = False,
) -> None:
    """Show one message's way through a relay, with nothing to set up."""
    from pombo_client.testing.extra import require_extra

    require_extra()
    from pombo_client.demo.server import serve_kit
    from pombo_client.demo.tour import show_tour

    _run(serve_kit(port, as_json) if serve else show_tour(as_json))


def main() -> None:
    run_command(app)
