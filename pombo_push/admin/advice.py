"""What an operator can do about a push service's refusal. `doctor` and the status page both say it."""

_VAPID_TOKEN = "Set VAPID_EMAIL to an address at a public domain, and check this machine's clock."
_ACCOUNT = (
    "Google refuses the service account. Check this machine's clock; else its key was deleted, so make a "
    "new one in Firebase's console and set FCM_SERVICE_ACCOUNT."
)
_APNS_KEY = "Check that APNS_KEY, APNS_KEY_ID and APNS_TEAM_ID belong together, and this machine's clock."

_FIXES = {
    "vapid_key_mismatch": "The browser subscribed with another VAPID key. Restore the VAPID_PRIVATE_KEY "
    "whose public half the app has.",
    "vapid_refused bad_jwt_token bad_authorization_header bad_vapid_public_key": _VAPID_TOKEN,
    "host_not_allowed": "Add the endpoint's host to WEBPUSH_HOSTS.",
    "forbidden_address": "The host is not public. If it is yours, name it exactly in WEBPUSH_HOSTS.",
    "oauth_invalid_grant oauth_invalid_client oauth_invalid_scope oauth_unauthorized_client "
    "oauth_access_denied oauth_refused unauthenticated": _ACCOUNT,
    "oauth_unavailable": "Google's token endpoint gave no token. Check DNS, the firewall, HTTPS_PROXY and "
    "SSL_CERT_FILE.",
    "permission_denied": "Enable the Firebase Cloud Messaging API (V1), and give the service account the "
    "role Firebase Cloud Messaging API Admin.",
    "project_not_found sender_id_mismatch": "Set FCM_SERVICE_ACCOUNT to an account of the Firebase project "
    "that the app was built with.",
    "third_party_auth_error": "Renew the APNs or Web Push credentials in Firebase's console.",
    "project_quota_exceeded": "Lower WAKE_RATE_PER_MINUTE, or ask Google for a larger quota.",
    "invalid_provider_token missing_provider_token expired_provider_token "
    "unrelated_key_id_in_token": _APNS_KEY,
    "bad_topic missing_topic topic_disallowed device_token_not_for_topic": "Set APNS_TOPIC to the app's "
    "bundle id.",
    "bad_device_token bad_environment_key_id_in_token": "This may be Apple's other environment. "
    "Development builds need APNS_URL=https://api.sandbox.push.apple.com; others need it unset.",
    "gone not_found unregistered expired_token invalid_token invalid_endpoint bad_keys": "The subscription "
    "is dead. Turn notifications off and on in the app, so that it registers a new one.",
    "dns_failure": "The service's name does not resolve. Check this machine's DNS.",
    "cannot_connect timeout stalled connection_lost": "Let this machine connect out on port 443, or set "
    "HTTPS_PROXY. If it can, the service is down, and the relay keeps trying.",
    "proxy_failure": "Check HTTPS_PROXY, and its user name and password.",
    "tls_failure": "The service's certificate is not trusted. Install ca-certificates, and check "
    "SSL_CERT_FILE and this machine's clock.",
    "no_http2": "Something on the way does not speak HTTP/2. Check HTTPS_PROXY and APNS_URL.",
    "too_many_requests throttled quota_exceeded": "The service is throttling. The relay waits and tries "
    "again; a lower WAKE_RATE_PER_MINUTE sends less.",
    "server_error service_unavailable internal_server_error": "The service is failing; the relay retries.",
}
_BY_REASON = {reason: fix for reasons, fix in _FIXES.items() for reason in reasons.split()}
_TO_CONFIGURE = {
    "fcm": "Set FCM_SERVICE_ACCOUNT to the Firebase service account's JSON file.",
    "apns": "Set APNS_KEY, APNS_KEY_ID, APNS_TEAM_ID and APNS_TOPIC.",
}
_OTHERWISE = (
    "Look the service's own answer up in its documentation; `pombo-push doctor --push FILE` shows it."
)

SERVICE_NAMES = {
    "fcm": "FCM",
    "apns": "APNs",
    "chrome": "Chrome",
    "firefox": "Firefox",
    "safari": "Safari",
    "edge": "Edge",
    "other": "Other Web Push",
}


def fix_for(service: str, reason: str) -> str:
    if reason == "not_configured":
        return _TO_CONFIGURE[service]
    return _BY_REASON.get(reason, _OTHERWISE)
