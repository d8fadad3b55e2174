"""Commands that we print for the user to paste: for PowerShell on Windows, and for sh elsewhere."""

import re
import shlex
import sys
from collections.abc import Iterable, Mapping

# PowerShell cuts a word that begins with one dash at its first dot or colon.
_PLAIN = re.compile(r"-\w+|(--|[\w./\\])[\w./\\:=+-]*")
# PowerShell takes curly quotes for straight ones.
_LIVE_IN_DOUBLE_QUOTES = re.compile('[$`"“”„%!]')
_SINGLE_QUOTE = re.compile("['‘’‚‛]")


def command(words: Iterable[str], variables: Mapping[str, str] | None = None) -> str:
    """With those environment variables set."""
    return (for_powershell if sys.platform == "win32" else for_sh)(words, variables or {})


def for_sh(words: Iterable[str], variables: Mapping[str, str]) -> str:
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), shlex.join(words)])


def for_powershell(words: Iterable[str], variables: Mapping[str, str]) -> str:
    settings = [f"$env:{name}={_literal(value)};" for name, value in variables.items()]
    return " ".join([*settings, *map(_word, words)])


def _word(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    # cmd.exe reads double quotes too, unless a backslash comes before the second.
    return _literal(text) if _LIVE_IN_DOUBLE_QUOTES.search(text) or text.endswith("\\") else f'"{text}"'


def _literal(text: str) -> str:
    return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", text) + "'"
