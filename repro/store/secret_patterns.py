"""Decides which variables are secrets, and locates secrets in URLs and command lines."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

# Names are matched in upper snake case.
_SECRET_NAME = re.compile(
    r"TOKEN(?!I[SZ])|SECRET(?!AR)|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE|(API|ACCESS)KEY|COOKIE|WEBHOOK"
    r"|CONNECTION_?STRING|AUTH(?!OR(?!I[SZ]))|(^|_)(KEY|PW|PAT|DSN|SAS|JWT|CREDS|BEARER)\d*(_|$)|_PWD$"
    r"|(?<!BY)(?<!COM)(?<!MULTI)PASS\d*$|(^|_)PASS_"
)
# Such a variable describes a secret, but does not hold it.
_METADATA_NAME = re.compile(
    r"_(FILE|PATH|DIR|SOCK|TYPE|MODE|METHOD|BACKEND|PROVIDER|ALGORITHM|ENABLED|TIMEOUT|TTL|LENGTH|SIZE|COUNT"
    r"|LIMIT|NAME|USER|USERNAME|HOST|PORT)$"
)
_PASSWORD_NAME = re.compile(r"(PASSW(OR)?D|PASSPHRASE|PASS|PWD?)$")
# Stricter than _SECRET_NAME: options such as --sort-key and --check-tokens take ordinary values.
_SECRET_OPTION = re.compile(
    r"(?!NO_)\w*?(PASSW(OR)?D|PASSPHRASE|TOKEN|SECRET|CREDENTIALS?|(?<![A-Z])(PASS|PWD?|JWT|DSN|COOKIE)"
    r"|(API|ACCESS|SECRET|PRIVATE|ACCOUNT|LICENSE|AUTH|SIGNING|ENCRYPTION)_?KEY)"
)
_SIGNATURE_PARAMETER = re.compile(r"(^|_)(SIG|SIGNATURE|HMAC)$")
_BOOLEAN = re.compile(r"true|false|none|null|yes|no|on|off|enabled|disabled|auto", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_MIN_NUMERIC_PASSWORD_LENGTH, _MIN_NUMERIC_TOKEN_LENGTH = 6, 16
_MIN_USERNAME_TOKEN_LENGTH = 16
# The shell or repro substitutes these, so the text itself reveals nothing.
_REFERENCE = re.compile(r"\$[A-Z_][A-Z0-9_]*|\$\{\w+\}|\$\(.*|%[A-Z_]{3,}%|\{\w+\}")

# A password may contain an unescaped "@" or "/", but "host:8080/@scope" has no password.
_USERINFO = re.compile(
    r"""://(?P<user>[^\s/:@\["']{0,2000})"""
    r"""(?::(?!\d+[/?#,;')])(?P<password>(?:(?!://)[^\s"@]){0,2000}(?:@[^\s"'/@,]{0,200}(?=@))*))?@"""
)
_QUERY_PARAMETER = re.compile(
    r"[?&#](?:amp;)?(?P<name>[\w.-]{1,60})=(?P<value>[^\s&#\"'<>]*[^\s&#\"'<>,;)\]])"
)
_URL = re.compile(r"""://[^\s"<>]+""")
_VALUE = r"""(?:"(?P<double_quoted>[^"]*)"|'(?P<single_quoted>[^']*)'|(?P<value>[^\s"';&|]+))"""
# Lookaheads, because a value may contain the next match, as in --env=DB_PW=x.
_ASSIGNMENT = re.compile(rf"(?<![\w.-])(?=(?P<name>[\w.-]+)={_VALUE})")
_OPTION = re.compile(rf"""(?<![^\s"'=])(?=(?P<name>--?[A-Za-z][\w.-]*)[ \t]+(?!-){_VALUE})""")
_HEADER = re.compile(r"""(?<=["'])(?P<name>[\w-]+): ?(?:(?:Bearer|Basic|[Tt]oken) )?(?P<value>[^"']+)""")
_TOOL_PASSWORD = re.compile(
    r"""(?:\bsshpass +-p *|\b(?:mysql|mariadb)\w* (?:[^;&|]* )?-p|\bredis-cli (?:[^;&|]* )?-a +"""
    # For other programs this form may be a user and a group, so the value must mix letters and digits.
    r"""|(?<!\S)(?:-u|--user|--auth)[ =]+["']?[^\s:]+:(?=\S*\d)(?=\S*[A-Za-z])(?=\S{6})"""
    rf"""|\bcurl (?:[^;&|]* )?(?:-u|--user)[ =]*["']?[^\s:]+:|\bBearer +){_VALUE}"""
)


