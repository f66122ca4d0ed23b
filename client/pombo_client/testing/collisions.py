"""Channels that share a tag, for testing false positives."""

from itertools import count

from pombo_client.channel import Channel


def colliding_channel(channel: Channel | str) -> Channel:
    """Another, open channel under the same tag."""
    channel = Channel.of(channel)
    others = (Channel(f"example.eth/chess-{number}-1") for number in count())
    return next(other for other in others if other.tag == channel.tag and other != channel)
