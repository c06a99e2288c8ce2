#!/bin/sh
# A server for an image with no libc: each call runs the shell line in its argument `line`.
while read -r request; do
    id=$(echo "$request" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    line=$(echo "$request" | sed -n 's/.*"line":"\([^"]*\)".*/\1/p')
    result='{"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "sh", "version": "1"}}'
    if [ -n "$line" ]; then
        said=$(sh -c "$line" 2>&1 </dev/null | tr -cd ' !#-[]-~')
        result='{"content": [{"type": "text", "text": "'$said'"}]}'
    fi
    [ -z "$id" ] || echo '{"jsonrpc": "2.0", "id": '"$id"', "result": '"$result"'}'
done
