#!/usr/bin/env bash
# Makes a folder for one use of the action, with the mcpbox on PATH or else one built from here.
set -euo pipefail

if ! mcpbox=$(command -v mcpbox); then
    if ! command -v cargo >/dev/null; then
        echo "::error::Install Rust, or put mcpbox on PATH, in an earlier step."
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
    mcpbox=$RUNNER_TEMP/mcpbox/bin/mcpbox
    dirname "$mcpbox" >>"$GITHUB_PATH"
fi

folder=$(mktemp -d "$RUNNER_TEMP/mcpbox.XXXXXX")
ln -s "$(realpath "$mcpbox")" "$folder/mcpbox"
echo "folder=$folder" >>"$GITHUB_OUTPUT"
