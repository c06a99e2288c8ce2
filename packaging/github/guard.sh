#!/usr/bin/env bash
# Runs the job under `mcpbox guard`, with a state folder in which it is the only job.
set -euo pipefail

folder=$MCPBOX_ACTION_FOLDER
if [ -z "$MCPBOX_ACTION_RUN" ]; then
    echo "::error::Give the job as the input \`run\`."
    exit 125
fi
# In a file, so that a secret written into the job stays out of the reports.
printf '%s\n' "$MCPBOX_ACTION_RUN" >"$folder/job.sh"

fail_on=${MCPBOX_ACTION_FAIL_ON//[[:space:]]/}
flags=(
    ${MCPBOX_ACTION_POLICY_DIR:+"--policy-dir=$MCPBOX_ACTION_POLICY_DIR"}
    ${MCPBOX_ACTION_EXPECT:+"--expect=$MCPBOX_ACTION_EXPECT"}
    ${MCPBOX_ACTION_PINS:+"--pins=$MCPBOX_ACTION_PINS"}
    ${fail_on:+"--fail-on=$fail_on"}
)
while read -r pattern; do
    flags+=(${pattern:+"--server=$pattern"})
done <<<"$MCPBOX_ACTION_SERVERS"
if [ "$MCPBOX_ACTION_UPDATE_PINS" = true ]; then
    flags+=(--update-pins)
fi
cd -- "${MCPBOX_ACTION_CWD:-.}"
unset "${!MCPBOX_ACTION_@}"
export MCPBOX_STATE_DIR=$folder/state
exec "$folder/mcpbox" guard "${flags[@]}" -- bash --noprofile --norc -eo pipefail "$folder/job.sh"
