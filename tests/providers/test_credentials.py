import json
from base64 import b64encode, urlsafe_b64encode

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)
from hypothesis import given
from hypothesis import strategies as st

from pombo_push.errors import ConfigError
from pombo_push.providers.credentials import (
    ApnsKey,
    ServiceAccount,
    VapidKey,
    contact_problem,
    vapid_subject,
)

RAW = bytes([0, 0xFB, 0xFF, 0xBF]) * 8  # A leading zero, and both characters in which the alphabets differ.
KEY = ec.derive_private_key(int.from_bytes(RAW), ec.SECP256R1())
POINT = KEY.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
PUBLIC = urlsafe_b64encode(POINT).decode().rstrip("=")
RSA = rsa.generate_private_key(65537, 1024)


def pem(key, form=PrivateFormat.PKCS8, encryption=None):
    return key.private_bytes(Encoding.PEM, form, encryption or NoEncryption()).decode()


SEC1 = pem(KEY, PrivateFormat.TraditionalOpenSSL)
FORMS = {
    "raw": urlsafe_b64encode(RAW).decode().rstrip("="),
    "padded": b64encode(RAW).decode(),
    "der": b64encode(KEY.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())).decode(),
    "sec1": SEC1,
    "ecparam": f"-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n{SEC1}",
    "pkcs8": pem(KEY),
    "crlf": pem(KEY).replace("\n", "\r\n"),
    "escaped": pem(KEY).replace("\n", "\\n"),
    "escaped twice": pem(KEY).replace("\n", "\\\\r\\\\n"),
    "spaces": pem(KEY).replace("\n", " "),
    "quoted": f' "{pem(KEY)}" ',
    "body only": "\n".join(pem(KEY).splitlines()[1:-1]),
}
APNS_IDS = "KEY1234567", "TEAM123456", "org.example.pombo"
ACCOUNT = {
    "type": "service_account",
    "project_id": "pombo-test",
    "private_key": pem(RSA),
    "client_email": "relay@pombo-test.iam.gserviceaccount.com",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_key_reads_the_same_in_every_form(form, tmp_path):
    texts = [FORMS[form]]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / encoding).write_text(FORMS[form] + "\n", encoding)
        texts.append(str(tmp_path / encoding))
    for text in texts:
        vapid = VapidKey.load(text, PUBLIC)
        assert (vapid.private_text, vapid.public_text) == (FORMS["raw"], PUBLIC)
        assert ApnsKey.load(text, *APNS_IDS).private_key == pem(KEY)


def test_the_public_key_may_be_in_any_form():
    spki = KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    for public in (spki, b64encode(POINT).decode(), f"'{PUBLIC}'", None):
        assert VapidKey.load(FORMS["raw"], public).public_text == PUBLIC


@pytest.mark.parametrize(
    ("private", "public", "text"),
    [
        (FORMS["raw"], VapidKey.generate().public_text, "VAPID_PUBLIC_KEY is not the public half"),
        (FORMS["raw"], "...", "VAPID_PUBLIC_KEY is neither a key"),
        (PUBLIC, FORMS["raw"], "VAPID_PRIVATE_KEY is cut short, encrypted or not a private key"),
        (FORMS["raw"][:-2], None, "VAPID_PRIVATE_KEY is cut short"),
        (pem(KEY)[:100], None, "VAPID_PRIVATE_KEY is cut short"),
        (pem(KEY, encryption=BestAvailableEncryption(b"x")), None, "encrypted"),
        ("A" * 43, None, "not a private key"),
        (pem(ec.generate_private_key(ec.SECP256K1())), None, "not a P-256 key"),
        ("...", None, "VAPID_PRIVATE_KEY is neither a key"),
        ("/no/such/vapid.pem", None, "nor the path of a readable file"),
    ],
    ids=lambda value: "",
)
def test_a_bad_vapid_key_is_named_and_never_echoed(private, public, text):
    with pytest.raises(ConfigError, match=text) as error:
        VapidKey.load(private, public)
    assert not any(private[i : i + 12] in str(error.value) for i in range(len(private) - 12))


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((pem(RSA), *APNS_IDS), "APNS_KEY is not a P-256 key"),
        ((pem(KEY), "KEY1234567", "TEAM123456", "1234567890"), "APNS_TOPIC must be the app's bundle id"),
        ((pem(KEY), "AuthKey_KEY1234567", *APNS_IDS[1:]), "APNS_KEY_ID must be the 10"),
        ((pem(KEY), "KEY1234567", None, ""), "APNS_TEAM_ID, APNS_TOPIC must be set too"),
    ],
    ids=lambda value: "",
)
def test_bad_apns_settings(values, text):
    with pytest.raises(ConfigError, match=text):
        ApnsKey.load(*values)


