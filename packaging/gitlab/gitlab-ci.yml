# An example for .gitlab-ci.yml. Set MCPBOX_URL and MCPBOX_SHA256 to take a built binary.
# Otherwise it builds the submodule tools/mcpbox, once for each of its commits.
get-mcpbox:
  stage: build
  image: rust:1.95-bookworm
  variables:
    GIT_SUBMODULE_STRATEGY: normal
  cache:
    key: mcpbox
    paths: [.mcpbox-build/]
  script:
    - |
      mcpbox=.mcpbox-build/bin/mcpbox
      if [ -n "${MCPBOX_URL:-}" ]; then
        rm -rf .mcpbox-build
        curl --fail --location --create-dirs --output $mcpbox "$MCPBOX_URL"
        echo "$MCPBOX_SHA256  $mcpbox" | sha256sum --check --strict
      elif ! git -C tools/mcpbox rev-parse HEAD | cmp --silent - .mcpbox-build/commit; then
        apt-get update
        apt-get install -y clang pkg-config libelf-dev zlib1g-dev
        cargo install --force --locked --path tools/mcpbox/supervisor --root .mcpbox-build
        git -C tools/mcpbox rev-parse HEAD > .mcpbox-build/commit
      fi
  artifacts:
    paths: [.mcpbox-build/bin/mcpbox]

agent:
  stage: test
  image: node:22-bookworm
  needs: [get-mcpbox]
  variables:
    # Outside the project, which servers may be granted, and this job's own.
    MCPBOX_STATE_DIR: $CI_PROJECT_DIR.tmp/mcpbox-$CI_JOB_ID
  before_script:
    # Only a build from source needs this.
    - apt-get update && apt-get install -y libelf1
    - install .mcpbox-build/bin/mcpbox /usr/local/bin
  script:
    # The Docker executor clones with umask 0, and mcpbox refuses a policy that anyone can change.
    - chmod -R o-w .mcpbox
    - mcpbox guard --policy-dir .mcpbox/policies --expect server-filesystem
        --fail-on blocked,poisoned,unconfined -- ./run-agent.sh
  # This runs when the job fails too.
  after_script:
    - mkdir -p mcpbox-report
    - mcpbox report --format html > mcpbox-report/index.html
    - mcpbox report --format sarif > mcpbox-report/mcpbox.sarif
    - mcpbox report > mcpbox-report/summary.md
  artifacts:
    when: always
    expose_as: mcpbox report
    paths: [mcpbox-report/]
