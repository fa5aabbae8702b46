"""`perdure ui` serves a run, and every file of the inspector that the checkout has."""

import asyncio
import subprocess
import urllib.request

from kit import PERDURE, ROOT, result_of

from perdure import workflow

STATIC = ROOT / "runtime/perdure/web/static"


@workflow
async def hello() -> str:
    return "hello"


asyncio.run(result_of(hello))
words = [PERDURE, "ui", "--db", "runs.db", "--port", "0"]
with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
    try:
        address, token = next(line for line in server.stdout if "?token=" in line).strip().split("?")

        def get(path):
            with urllib.request.urlopen(f"{address}{path}?{token}", timeout=60) as response:
                return response.read()

        assert get("") == (STATIC / "index.html").read_bytes()
        assert b'"first"' in get("api/runs")
        for file in filter(lambda path: path.is_file(), STATIC.rglob("*.*")):
            assert get(f"static/{file.relative_to(STATIC).as_posix()}") == file.read_bytes()
    finally:
        server.kill()
