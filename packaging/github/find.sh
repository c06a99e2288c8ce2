#!/usr/bin/env bash
# Takes the binary that was given, or the one on PATH. Without either, it names the cache of a build.
set -euo pipefail

if [ -n "$MCPBOX_ACTION_BINARY" ]; then
    if ! [[ $MCPBOX_ACTION_SHA256 =~ ^[0-9a-fA-F]{64}$ ]]; then
        echo "::error::With binary, give its SHA-256 in sha256."
        exit 1
    fi
    mcpbox=$(mktemp -d "$RUNNER_TEMP/mcpbox.XXXXXX")/mcpbox
    case $MCPBOX_ACTION_BINARY in
    https://*) curl --fail --silent --show-error --location --output "$mcpbox" "$MCPBOX_ACTION_BINARY" ;;
    *) cp -- "$MCPBOX_ACTION_BINARY" "$mcpbox" ;;
    esac
    if [ "$(sha256sum <"$mcpbox")" != "${MCPBOX_ACTION_SHA256,,}  -" ]; then
        echo "::error::The binary does not have the SHA-256 that was given."
        exit 1
    fi
    chmod 755 "$mcpbox"
    dirname "$mcpbox" >>"$GITHUB_PATH"
    echo "mcpbox=$mcpbox" >>"$GITHUB_OUTPUT"
elif mcpbox=$(command -v mcpbox); then
    echo "mcpbox=$mcpbox" >>"$GITHUB_OUTPUT"
else
    cd "$GITHUB_ACTION_PATH"
    # A build links the runner's libraries, so it fits only that kind of runner.
    sum=$(find Cargo.* ebpf policy supervisor /etc/os-release -xtype f -print0 | LC_ALL=C sort -z |
        xargs -0 sha256sum | sha256sum)
    echo "key=mcpbox-$(uname -m)-${sum%% *}" >>"$GITHUB_OUTPUT"
fi
