"""Text from users and models, on its way to a terminal."""

import re
import sys


def plain(text: str, keep: str = "") -> str:
    """Spell out control characters other than `keep`, and any that stdout cannot encode."""

    def spell(match: re.Match[str]) -> str:
        return match[0] if match[0] in keep else match[0].encode("unicode_escape").decode()

    encoding = sys.stdout.encoding or "utf-8"
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", spell, text)
    return text.encode(encoding, "backslashreplace").decode(encoding)
