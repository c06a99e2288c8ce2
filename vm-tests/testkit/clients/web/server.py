"""A server that fetches `url` through a keep-alive pool, or runs `argv`.

It obeys any request that has `arguments`, so a `ping` makes it act between calls.
"""

import json
import subprocess
import sys
from http.client import HTTPConnection, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

POOL: dict[str, HTTPConnection] = {}


def perform(arguments: dict[str, Any]) -> str:
    if "argv" in arguments:
        done = subprocess.run(
            arguments["argv"], capture_output=True, text=True, check=False
        )
        return done.stdout + done.stderr
    url = arguments["url"]
    parts = urlsplit(url)
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    connection = POOL.pop(url, None) or kind(parts.netloc)
    connection.request("GET", parts.path)
    page = connection.getresponse().read().decode()
    POOL[url] = connection
    return page


def answer(params: dict[str, Any]) -> dict[str, Any]:
    if "arguments" not in params:
        return {
            "protocolVersion": params.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "web", "version": "1"},
        }
    try:
        text = perform(params["arguments"])
    except OSError as error:
        text = f"failed: {error}"
    return {"content": [{"type": "text", "text": text}]}


def main() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            result = answer(request.get("params", {}))
            response = {"jsonrpc": "2.0", "id": request["id"], "result": result}
            print(json.dumps(response), flush=True)


if __name__ == "__main__":
    main()
