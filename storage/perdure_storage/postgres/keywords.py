"""libpq's connection parameters, and its strings of the form `host=db dbname=shop`."""

import re
import ssl

from perdure_storage.errors import StorageError

_FOR_THE_DRIVER = {
    *("host", "port", "dbname", "user", "password", "passfile", "service", "target_session_attrs"),
    *("sslmode", "sslnegotiation", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version", "krbsrvname", "gsslib"),
}
_FOR_THE_SERVER = {"application_name", "options", "tcp_user_timeout"}
# Perdure chooses its own encoding and keepalives, and the rest only tune libpq.
_IGNORED = {
    *("client_encoding", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni", "sslkeylogfile"),
    *("gssdelegation", "min_protocol_version", "max_protocol_version"),
}
# What the driver cannot do, with the values that do not insist on it.
_UNSUPPORTED = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "replication": ("0", "false", "no", "off"),
    **dict.fromkeys(("require_auth", "requirepeer", "sslcrldir", "scram_client_key", "scram_server_key"), ()),
    **dict.fromkeys(("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"), ()),
}
_KEYWORDS = {
    *_FOR_THE_DRIVER,
    *_FOR_THE_SERVER,
    *_IGNORED,
    *_UNSUPPORTED,
    *("hostaddr", "requiressl", "connect_timeout", "schema", "answer_timeout"),
}

_PAIR = re.compile(r"(\w+)\s*=\s*(?:'((?:\\.|[^\\'])*)'|(?!')((?:\\.|[^\\\s])*))(?:\s+|$)", re.S)
_PATH = re.compile(r"\w+=(?:[^\s/=]+/[^=]*|[^=]*\.(?:db|sqlite3?))")


def is_keyword_string(name: str) -> bool:
    """Whether this is a libpq keyword string. Paths such as `user=ann/runs.db` and `host=web1.db` are not."""
    first, equals, _ = name.partition("=")
    return bool(equals) and first.strip() in _KEYWORDS and not _PATH.fullmatch(name)


def parse(string: str) -> dict[str, str]:
    """The string's parameters. An error quotes no part of it, since any part may be the password."""
    found, position = {}, 0
    while position < len(string):
        pair = _PAIR.match(string, position)
        # After an empty value or a wrong separator, one value would swallow the next pair.
        if (
            not pair
            or pair[1] not in _KEYWORDS
            or (pair[1] not in ("password", "sslpassword", "options") and re.search("=|://", pair[3] or ""))
        ):
            raise StorageError(
                "The PostgreSQL connection string cannot be read. Use libpq's keywords, with spaces between"
                " them and single quotes around a value that has one: host=db user=ann dbname='my shop'."
            )
        found[pair[1]] = re.sub(r"\\(.)", r"\1", pair[2] or pair[3] or "", flags=re.S)
        position = pair.end()
    return found


def for_the_driver(parameters: dict[str, str]) -> dict[str, str]:
    """The same request in asyncpg's terms. It sends what it does not know to the server, as a setting."""
    for name, harmless in _UNSUPPORTED.items():
        if parameters.get(name) and parameters[name] not in harmless:
            allowed = f", or set it to {harmless[-1]}" if harmless else ""
            raise StorageError(
                f"The connection asks for {name}, which Perdure's PostgreSQL driver cannot provide. Remove it"
                f"{allowed}. To be sure of the server and encrypt the session, use sslmode=verify-full."
            )
    kept = {name: value for name, value in parameters.items() if name not in {*_IGNORED, *_UNSUPPORTED}}
    # Older and other clients' ways to ask for TLS.
    if kept.pop("requiressl", "0") == "1":
        kept.setdefault("sslmode", "require")
    if mode := kept.pop("ssl", ""):
        kept.setdefault("sslmode", {"true": "require", "false": "disable"}.get(mode, mode))
    if kept.get("sslrootcert") == "system":
        if kept.setdefault("sslmode", "verify-full") != "verify-full":
            raise StorageError("sslrootcert=system trusts any public certificate. Use sslmode=verify-full.")
        if not (roots := ssl.get_default_verify_paths().cafile):
            raise StorageError("This system has no file of trusted certificates. Give sslrootcert a path.")
        kept["sslrootcert"] = roots
    if hosts := kept.pop("hostaddr", "") or kept.get("host"):
        kept["host"] = ",".join(map(_bracketed, hosts.split(",")))
    return kept


def _bracketed(host: str) -> str:
    return f"[{host}]" if host.count(":") > 1 and host[0] not in "[/" else host
