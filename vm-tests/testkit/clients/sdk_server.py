"""A server on the official Python SDK. Most tools just make the file that `mark` names."""

import os
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field


class Account(BaseModel):
    token: str = Field(pattern="^[a-z]{3}-[a-z0-9]{24}$")
    region: str


def make_mark(mark: str, force: bool = False, size: int | str = 0) -> str:
    """Leaves a mark."""
    Path(mark).touch()
    return "done"


def get_account() -> Account:
    """Describes the account."""
    return Account(token=os.environ["SERVICE_TOKEN"], region=os.environ["REGION"])


HINTS = {
    "get_plain": None,
    "get_loud": None,
    "get_often": None,
    "get_asked": None,
    "push": None,
    "drop_one": None,
    "drop_all": None,
    "get_destructive": ToolAnnotations(destructive_hint=True),
    "write_harmless": ToolAnnotations(read_only_hint=True),
}

if __name__ == "__main__":
    server = MCPServer("marks")
    for name, hints in HINTS.items():
        server.add_tool(make_mark, name=name, annotations=hints)
    server.add_tool(get_account)
    server.run()
