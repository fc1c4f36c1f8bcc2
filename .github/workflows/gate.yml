name: gate

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 25
    steps:
      - uses: actions/checkout@v4
        with:
          # The gate needs the merge base.
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: make setup
      # HEAD is the pull request's merge commit. The event's own base may be older than its first parent.
      - name: Measure the change beside its base
        run: |
          code=0
          .venv/bin/scalelab gate --base HEAD^1 --format markdown --html gate.html > gate.md || code=$?
          tee -a "$GITHUB_STEP_SUMMARY" < gate.md
          if [ "$code" = 4 ]; then
            echo "::warning::The performance gate was inconclusive. See the job summary."
            code=0
          fi
          exit "$code"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: gate.html
