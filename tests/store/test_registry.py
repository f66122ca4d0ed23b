import os
import random
from collections import Counter

import nacl.bindings
import pytest
from coincurve import PrivateKey

from pombo_push.errors import ConfigError
from pombo_push.protocol.subscription import ApnsToken, FcmToken, parse_subscription
from pombo_push.store.keyring import Keyring, derive
from pombo_push.store.records import HEADER, History, Shelf, Written, service_of
from pombo_push.store.store import Store
from tests.support.messages import TAG, browser_subscription

KEY = PrivateKey(b"k" * 32)
NEW, PROVEN = History(100, 100), History(100, 100, 100)


async def write(store, token, history=NEW, *, tag=TAG, at=0, message=True):
    fingerprint = os.urandom(16) if message else b""
    return (await store.registry.write([store.registry.row(tag, FcmToken(token), history, fingerprint, at)]))[
        1
    ][0]


async def contents(store):
    return {
        device.subscription.token: device.history
        async for _, page in store.registry.walk()
        for device in page
    }


async def test_a_refresh_keeps_the_first_day_and_the_last_success_and_clears_strikes(store):
    assert await write(store, "a", History(100, 100, 120, 2, 999)) is Written.ADDED
    assert await write(store, "a", History(130, 130)) is Written.REFRESHED
    assert await write(store, "a", History(90, 95)) is Written.REFRESHED
    assert await contents(store) == {"a": History(90, 130, 120)}


async def test_a_replayed_unregistration_spares_a_later_registration(store):
    steps = [(NEW, 1000), (None, 2000), (NEW, 3000), (None, 2000)]
    results = [await write(store, "a", history, at=at) for history, at in steps]
    assert results == [Written.ADDED, Written.REMOVED, Written.ADDED, Written.STALE]
    assert await write(store, "a", None, at=2500) is Written.STALE  # Withheld, and played only now.
    assert await write(store, "a", None, at=4000) is Written.REMOVED
    assert await write(store, "a", NEW, at=3000) is Written.STALE
    assert await contents(store) == {}


async def test_at_capacity_unproven_devices_make_room_and_proven_ones_never_do(store):
    small = Store(store.database.client, KEY, 60)
    for number in range(50):
        await write(small, f"proven{number}", PROVEN, tag=f"0x{number % 3:02x}")
    for number in range(300):
        assert await write(small, f"junk{number}", tag=f"0x{number % 5:02x}") is Written.ADDED
    kept = await contents(small)
    assert len(kept) == 60
    assert {"junk299", *(f"proven{number}" for number in range(50))} <= kept.keys()

    for token in [token for token in kept if token.startswith("junk")]:
        assert await write(small, token, PROVEN, tag=f"0x{int(token[4:]) % 5:02x}") is Written.REFRESHED
    assert await write(small, "newcomer") is Written.FULL
    assert (await contents(small)).keys() == kept.keys()


async def test_an_import_pushes_nobody_out(store):
    small = Store(store.database.client, KEY, 1)
    assert [await write(small, token, message=False) for token in "ab"] == [Written.ADDED, Written.FULL]


async def test_the_counts_follow_any_sequence_of_writes(store, redis_server):
    rng, model = random.Random(7), {}
    for at in range(1, 600):
        key, history = (f"0x0{rng.randrange(3)}", f"t{rng.randrange(30)}"), rng.choice([NEW, PROVEN, None])
        await write(store, key[1], history, tag=key[0], at=at)
        if history is None:
            model.pop(key, None)
        else:
            model[key] = model.get(key) or history.accepted
    assert await store.registry.counts() == Counter(Shelf(tag, "fcm") for tag, _ in model)
    assert (await store.schedule.backlog()).registrations == len(model)
    unproven = dict(redis_server.client.zrange(store.database.keyed + "unproven", 0, -1, withscores=True))
    assert unproven == Counter(f"{tag}:fcm".encode() for (tag, _), accepted in model.items() if not accepted)