class SecretMatch(NamedTuple):
    """A secret is text[start:end]. text[context_start:start] is the secret's prefix, such as "--password "."""

    context_start: int
    start: int
    end: int


def is_secret_name(name: str) -> bool:
    """Return whether the variable name `name` indicates a secret."""
    name = _normalize_name(name)
    return bool(_SECRET_NAME.search(name)) and not _METADATA_NAME.search(name)


def is_secret_variable(name: str, value: str) -> bool:
    """Return whether both `name` and `value` indicate a secret."""
    return is_secret_name(name) and is_secret_value(name, value)


def is_secret_value(name: str, value: str) -> bool:
    """Return False for booleans, numbers and existing paths. Long numbers are secrets; the minimum length depends on `name`."""
    value = value.strip()
    if _NUMBER.fullmatch(value):
        is_password = _PASSWORD_NAME.search(_normalize_name(name))
        return len(value) >= (_MIN_NUMERIC_PASSWORD_LENGTH if is_password else _MIN_NUMERIC_TOKEN_LENGTH)
    # pathlib raises OSError if `value` exceeds the file name limit, as a long key can.
    is_path = os.path.isabs(value) and os.path.exists(value)  # noqa: PTH110, PTH117
    return bool(value) and not is_path and not _BOOLEAN.fullmatch(value)


def find_url_secrets(text: str) -> Iterator[SecretMatch]:
    """Yield the passwords, tokens and signatures of the URLs in `text`, regardless of length."""
    if "://" not in text:
        return
    for match in _USERINFO.finditer(text):
        if match["password"] and not _REFERENCE.fullmatch(match["password"]):
            yield SecretMatch(match.start(), *match.span("password"))
        username = match["user"]
        is_http = text.endswith(("http", "https"), 0, match.start())
        is_token = len(username) >= _MIN_USERNAME_TOKEN_LENGTH or (is_http and not match["password"])
        if username and is_token and not _REFERENCE.fullmatch(username):
            yield SecretMatch(match.start(), *match.span("user"))
    for url_match in _URL.finditer(text):
        for match in _QUERY_PARAMETER.finditer(text, *url_match.span()):
            name, value = match["name"], match["value"]
            is_secret = is_secret_name(name) or _SIGNATURE_PARAMETER.search(_normalize_name(name))
            if is_secret and not _BOOLEAN.fullmatch(value) and not _REFERENCE.fullmatch(value):
                yield SecretMatch(match.start(), *match.span("value"))


def find_command_secrets(text: str) -> Iterator[SecretMatch]:
    """Yield the secrets in options, assignments, connection strings and HTTP headers of a command line."""
    for pattern in (_ASSIGNMENT, _OPTION, _HEADER, _TOOL_PASSWORD):
        for match in pattern.finditer(text):
            name, value_group = match.groupdict().get("name", "password"), match.lastgroup or "value"
            value = match[value_group]
            is_variable = pattern is _HEADER or name.removeprefix("env.").isupper()
            is_secret = (is_variable and is_secret_name(name)) or _SECRET_OPTION.fullmatch(
                _normalize_name(name)
            )
            if is_secret and is_secret_value(name, value) and not _REFERENCE.fullmatch(value):
                yield SecretMatch(match.start(), *match.span(value_group))


def _normalize_name(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).strip("_").upper()
