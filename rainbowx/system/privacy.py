"""Keeping secrets out of all that is printed, and home paths too out of all that is shared."""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from math import isfinite
from os.path import expanduser
from typing import Any

from rainbowx.errors import InputError

HIDDEN = "<hidden>"
_PLACEHOLDER = re.compile(r"<hidden( path [0-9a-f]{8})?>")
_SECRET_WORD = (
    r"(secrets?|password|passwd|passphrase|credentials?|authorization"
    r"|(api|access|private|license|auth|secret)_?keys?)"
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)(\S{1,1024})(?=@)")
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]+=)([^\s&;,'\"=?{[]+=*)")
_HOME = re.compile(r"(?<![\w.])(~[\w.-]*|/root)/|/(home\d*|Users)/|\\Users\\")


def is_secret(name: Any, value: Any) -> bool:
    """Whether a value of this name is a secret, as `api_key` is and `obs_key: image` is not."""
    if value is None or isinstance(value, bool) or value == "":
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", str(name)).lower()
    if re.search(rf"({_SECRET_WORD}|(^|_)(pwd|auth|cookies?))$", words):
        return True
    if not isinstance(value, str):  # Such as `secret_length: 4`.
        return False
    looks_random = len(value) >= 16 or (len(value) >= 6 and any(map(str.isdigit, value)))
    if looks_random and words.split("_")[-1] in ("key", "pass"):
        return True
    return bool(re.search(rf"({_SECRET_WORD}|token)(_|\d|$)", words))


def hide_secrets(value: Any) -> Any:
    """Nested settings, or a text, without secrets or the passwords of URLs."""
    return _hide(value, _hide_in_text)


def hide_private(value: Any) -> Any:
    """It also hides paths into home folders. A checksum still tells two of those apart."""

    def hide(text: str) -> str:
        text = _hide_in_text(text)
        return f"<hidden path {zlib.crc32(ascii(text).encode()):08x}>" if is_home(text) else text

    return _hide(value, hide)


def is_home(text: str) -> bool:
    """Whether the text holds a path into anybody's home folder."""
    home, path = expanduser("~").rstrip("/"), f"{text}/"  # noqa: PTH111
    if text.startswith(("http://", "https://")) or "/" not in text.replace("\\", "/"):
        return False
    return bool(_HOME.search(path) or (home and f"{home}/" in path))


def shareable(value: Any) -> Any:
    """Nested settings as strict JSON values, with nothing private in them."""
    return as_json(hide_private(value))


def as_json(value: Any) -> Any:
    """Tuples become lists, and keys and numbers that JSON lacks become text."""
    if isinstance(value, Mapping):
        return {str(name): as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return str(value) if isinstance(value, float) and not isfinite(value) else value


def scrub(message: str, settings: Any) -> str:
    """A message from other code, without any of the secrets in `settings`."""
    for secret in sorted(map(str, _secrets(settings)), key=len, reverse=True):
        message = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, message)
    return _hide_in_text(message)


def hidden_keys(value: Any, key: str = "") -> Iterator[str]:
    """The dotted keys of the values that have been hidden."""
    if isinstance(value, Mapping) and not _PLACEHOLDER.search(str(list(value))):
        for name, item in value.items():
            yield from hidden_keys(item, f"{key}.{name}".lstrip("."))
    elif _PLACEHOLDER.search(str(value)):
        yield key


def require_unhidden(settings: Any) -> None:
    """Refuse to pass a placeholder to a user's code."""
    if keys := list(hidden_keys(settings)):
        raise InputError(
            f"The value of {', '.join(keys)} is private, and only the run's config.yaml holds it. "
            "Use the model in its run folder, or give the value with --set."
        )


def _hide(value: Any, hide_text: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {
            _hide(name, hide_text): HIDDEN if is_secret(name, item) else _hide(item, hide_text)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(_hide(item, hide_text) for item in value)
    return hide_text(value) if isinstance(value, str) else value


def _hide_in_text(text: str) -> str:
    text = _URL_PASSWORD.sub(rf"\1{HIDDEN}", text)
    return _ASSIGNMENT.sub(lambda m: m[1] + HIDDEN if is_secret(m[1][:-1], m[2]) else m[0], text)


def _secrets(value: Any, secret: bool = False) -> Iterator[Any]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets(item, secret or is_secret(name, item))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets(item, secret)
    elif secret and value not in (None, ""):
        yield value
    elif isinstance(value, str):
        yield from (match[2] for match in _URL_PASSWORD.finditer(value))
        yield from (m[2] for m in _ASSIGNMENT.finditer(value) if is_secret(m[1][:-1], m[2]))
