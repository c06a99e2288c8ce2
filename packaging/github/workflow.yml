# An example for .github/workflows, in a repository that has mcpbox as the submodule .github/mcpbox.
name: Agent

on:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  agent:
    runs-on: ubuntu-24.04
    permissions:
      # In a private repository, upload-sarif reads the workflow's run.
      actions: read
      contents: read
      security-events: write
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
          persist-credentials: false

      - id: guard
        uses: ./.github/mcpbox
        with:
          run: ./run-agent.sh
          policy-dir: .mcpbox/policies
          expect: server-filesystem
          fail-on: blocked,poisoned,unconfined

      - if: always() && steps.guard.outputs.sarif != ''
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.guard.outputs.sarif }}
          category: mcpbox

      - if: always() && steps.guard.outputs.html != ''
        uses: actions/upload-artifact@v4
        with:
          name: mcpbox-report
          path: ${{ steps.guard.outputs.html }}
