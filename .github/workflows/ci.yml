name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # The tests need overlays, which Ubuntu's bubblewrap lacks. The runner has conda.
      - name: Install bubblewrap
        run: |
          conda create --yes --quiet --prefix /opt/stockade-ci --override-channels \
            --channel conda-forge 'bubblewrap>=0.11'
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap
          sudo ln -sf /opt/stockade-ci/bin/bwrap /usr/bin/bwrap
      - name: Allow user namespaces, which the tests make with several programs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: ./ci
        with:
          run: touch made-inside && ! touch .github/planted
          fail-on-block: "true"
      - run: test -e made-inside
