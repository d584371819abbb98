name: Audit the wheels
on: [push, pull_request]
permissions:
  contents: read
jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - name: Build the wheels
        run: pip wheel --no-deps --wheel-dir dist .
      - name: Audit them
        shell: bash # with pipefail, so that the audit's exit status counts
        env:
          BLACKWHEEL: ${{ vars.BLACKWHEEL }}
        run: |
          pipx run --spec "$BLACKWHEEL" blackwheel audit dist/ \
            --gpu sm_120 --gpu sm_121 --driver 580 --markdown | tee -a "$GITHUB_STEP_SUMMARY"
