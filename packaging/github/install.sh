#!/usr/bin/env bash
# Makes a folder for one use of the action, with the mcpbox that was found, cached or is built here.
set -euo pipefail

mcpbox=${MCPBOX_ACTION_FOUND:-$RUNNER_TEMP/mcpbox/bin/mcpbox}
[ -n "$MCPBOX_ACTION_FOUND" ] || dirname "$mcpbox" >>"$GITHUB_PATH"
if ! [ -x "$mcpbox" ]; then
    if ! command -v cargo >/dev/null; then
        echo "::error::Give binary, or install Rust in an earlier step."
        exit 1
    fi
    if ! { command -v clang && command -v make && pkg-config --exists libelf zlib; } >/dev/null 2>&1; then
        sudo=()
        [ "$EUID" = 0 ] || sudo=(sudo)
        "${sudo[@]}" apt-get update
        "${sudo[@]}" apt-get install -y build-essential clang pkg-config libelf-dev zlib1g-dev
    fi
    # From the action's folder, so that the job's own cargo settings do not apply.
    cd "$GITHUB_ACTION_PATH"
    cargo install --locked --path supervisor --root "$RUNNER_TEMP/mcpbox"
fi

folder=$(mktemp -d "$RUNNER_TEMP/mcpbox.XXXXXX")
ln -s "$(realpath "$mcpbox")" "$folder/mcpbox"
echo "folder=$folder" >>"$GITHUB_OUTPUT"