async def test_expiry_goes_in_steps_and_spares_a_device_that_accepts_pushes(store):
    rows = [store.registry.row(TAG, FcmToken(f"old{number}"), NEW) for number in range(1500)]
    await store.registry.write(rows)
    await write(store, "accepting", History(100, 100, 150))
    await write(store, "refreshed", History(100, 150))
    assert sum([step async for step in store.registry.expire(150, preview=True)]) == 1500
    steps = [step async for step in store.registry.expire(150)]
    assert (sum(steps), max(steps) < 600) == (1500, True)
    assert (await contents(store)).keys() == {"accepting", "refreshed"}
    assert [step async for step in store.registry.expire(150)] == []
    assert sum([step async for step in store.registry.expire(151)]) == 2


async def test_another_key_or_format_is_refused_and_changes_nothing(store, redis_server):
    await write(store, "a")
    stranger = Store(store.database.client, PrivateKey(), 10)
    for attempt in (stranger.check(), write(stranger, "b"), stranger.schedule.wake([])):
        with pytest.raises(ConfigError, match="RELAY_PRIVATE_KEY"):
            await attempt
    assert (await contents(store)).keys() == {"a"}
    redis_server.client.hset("{pombo}:meta", "format", 2)
    with pytest.raises(ConfigError, match="format"):
        await store.check()


async def test_a_damaged_record_is_skipped_and_kept(store, redis_server):
    await write(store, "a")
    for number, junk in enumerate([b"", b"short", os.urandom(200)]):
        redis_server.client.hset(f"{store.database.keyed}devices:{TAG}:fcm", str(number), junk)
    page = await store.registry.page(Shelf(TAG, "fcm"), 0)
    assert (len(page.devices), page.damaged) == (1, 3)


def test_one_devices_rows_share_nothing():
    keyring, device = Keyring(KEY), parse_subscription(browser_subscription())
    ids = [keyring.device_id(tag, device) for tag in ("0x01", "0x02")]
    first, second = (each + keyring.seal(each, device) for each in ids)
    assert not any(first[at : at + 5] in second for at in range(len(first) - 5))
    assert keyring.open(ids[1], keyring.seal(ids[0], device), 0) is None


def test_format_1_stays_readable():
    """Fixed bytes: if this fails, stores made by earlier releases no longer open."""
    keyring, device_id = Keyring(KEY), bytes.fromhex("1b771d0cc130efdde22c57e7ef59")
    record = bytes.fromhex(
        "000100020003040000000573d202c01cb79b8a5f91e4637d7f17e8cfcfa795e304c94e074f9e50126ead9dda9548b5"
    )
    assert (keyring.check, keyring.device_id(TAG, FcmToken("token"))) == ("0379e0ff3b0a1dde", device_id)
    assert (History.of(record), keyring.open(device_id, record, HEADER.size)) == (
        History(1, 2, 3, 4, 5),
        FcmToken("token"),
    )
    plaintext = nacl.bindings.crypto_aead_chacha20poly1305_ietf_decrypt(
        record[23:], device_id, record[11:23], derive(KEY, "record")
    )
    assert plaintext == b"\x92\x01\xa5token"


@pytest.mark.parametrize(
    ("host", "service"),
    [
        ("fcm.googleapis.com", "chrome"),
        ("updates.push.services.mozilla.com", "firefox"),
        ("web.push.apple.com", "safari"),
        ("junk.push.apple.com", "safari.0"),
        ("wns2-par02p.notify.windows.com", "edge.15"),
        ("ntfy.sh", "other.95"),
    ],
)
def test_format_1_shelves(host, service):
    assert service_of(parse_subscription(browser_subscription(f"https://{host}/x"))) == service
    assert (service_of(FcmToken("a")), service_of(ApnsToken("ab"))) == ("fcm", "apns")
