name: mcpbox guard
description: Runs a job with every MCP server that it starts confined, and reports what they did.

inputs:
  run:
    description: The job, as a bash script.
    required: true
  working-directory:
    description: Where the job runs. The paths below start here.
    default: .
  policy-dir:
    description: A folder that holds a policy for each server, named ID.toml or SCRIPT.toml.
    default: ""
  servers:
    description: Names, paths or globs of servers that are not detected otherwise, one a line.
    default: ""
  expect:
    description: The servers that must have run under guard, with commas between.
    default: ""
  pins:
    description: A file of pinned tool definitions.
    default: ""
  update-pins:
    description: If true, new and changed tools are accepted, and written to the pins file.
    default: "false"
  fail-on:
    description: >-
      What fails a job that passed, with commas between: blocked, audited, poisoned, changed, lost,
      unconfined.
    default: ""
  binary:
    description: The path or https URL of a built mcpbox. Without one or one on PATH, it is built and cached.
    default: ""
  sha256:
    description: The SHA-256 that the binary must have.
    default: ""

outputs:
  sarif:
    description: The path of the SARIF file. Empty if the job could not be started.
    value: ${{ steps.report.outputs.sarif }}
  html:
    description: The path of the web page. Empty if the job could not be started.
    value: ${{ steps.report.outputs.html }}

# Inputs reach the scripts as variables, so that no input becomes a part of one.
runs:
  using: composite
  steps:
    - name: Find mcpbox
      id: find
      shell: bash
      env:
        MCPBOX_ACTION_BINARY: ${{ inputs.binary }}
        MCPBOX_ACTION_SHA256: ${{ inputs.sha256 }}
      run: bash "$GITHUB_ACTION_PATH/packaging/github/find.sh"
    - name: Restore a build
      id: cache
      if: steps.find.outputs.key != ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/mcpbox
        key: ${{ steps.find.outputs.key }}
    - name: Install mcpbox
      id: install
      shell: bash
      env:
        MCPBOX_ACTION_FOUND: ${{ steps.find.outputs.mcpbox }}
      run: bash "$GITHUB_ACTION_PATH/packaging/github/install.sh"
    # Before the job, which could change the file.
    - name: Save the build
      if: steps.find.outputs.key != '' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/mcpbox
        key: ${{ steps.find.outputs.key }}
    - name: Run the job
      shell: bash
      env:
        MCPBOX_ACTION_FOLDER: ${{ steps.install.outputs.folder }}
        MCPBOX_ACTION_RUN: ${{ inputs.run }}
        MCPBOX_ACTION_CWD: ${{ inputs.working-directory }}
        MCPBOX_ACTION_POLICY_DIR: ${{ inputs.policy-dir }}
        MCPBOX_ACTION_SERVERS: ${{ inputs.servers }}
        MCPBOX_ACTION_EXPECT: ${{ inputs.expect }}
        MCPBOX_ACTION_PINS: ${{ inputs.pins }}
        MCPBOX_ACTION_UPDATE_PINS: ${{ inputs.update-pins }}
        MCPBOX_ACTION_FAIL_ON: ${{ inputs.fail-on }}
      run: exec bash "$GITHUB_ACTION_PATH/packaging/github/guard.sh"
    - name: Write the reports
      id: report
      if: always() && steps.install.outcome == 'success'
      shell: bash
      env:
        MCPBOX_ACTION_FOLDER: ${{ steps.install.outputs.folder }}
      run: bash "$GITHUB_ACTION_PATH/packaging/github/report.sh"
