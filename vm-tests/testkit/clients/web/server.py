"""A server that fetches `url` through a keep-alive pool, sends `bytes` on a
connection that it keeps, or runs `argv`. A request has $TOKEN, if that is set.

It obeys any request that has `arguments`, so a `ping` makes it act between calls.
"""

import json
import os
import socket
import ssl
import subprocess
import sys
from http.client import HTTPConnection, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

POOL: dict[str, HTTPConnection] = {}
KEPT: dict[str, ssl.SSLSocket] = {}
TOKEN = os.environ.get("TOKEN", "")


def converse(host: str, text: str, until: str) -> str:
    if host not in KEPT:
        plain = socket.create_connection((host, 443))
        context = ssl.create_default_context()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        KEPT[host] = context.wrap_socket(plain, server_hostname=host)
    KEPT[host].sendall(text.replace("$TOKEN", TOKEN).encode("latin-1"))
    heard = ""
    while until not in heard and (more := KEPT[host].recv(65536)):
        heard += more.decode("latin-1")
    return heard


def perform(arguments: dict[str, Any]) -> str:
    if "argv" in arguments:
        done = subprocess.run(
            arguments["argv"], capture_output=True, text=True, check=False
        )
        return done.stdout + done.stderr
    if "bytes" in arguments:
        return converse(arguments["host"], arguments["bytes"], arguments["until"])
    url = arguments["url"]
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    connection = POOL.pop(origin, None) or kind(parts.netloc)
    headers = {"Authorization": f"Bearer {TOKEN}"} if TOKEN else {}
    connection.request(arguments.get("method", "GET"), parts.path, headers=headers)
    page = connection.getresponse().read().decode()
    POOL[origin] = connection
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
