"""The Ray actor through which the driver hands requests to training workers that are running."""

import asyncio


class Inbox:
    """Holds one request at a time, until it is answered. So a restarted worker gets it again."""

    def __init__(self) -> None:
        self.number = self.answered = 0
        self.request: bytes | None = None
        self.answer: object = None
        self.changed = asyncio.Condition()

    async def ask(self, request: bytes | None) -> object:
        """Post a request, and wait for its answer."""
        async with self.changed:
            self.number, self.request = self.number + 1, request
            self.changed.notify_all()
            await self.changed.wait_for(lambda: self.answered == self.number)
            return self.answer

    async def take(self, after: int) -> tuple[int, bytes | None]:
        """Wait for an open request whose number is above `after`, and return both."""
        async with self.changed:
            await self.changed.wait_for(lambda: self.number > max(after, self.answered))
            return self.number, self.request

    async def reply(self, number: int, answer: object) -> None:
        async with self.changed:
            self.answered, self.answer = number, answer
            self.changed.notify_all()
