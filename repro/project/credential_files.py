"""Recognizes files that hold credentials, and reads dotenv files."""

import re
from collections.abc import Iterator
from pathlib import Path

_DOTENV_NAME = re.compile(r"\.env([._-].+)?|.+\.env|\.envrc(\..+)?|\.flaskenv")
_TEMPLATE_NAME = re.compile(r"(^|[._-])(example|sample|template|tmpl|tpl|dist|defaults?|schema)([._-]|$)")
_CREDENTIAL_PATH = re.compile(
    r"(^|/)("
    r"[._]netrc|\.pypirc|\.npmrc|\.git-credentials|\.pgpass|\.my\.cnf|\.htpasswd|\.dockercfg|\.s3cfg|\.boto"
    r"|\.vault[-_](token|pass\w*)|\.terraformrc|credentials\.tfrc\.json|terraform\.tfstate(\.backup)?|kubeconfig"
    r"|\.?secrets\.(toml|ya?ml|json)|\.secrets|application_default_credentials\.json|client_secret[^/]*\.json"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|\.(ssh|aws|azure|gnupg|kube)/.+|\.docker/config\.json"
    r"|\.(cargo|gem)/credentials(\.toml)?|\.config/(gcloud/.+|gh/hosts\.yml|git/credentials)"
    r"|[^/]+\.(p12|pfx|jks|keystore)"
    r")$"
)
_PRIVATE_KEY = re.compile(rb'(?m)(^|"private_key": ?")-----BEGIN [A-Z ]*PRIVATE KEY')
# Source files are not searched for keys, because a build needs them.
_KEY_SUFFIXES = ("", ".pem", ".key", ".ppk", ".p8", ".asc", ".json")
_TEST_KEY_PATH = re.compile(r"(^|/)(tests?|testing|testdata|fixtures)/.*\.(pem|key|p12|pfx|jks|keystore)$")
_MAX_READ_BYTES = 64 * 1024
_DOTENV_ENTRY = re.compile(
    r"""(?m)^[ \t]*(?:export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*))"""
)


def is_dotenv_file(relative_path: str) -> bool:
    """Return whether `relative_path` is a dotenv file, excluding templates such as .env.example."""
    name = relative_path.rpartition("/")[2].lower()
    return bool(_DOTENV_NAME.fullmatch(name)) and not _TEMPLATE_NAME.search(name)


def is_credential_file(root: Path, relative_path: str) -> bool:
    """Return whether the file at the POSIX path `relative_path` contains credentials. False for a symlink."""
    path = root / relative_path
    if is_dotenv_file(relative_path) or _CREDENTIAL_PATH.search(relative_path):
        return not path.is_symlink()
    if path.suffix.lower() not in _KEY_SUFFIXES or path.is_symlink():
        return False
    content = _read_prefix(path)
    return content.startswith(b"PuTTY-User-Key-File") or (
        b"PRIVATE KEY" in content and bool(_PRIVATE_KEY.search(content))
    )


def is_test_key(relative_path: str) -> bool:
    """Return whether `relative_path` is a key or key store in a test directory, which is copied even if untracked."""
    return bool(_TEST_KEY_PATH.search(relative_path))


def read_dotenv_file(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each variable's name and value, without expanding references."""
    text = _read_prefix(path).decode("utf-8-sig", "replace")
    for name, double_quoted_value, single_quoted_value, unquoted_value in _DOTENV_ENTRY.findall(text):
        unescaped_value = re.sub(
            r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], double_quoted_value
        )
        yield name, unescaped_value or single_quoted_value or re.sub(r"\s+#.*", "", unquoted_value).strip()


def _read_prefix(path: Path) -> bytes:
    try:
        # A secret manager may provide .env as a named pipe, on which a read would block.
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(_MAX_READ_BYTES)
    except OSError:
        return b""
