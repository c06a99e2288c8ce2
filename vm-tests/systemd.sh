#!/bin/sh
# Runs once in a guest that has booted systemd: installs the package, and uses it as an operator would.
set -eux
exec >/dev/console 2>&1
finish() {
    journalctl --no-pager -u 'mcpbox*' | tail -n 60
    systemctl poweroff --force --force
}
trap finish EXIT

call() {
    curl --silent --show-error --max-time 120 http://127.0.0.1:8765/mcp \
        -H 'Authorization: Bearer sesame' -H 'Content-Type: application/json' \
        -H 'MCP-Protocol-Version: 2026-07-28' -H 'Mcp-Method: tools/call' -H 'Mcp-Name: read' \
        -d '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read",
            "arguments": {"path": "'"$1"'"}, "_meta": {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {}}}}'
}

eventually() {
    for _ in $(seq 60); do
        if "$@"; then return; fi
        sleep 1
    done
    return 1
}

in_journal() {
    journalctl --output cat _SYSTEMD_UNIT=mcpbox.service "$@" | grep .
}

dpkg --install /opt/mcpbox.deb
systemd-analyze verify --man=no mcpbox.service mcpbox-server@notes.service
mkdir -p /srv/notes /etc/mcpbox/servers
echo granted >/srv/notes/a
echo hidden >/srv/b
echo '{"mcpServers": {"notes": {"command": "/opt/fixture", "args": ["/srv/notes"]}}}' >/etc/mcpbox/servers.json
printf 'MCPBOX_LISTEN=127.0.0.1:8765\nMCPBOX_TOKEN=sesame\n' >/etc/mcpbox/servers/notes.env
systemctl enable --now mcpbox.service mcpbox-server@notes.service

call /srv/notes/a | grep granted
call /srv/b | grep 'mcpbox blocked'
eventually in_journal MCPBOX_VERDICT=blocked MCPBOX_TARGET=/srv/b "MCPBOX_UID=$(id -u mcpbox-notes)"
journalctl --output cat --output-fields MCPBOX_RECORD MCPBOX_TYPE=run_start | grep '"recorder":"ebpf","gate":"ebpf"'
mcpbox status | grep 'notes .* ebpf'

echo 'version = "x"' >/etc/mcpbox/baseline.toml
if systemctl reload mcpbox.service; then exit 1; fi
echo 'version = 1' >/etc/mcpbox/baseline.toml
systemctl reload mcpbox.service
eventually in_journal --grep 'reloaded the baseline'

# An upgrade restarts the daemon, and the same run goes on.
before=$(systemctl show --property MainPID mcpbox.service)
dpkg --install /opt/mcpbox.deb
[ "$(systemctl show --property MainPID mcpbox.service)" != "$before" ]
call /srv/notes/a | grep granted
call /srv/c | grep 'ENOENT\|mcpbox blocked'
eventually in_journal MCPBOX_TARGET=/srv/c
[ "$(in_journal MCPBOX_TYPE=run_start | wc -l)" = 1 ]

dpkg --purge mcpbox
if systemctl is-active mcpbox.service mcpbox-server@notes.service; then exit 1; fi
ls /etc/mcpbox/config.toml /var/lib/mcpbox/checkpoints/*/*.jsonl \
    /var/lib/mcpbox-server/notes/.local/state/mcpbox/logs/* /var/lib/mcpbox-server/notes/.local/state/mcpbox/pins/*
set +x
echo 'test result: ok. 1 passed'
echo 'mcpbox-vm: passed'
