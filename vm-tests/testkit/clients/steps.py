"""Usage: steps.py PLAN_JSON COMMAND...

Lists tools and makes the plan's calls with the official Python SDK, and prints what came of each.
The plan has `mode`, `can_ask` and `steps`. A step has `tool`, `arguments` and, for a question
that comes during it, `answer`, the elicitation's result.
"""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.types import ElicitRequestParams, ElicitResult


async def main(plan_json: str, command: str, *args: str) -> None:
    plan = json.loads(plan_json)
    outcomes: list[dict[str, Any]] = []

    async def answer(context: object, params: ElicitRequestParams) -> ElicitResult:
        outcomes[-1]["questions"].append(params.message)
        return ElicitResult(**plan["steps"][len(outcomes) - 1]["answer"])

    server = StdioServerParameters(command=command, args=list(args), env={**os.environ})
    async with Client(
        stdio_client(server),
        mode=plan["mode"],
        elicitation_callback=answer if plan["can_ask"] else None,
    ) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        for step in plan["steps"]:
            outcome: dict[str, Any] = {"questions": []}
            outcomes.append(outcome)
            try:
                result = await client.call_tool(step["tool"], step["arguments"])
                outcome["result"] = result.model_dump(mode="json", by_alias=True)
            except MCPError as error:
                outcome["error"] = error.error.model_dump(mode="json")
    print(json.dumps({"tools": tools, "outcomes": outcomes}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
