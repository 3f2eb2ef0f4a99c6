"""The floor: fetch each reply and decode its JSON, and nothing else."""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp
import msgspec


async def fetch(session, url, cases):
    for case in cases:
        body = {"model": "judge", "messages": [{"role": "user", "content": case["input"] + case["output"]}]}
        async with session.post(url, data=msgspec.json.encode(body)) as response:
            msgspec.json.decode(await response.read())


async def main(job):
    cases, url = iter(job["cases"]), job["base_url"] + "/chat/completions"
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(fetch(session, url, cases) for _ in range(job["concurrency"])))


asyncio.run(main(json.loads(Path(sys.argv[1]).read_bytes())))
print([])
