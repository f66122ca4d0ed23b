import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pombo_push.envfile import read_env_file
from pombo_push.errors import ConfigError
from pombo_push.settings import NAMES, Settings, load_settings, settings_from
from pombo_push.store.address import RedisAddress

KEY = "0x" + "ab" * 32
CLEAN = f"# Configuração\nRELAY_PRIVATE_KEY={KEY}\nPOW_DIFFICULTY=5\nADMIN_TOKEN=a$b${{c}}=\nOTHER=30\n"
EXPECTED = {"RELAY_PRIVATE_KEY": KEY, "POW_DIFFICULTY": "5", "ADMIN_TOKEN": "a$b${c}="}
SAVED = {
    "clean": CLEAN.encode(),
    "Windows": CLEAN.replace("\n", "\r\n").encode(),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "mark before the first name": CLEAN.partition("\n")[2].encode("utf-8-sig"),
    "Latin-1": CLEAN.encode("latin-1"),
    "no last newline": "\n".join(f"{k}={v}" for k, v in EXPECTED.items()).encode(),
    "spaces": "".join(f"\t{k} = {v} \u00a0\n\n" for k, v in EXPECTED.items()).encode(),
    "exported": "".join(f"export {k}='{v}' # it's so\n" for k, v in EXPECTED.items()).encode(),
    "double quotes": "".join(f'{k}="{v}"\n' for k, v in EXPECTED.items()).encode(),
    "backticks and colons": "".join(f"{k}: `{v}`\n" for k, v in EXPECTED.items()).encode(),
    "comment with no space": "".join(f"{k}={v}#note\n" for k, v in EXPECTED.items()).encode(),
    "set twice": b"POW_DIFFICULTY=1\nsome stray words\n" + CLEAN.encode(),
}


def read(tmp_path, data):
    (tmp_path / ".env").write_bytes(data)
    return read_env_file(tmp_path / ".env", NAMES)


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name):
    assert read(tmp_path, SAVED[name]) == EXPECTED


@pytest.mark.parametrize("quote", ["", "'", '"', "`"])
def test_inline_json_keeps_its_own_quotes_and_escapes(tmp_path, quote):
    text = json.dumps({"type": "service_account", "private_key": "a\nb"})
    values = read(tmp_path, f"FCM_SERVICE_ACCOUNT={quote}{text}{quote}\nADMIN_PORT=1\n".encode())
    assert values == {"FCM_SERVICE_ACCOUNT": text, "ADMIN_PORT": "1"}


def test_a_quoted_value_may_span_lines(tmp_path):
    assert read(tmp_path, b'APNS_KEY="a\r\nb#"\nADMIN_TOKEN="c\\nd"') == {
        "APNS_KEY": "a\nb#",
        "ADMIN_TOKEN": "c\nd",
    }


@pytest.mark.parametrize(
    ("data", "hint"),
    [(CLEAN.encode("utf-16"), "save it as UTF-8"), (f"\nRELAY_PRIVATE_KEY {KEY}".encode(), "line 2")],
)
def test_a_setting_that_cannot_be_read_is_never_skipped(tmp_path, data, hint):
    with pytest.raises(ConfigError, match=hint) as error:
        read(tmp_path, data)
    assert KEY not in str(error.value)


