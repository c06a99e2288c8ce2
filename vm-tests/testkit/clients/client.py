"""Usage: client.py TOOL ARGUMENTS_JSON COMMAND...

Calls one tool with the official Python SDK, and prints the tools' names and the result.
"""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters, stdio_client


async def main(tool: str, arguments: str, command: str, *args: str) -> None:
    server = StdioServerParameters(command=command, args=list(args))
    async with Client(stdio_client(server)) as client:
        listing = await client.list_tools()
        result = await client.call_tool(tool, json.loads(arguments))
    report = {
        "tools": [listed.name for listed in listing.tools],
        "result": result.model_dump(mode="json", by_alias=True),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
