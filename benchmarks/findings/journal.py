"""Results that outlive an interrupted run."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any


class Journal:
    """A file with a line for each finished piece of work."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path = path
        self._locks = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self.results: dict[str, Any] = dict(map(json.loads, path.read_text(encoding="utf-8").splitlines()))

    async def once(self, key: str, work: Callable[[], Awaitable[Any]]) -> Any:
        """The result that is stored under `key`, or else that of `work`."""
        async with self._locks[key]:
            if key not in self.results:
                self.results[key] = await work()
                with self._path.open("a", encoding="utf-8") as file:
                    file.write(json.dumps([key, self.results[key]]) + "\n")
        return self.results[key]
