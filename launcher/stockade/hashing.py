"""SHA-1 and SHA-256 of what a start hashes, which is little.

hashlib loads OpenSSL, which takes 3 ms and as many megabytes. So it gets only what is long.
"""

import sys

_LONG = 256 * 1024
_BUILT_IN = {"sha1": "_sha1", "sha256": "_sha2" if sys.version_info >= (3, 12) else "_sha256"}


def digest(data: bytes, algorithm: str = "sha256") -> bytes:
    module = _BUILT_IN[algorithm] if len(data) < _LONG else "hashlib"
    try:
        source = sys.modules.get("hashlib") or __import__(module)
    except ImportError:  # some builds have OpenSSL's alone
        source = __import__("hashlib")
    return bytes(getattr(source, algorithm)(data).digest())
