# An agent's job on each merge request. Set STOCKADE_REPOSITORY to your copy of Stockade, and
# STOCKADE_COMMIT to a commit of it that you have reviewed. See docs/ci.md.
agent:
  image: node:22-bookworm
  # Docker's default seccomp and AppArmor profiles refuse user namespaces: pick a runner that allows them.
  tags: [user-namespaces]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    STOCKADE_CI_RUN: ./agent --fix-tests
    STOCKADE_CI_PROFILES: ""
    STOCKADE_CI_FAIL_ON_BLOCK: "false"
    STOCKADE_CI_LOG: stockade-audit.jsonl
  artifacts:
    when: always
    paths: [stockade-audit.jsonl]
  script:
    - tools=$(mktemp -d)
    - git clone --quiet --no-checkout -- "$STOCKADE_REPOSITORY" "$tools/source"
    - git -C "$tools/source" checkout --quiet --detach "$STOCKADE_COMMIT"
    - '"$tools/source/ci/install" "$tools/venv"'
    - '"$tools/venv/bin/python" -I "$tools/source/ci/job.py"'
