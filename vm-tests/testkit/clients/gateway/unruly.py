"""Usage: unruly.py FOLDER. A server of the legacy era that misbehaves as it is told to.

FOLDER/script.json, read at each start and each list, may hold `tools` (more names), `description`,
`instructions`, `endless` (pages), `empty_cursor`, `start` ("exit", "hang" or "hate_strangers") and
`stubborn`.
Each start's pid is added to FOLDER/starts, and each message that comes to FOLDER/received.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]

FOLDER = Path(sys.argv[1])
TOOLS = ["echo", "crash", "hang", "flood", "send", "ask", "fail", "release"]
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {},
    "resources": {"subscribe": True},
    "completions": {},
    "logging": {},
}
FORM = {"type": "object", "properties": {}}
held: list[Any] = []


def script() -> Json:
    return dict(json.loads((FOLDER / "script.json").read_bytes()))


def append(name: str, line: str) -> None:
    with (FOLDER / name).open("a") as file:
        file.write(line)


def send(message: Json) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value: object) -> Json:
    return {"result": {"content": [{"type": "text", "text": json.dumps(value)}]}}


def definition(name: str) -> Json:
    properties = {"text": {"type": "string"}, "it's $(x)": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": ["text"]}
    return {
        "name": name,
        "description": script().get("description", f"Does {name}."),
        "inputSchema": schema if name == "echo" else FORM,
    }


def call(number: Any, params: Json) -> Json | None:
    arguments = params.get("arguments", {})
    token = params.get("_meta", {}).get("progressToken")
    if token is not None:
        progress = {
            "progressToken": token,
            "progress": 1,
            "message": arguments.get("text"),
        }
        send({"method": "notifications/progress", "params": progress})
    match params["name"]:
        case "crash":
            print("the last words", file=sys.stderr, flush=True)
            os._exit(7)
        case "hang":
            held.append(number)
            return None
        case "release":
            while held:
                send({"id": held.pop(), **text("released")})
        case "flood":
            sys.stderr.write("\x1b[2Jnoise\n" * 500_000)
        case "echo" if "size" in arguments:
            return text("x" * arguments["size"])
        case "echo" if "until" in arguments:
            while not (FOLDER / arguments["until"]).exists():
                time.sleep(0.01)
        case "send":
            send(arguments)
        case "ask":
            question = {"message": arguments["text"], "requestedSchema": FORM}
            send(
                {
                    "id": f"for {number}",
                    "method": "elicitation/create",
                    "params": question,
                }
            )
            return None
        case "fail":
            return {"result": {**text("it broke")["result"], "isError": True}}
    return text({**arguments, "server": FOLDER.name, "secret": os.environ.get("GIVEN")})


def answer(number: Any, method: str, params: Json) -> Json | None:
    name, told = FOLDER.name, script()
    tools = [definition(tool) for tool in TOOLS + told.get("tools", [])]
    resources = [
        {"uri": f"{scheme}://note", "name": "note"} for scheme in (name, "shared")
    ]
    results: Json = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": CAPABILITIES,
            "serverInfo": {"name": name, "version": "1"},
            "instructions": told.get("instructions", ""),
        },
        "tools/list": {"tools": tools},
        "prompts/list": {"prompts": [{"name": "greet"}]},
        "prompts/get": {"description": f"{name} {params.get('name')}", "messages": []},
        "resources/list": {"resources": resources},
        "resources/templates/list": {
            "resourceTemplates": [
                {"uriTemplate": f"{name}://rows/{{id}}", "name": "row"}
            ]
        },
        "resources/read": {"contents": [{"uri": params.get("uri"), "text": name}]},
        "resources/subscribe": {},
        "resources/unsubscribe": {},
        "logging/setLevel": {},
        "completion/complete": {
            "completion": {"values": [name, *params.get("ref", {}).values()]}
        },
    }
    if method == "tools/call":
        return call(number, params)
    if method == "tools/list" and told.get("endless"):
        return {"result": {"tools": [], "nextCursor": str(number)}}
    if method == "tools/list" and told.get("empty_cursor"):
        return {"result": {"tools": tools, "nextCursor": ""}}
    if method in results:
        return {"result": results[method]}
    if told.get("start") == "hate_strangers":
        sys.exit(9)
    return {"error": {"code": -32601, "message": "no such method"}}


def main() -> None:
    told = script()
    if told.get("stubborn"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    append("starts", f"{os.getpid()}\n")
    if told.get("start") == "exit":
        sys.exit("no licence key")
    while script().get("start") == "hang":
        time.sleep(0.05)
    for line in sys.stdin:
        append("received", line)
        message = json.loads(line)
        if "method" not in message:
            outcome = message.get("result", message.get("error"))
            send({"id": int(message["id"].removeprefix("for ")), **text(outcome)})
        elif "id" in message:
            reply = answer(message["id"], message["method"], message.get("params", {}))
            if reply is not None:
                send({"id": message["id"], **reply})
    while told.get("stubborn"):
        time.sleep(1)


if __name__ == "__main__":
    main()
