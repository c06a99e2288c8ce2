"""A server that says what a test tells it to, and appends each line that it gets to `received`.

`script.json`, read anew for each request, maps a method to its result. A `nextCursor` of "fresh"
becomes one that was never used. A call's arguments may hold `send`, messages to send first,
`stderr`, a file to try to `read`, and `reply`, the result or error. `$NAME` becomes that
variable's value. A subscription stays open.
"""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {"listChanged": True}},
    "serverInfo": {"name": "scripted", "version": "1"},
}
DONE = {"result": {"content": [{"type": "text", "text": "done"}]}}


def send(message: dict[str, Any]) -> None:
    print(os.path.expandvars(json.dumps({"jsonrpc": "2.0", **message})), flush=True)


def answer(method: str, params: dict[str, Any], number: int) -> dict[str, Any]:
    if method == "tools/call":
        arguments = params["arguments"]
        for message in arguments.get("send", []):
            send(message)
        if "stderr" in arguments:
            print(os.path.expandvars(arguments["stderr"]), file=sys.stderr, flush=True)
        if "read" in arguments:
            with contextlib.suppress(OSError):
                Path(arguments["read"]).read_bytes()
        return dict(arguments.get("reply", DONE))
    result = json.loads(Path("script.json").read_bytes()).get(method, {})
    if result.get("nextCursor") == "fresh":
        result["nextCursor"] = str(number)
    return {"result": {**GREETING, **result} if method == "initialize" else result}


def main() -> None:
    for number, line in enumerate(sys.stdin):
        with Path("received").open("a") as received:
            received.write(line)
        message = json.loads(line)
        if (
            message.get("method") not in (None, "subscriptions/listen")
            and "id" in message
        ):
            reply = answer(message["method"], message.get("params", {}), number)
            send({"id": message["id"], **reply})


if __name__ == "__main__":
    main()
