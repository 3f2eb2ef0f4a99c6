"""Which cases a `sample` takes."""

import hashlib


def sample_rank(seed: int, id: str) -> bytes:
    """A sample of N is the N lowest. So files agree on their ids, and a larger sample holds a smaller one."""
    return hashlib.blake2b(f"sample:{seed}:{id}".encode(), digest_size=8).digest()