ACCOUNT_FORMS = {
    "plain": json.dumps(ACCOUNT),
    "indented": json.dumps(ACCOUNT, indent=2).replace("\n", "\r\n"),
    "escaped twice": json.dumps(ACCOUNT).replace("\\n", "\\\\n"),
    "real line breaks": json.dumps(ACCOUNT).replace("\\n", "\n"),
    "single quotes": f"'{json.dumps(ACCOUNT)}'",
    "double quotes": f'"{json.dumps(ACCOUNT)}"',
    "a JSON string": json.dumps(json.dumps(ACCOUNT, indent=2)),
}


@pytest.mark.parametrize("form", ACCOUNT_FORMS)
def test_a_service_account_reads_the_same_in_every_form(form, tmp_path):
    (path := tmp_path / "account.json").write_text(ACCOUNT_FORMS[form], "utf-8-sig")
    expected = ServiceAccount("pombo-test", ACCOUNT["client_email"], pem(RSA))
    assert ServiceAccount.load(ACCOUNT_FORMS[form]) == ServiceAccount.load(str(path)) == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (json.dumps({**ACCOUNT, "private_key": pem(RSA)[:400]}), "private_key that is cut short"),
        (json.dumps({**ACCOUNT, "private_key": pem(KEY)}), "not RSA"),
        (json.dumps({**ACCOUNT, "client_email": 7}), "has no client_email"),
        (json.dumps({**ACCOUNT, "project_id": "a/b"}), "project_id"),
        (json.dumps({**ACCOUNT, "token_uri": "http://example.org"}), "token_uri"),
        (json.dumps({"project_info": {}}), "google-services.json"),
        (json.dumps(ACCOUNT)[:300], "is not valid JSON"),
        ("/no/such/account.json", "nor the path of a readable file"),
    ],
    ids=lambda value: "",
)
def test_a_bad_service_account_gets_a_specific_hint(text, problem):
    with pytest.raises(ConfigError, match=f"^FCM_SERVICE_ACCOUNT .*{problem}") as error:
        ServiceAccount.load(text)
    assert pem(RSA).splitlines()[1] not in str(error.value)


def test_no_repr_shows_a_key():
    shown = repr((ServiceAccount.load(json.dumps(ACCOUNT)), ApnsKey.load(pem(KEY), *APNS_IDS), VapidKey(KEY)))
    assert "PRIVATE" not in shown


@given(st.text(), st.integers(0, 250))
def test_damaged_text_loads_or_is_a_config_error(noise, position):
    for load, text in ((VapidKey.load, pem(KEY)), (ServiceAccount.load, json.dumps(ACCOUNT))):
        for damaged in (noise, text[:position] + noise + text[position + 1 :]):
            try:
                loaded = load(damaged)
            except ConfigError as error:
                loaded = None
                assert "\n" not in str(error)  # noqa: PT017
            assert isinstance(loaded, VapidKey | ServiceAccount | None)


@pytest.mark.parametrize(
    "email",
    [
        "ops@example.org",
        " mailto:ops@example.org",
        "MAILTO:mailto:ops@example.org",
        "mailto: <ops@example.org>",
        '"Operations <ops@example.org>"',
    ],
)
def test_a_contact_is_spelled_as_apple_wants(email):
    assert vapid_subject(email) == "mailto:ops@example.org"


@pytest.mark.parametrize("email", ["", "ops", "ops@", "o ps@example.org", "http://example.org"])
def test_what_is_no_contact_is_refused(email):
    with pytest.raises(ConfigError, match="VAPID_EMAIL"):
        vapid_subject(email)


@pytest.mark.parametrize(
    ("subject", "flagged"),
    [
        ("mailto:ops@example.org", False),
        ("https://example.org/contact", False),
        ("mailto:ops@localhost", True),
        ("mailto:ops@box.local", True),
        ("mailto:ops@box.invalid", True),
        ("mailto:ops@box", True),
        ("mailto:ops@10.0.0.1", True),
        ("https://localhost:8000", True),
        ("mailto: <ops@example.org>", True),
    ],
)
def test_contacts_that_apple_refuses_are_flagged(subject, flagged):
    assert bool(contact_problem(subject)) == flagged
