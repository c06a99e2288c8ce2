# An example for .gitlab-ci.yml, in a project that has mcpbox as the submodule tools/mcpbox.
build-mcpbox:
  stage: build
  image: rust:1.95-bookworm
  variables:
    GIT_SUBMODULE_STRATEGY: normal
  script:
    - apt-get update && apt-get install -y clang pkg-config libelf-dev zlib1g-dev
    - cargo install --locked --path tools/mcpbox/supervisor --root .mcpbox-build
  artifacts:
    paths: [.mcpbox-build/bin/mcpbox]

agent:
  stage: test
  image: node:22-bookworm
  needs: [build-mcpbox]
  variables:
    # Outside the project, which servers may be granted, and this job's own.
    MCPBOX_STATE_DIR: $CI_PROJECT_DIR.tmp/mcpbox-$CI_JOB_ID
  before_script:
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
