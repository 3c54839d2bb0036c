"""Keep credentials out of what is stored or shown."""

import os
import re

_SECRET_VARIABLE = re.compile(r"SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|API_KEY")
_SHORTEST_SECRET = 6  # Below this a value is a switch, such as "true", and may be any word.


def redact(text: str) -> str:
    """Blank out URLs' passwords and queries, and the values of secret environment variables."""
    values = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    # Longest first, or a secret that lies within another would leave the rest of that one showing.
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "***")
    text = re.sub(r"(?<=://)(?:[^\s/@:]*:\S*|[^\s/@]*)@", "***@", text)
    return re.sub(r"(://[^\s?]*\?)[^\s=]*=\S*", r"\1***", text)
