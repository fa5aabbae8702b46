"""A URL or a keyword string, taken apart so that its password goes to the driver and nowhere else."""

import re
from urllib.parse import parse_qsl, quote, urlencode

from perdure_storage.errors import StorageError
from perdure_storage.postgres import keywords

DEFAULT_SCHEMA = "perdure"

_SCHEME = r"(?i:postgres(?:ql)?(?:\+\w+)?):"  # SQLAlchemy's URLs name a driver after a plus sign.
_HOST = r"(?:\[[^]/?#@]*\]|[^][:,/?#@]*)(?::\d*)?"
_URL = re.compile(
    rf"{_SCHEME}//"
    r"(?P<login>(?P<user>[^][:/?#@]*)(?::[^][/?#@]*)?@)?"
    rf"(?P<place>{_HOST}(?:,{_HOST})*(?:/[^?#@]*)?)"
    r"(?:\?(?P<query>[^#@&=]+=[^#@&]*(?:&[^#@&=]+=[^#@&]*)*)?)?"
)


def is_address(name: str) -> bool:
    """Whether PostgreSQL was meant. A URL that has been through `pathlib` has lost a slash."""
    name = unquoted(name)
    return bool(re.match(f"{_SCHEME}/", name)) or keywords.is_keyword_string(name)


def unquoted(name: str) -> str:
    """Without the quotes and the whitespace that come along from a file of settings."""
    name = name.strip()
    return name[1:-1].strip() if name[:1] == name[-1:] and name[:1] in ("'", '"') else name


class Address:
    """A server, a database and a schema. As text, it shows no password and no parameter that may be one."""

    def __init__(self, name: str) -> None:
        url = unquoted(name)
        if keywords.is_keyword_string(url):
            url = _as_url(keywords.parse(url))
        parts = _URL.fullmatch(url)
        if parts is None:
            # Where the password ends is not known, so no part of the URL may be quoted.
            raise StorageError(
                "The PostgreSQL URL cannot be read. Give it as a string, in the form"
                " postgresql://user:password@host:port/database?schema=name, and percent-encode any of"
                " @ / ? # & [ ] inside a part (@ is %40)."
            )
        self._login, self._user, self._place = parts["login"] or "", parts["user"], parts["place"]
        given = dict(parse_qsl(parts["query"] or "", keep_blank_values=True))
        if given.get("hostaddr"):  # It takes the place of the hosts, and keeps their ports.
            hosts, slash, database = self._place.partition("/")
            if ports := re.findall(r":(\d+)(?:,|$)", hosts):
                given.setdefault("port", ",".join(ports))
            self._place = slash + database
        self.parameters = keywords.for_the_driver(given)
        self.schema = self.parameters.pop("schema", DEFAULT_SCHEMA)
        if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", self.schema):
            raise StorageError(
                "The schema in the PostgreSQL URL must be up to 63 lower-case letters, digits and"
                " underscores, and begin with neither a digit nor pg_."
            )
        self.connect_timeout_seconds = self._take_seconds("connect_timeout", 10)
        self.answer_timeout_seconds = self._take_seconds("answer_timeout", 300)

    def _take_seconds(self, name: str, default: int) -> float:
        seconds = self.parameters.pop(name, str(default))
        if not seconds.isdecimal():
            raise StorageError(f"{name} in the PostgreSQL URL must be a whole number of seconds.")
        return int(seconds) or float("inf")

    def with_password(self) -> str:
        """The URL for the driver."""
        return f"postgresql://{self._login}{self._place}?{urlencode(self.parameters)}"

    def __repr__(self) -> str:
        told = {name: value for name, value in self.parameters.items() if name in ("host", "port", "dbname")}
        if self.schema != DEFAULT_SCHEMA:
            told["schema"] = self.schema
        user = f"{self._user}@" if self._user else ""
        return f"postgresql://{user}{self._place}?{urlencode(told, safe='/')}".removesuffix("?")


def _as_url(parameters: dict[str, str]) -> str:
    user, database = (quote(parameters.pop(name, ""), safe="") for name in ("user", "dbname"))
    return f"postgresql://{user and f'{user}@'}{database and f'/{database}'}?{urlencode(parameters)}"
