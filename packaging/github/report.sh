#!/usr/bin/env bash
# Writes the job summary, the SARIF file and the web page, however the job ended.
set -euo pipefail

folder=$MCPBOX_ACTION_FOLDER
export MCPBOX_STATE_DIR=$folder/state

if ! "$folder/mcpbox" report >>"$GITHUB_STEP_SUMMARY"; then
    printf '## mcpbox: no report\n\nThe log of this step says why.\n' >>"$GITHUB_STEP_SUMMARY"
    exit 1
fi
for format in sarif html; do
    "$folder/mcpbox" report --format "$format" >"$folder/mcpbox.$format"
    echo "$format=$folder/mcpbox.$format" >>"$GITHUB_OUTPUT"
done
