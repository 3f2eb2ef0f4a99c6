"""What a provider is: a request goes in, and a reply or a typed failure comes out."""

from typing import Protocol

from shinpan.calls import Outcome, Request


class Provider(Protocol):
    async def send(self, request: Request) -> Outcome:
        """Make one attempt, and any step-downs, within the judge's timeout. A fault is never raised."""