def test_the_environment_wins_then_credentials_then_the_file(tmp_path, monkeypatch):
    for name in NAMES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    Path(".env").write_text("ADMIN_PORT=1\nPOW_DIFFICULTY=1\nADMIN_TOKEN=file\nMAX_REGISTRATIONS=1\n")
    Path("env").write_text("ADMIN_PORT=2\nPOW_DIFFICULTY=2\n")
    Path("ADMIN_TOKEN").write_text("credential\n")
    for name, value in {
        "CREDENTIALS_DIRECTORY": str(tmp_path),
        "ADMIN_PORT": "3",
        "MAX_REGISTRATIONS": "",
    }.items():
        monkeypatch.setenv(name, value)
    found = load_settings()
    assert (found.admin_port, found.pow_difficulty, found.admin_token, found.max_registrations) == (
        3,
        2,
        "credential",
        1,
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RELAY_PRIVATE_KEY", "0x..."),
        ("RELAY_PRIVATE_KEY", KEY[:-1]),
        ("RELAY_PRIVATE_KEY", "0x" + "00" * 32),
        ("RELAY_PREVIOUS_KEY", "0x" + "ff" * 32),
        ("VAPID_PRIVATE_KEY", "..."),
        ("VAPID_PUBLIC_KEY", "B" * 87),
        ("VAPID_EMAIL", "nobody"),
        ("PUSH_STREAM_ID", "pombo/push/notifications"),
        ("POW_DIFFICULTY", "four"),
        ("POW_DIFFICULTY", "-1"),
        ("WAKE_RATE_PER_MINUTE", "0.0"),
        ("WAKE_RATE_PER_MINUTE", "nan"),
        ("ADMIN_PORT", "70000"),
        ("REDIS_URL", "http://:hunter2@host"),
        ("REDIS_URL", "redis+sentinel://:hunter2@host"),
        ("STREAMR_ENTRY_POINTS", "ws://127.0.0.1:1"),
        ("STREAMR_LISTEN", "nowhere"),
        ("STREAMR_PUBLIC_URL", "https://relay.example"),
        ("FCM_SERVICE_ACCOUNT", '{"private_key": "hunter2'),
        ("FCM_URL", "http://fcm.example"),
        ("APNS_KEY", "hunter2"),
        ("POLYGON_RPC_URLS", "rpc.example/hunter2"),
        ("LOG_LEVEL", "loud"),
    ],
)
def test_a_bad_setting_is_named_and_not_shown(name, value):
    with pytest.raises(ConfigError, match=name) as error:
        settings_from({name: value})
    assert value not in str(error.value).replace("0x<40", "")
    assert "hunter2" not in str(error.value)


@given(
    st.sampled_from(NAMES),
    st.text(max_size=60) | st.from_regex(r"[a-z+]{0,14}://[ -~]{0,20}", fullmatch=True),
)
def test_any_text_is_a_setting_or_a_config_error(name, value):
    try:
        outcome = settings_from({name: value})
    except ConfigError as error:
        outcome = str(error)
    assert isinstance(outcome, Settings) or "\n" not in outcome


def test_spellings_that_mean_the_same():
    values = {
        "PUSH_STREAM_ID": "0x" + "AB" * 20 + "/Push",
        "MAX_REGISTRATIONS": "2,000,000",
        "LOG_LEVEL": "INFO",
        "ADMIN_TOKEN": " ",
    }
    assert settings_from(values) == Settings(push_stream_id="0x" + "ab" * 20 + "/Push")


def test_secrets_stay_out_of_repr():
    values = {
        "RELAY_PRIVATE_KEY": KEY,
        "ADMIN_TOKEN": "hunter2",
        "REDIS_URL": "redis://:hunter2@host",
        "HTTPS_PROXY": "http://a:hunter2@b",
    }
    settings = settings_from(values)
    assert "hunter2" not in repr(settings) + str(settings.redis_url)


@pytest.mark.parametrize(
    ("url", "fields"),
    [
        ("redis://localhost", {"hosts": (("localhost", 6379),)}),
        (
            "rediss://me:p%40s@s@[::1]:1/2",
            {"hosts": (("::1", 1),), "db": 2, "tls": True, "username": "me", "password": "p@s@s"},
        ),
        ("unix:///run/redis.sock?db=3", {"socket": "/run/redis.sock", "db": 3}),
        (
            "redis+sentinel://:pw@a,b:1/main/4?sentinel_password=x",
            {
                "topology": "sentinel",
                "hosts": (("a", 26379), ("b", 1)),
                "service": "main",
                "db": 4,
                "password": "pw",
                "sentinel_password": "x",
            },
        ),
        ("redis+cluster://a:1,b", {"topology": "cluster", "hosts": (("a", 1), ("b", 6379))}),
    ],
)
def test_redis_urls(url, fields):
    assert RedisAddress.parse(url) == RedisAddress(**fields)
