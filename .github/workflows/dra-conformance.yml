# The lane files decide what runs at each stage, through their `ci` key.
name: dra-conformance

on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      kubernetes:
        description: The version to put through the release gate
        default: "1.34.3"
        required: true

permissions:
  contents: read

env:
  STAGE: ${{ github.event_name == 'pull_request' && 'presubmit' || github.event_name == 'schedule' && 'nightly' || 'release' }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      lanes: ${{ steps.lanes.outputs.lanes }}
    steps:
      - uses: actions/checkout@v4
      - run: make lint test
      - id: lanes
        env:
          KUBERNETES: ${{ inputs.kubernetes }}
        run: |
          lanes=$(.venv/bin/dra-conformance lanes --json --ci "$STAGE" ${KUBERNETES:+"--kubernetes=$KUBERNETES"})
          echo "lanes=$lanes" >> "$GITHUB_OUTPUT"

  lane:
    name: ${{ matrix.lane }} on ${{ matrix.kubernetes }}
    needs: plan
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.lanes) }}
    steps:
      - uses: actions/checkout@v4
      # Interrupted before the job is, so that the reports are written.
      - run: timeout --signal=INT 70m make e2e
        env:
          LANE: ${{ matrix.lane }}
          KUBERNETES: ${{ matrix.kubernetes }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          # Each attempt keeps its own report, so that running a job again does not hide its failure from the gate.
          name: report-${{ matrix.lane }}-${{ github.run_attempt }}
          path: _artifacts/${{ matrix.lane }}

  gate:
    needs: lane
    if: ${{ !cancelled() && github.event_name == 'workflow_dispatch' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: report-*
          path: reports
      - run: make install
      - run: .venv/bin/dra-conformance gate reports
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gate-${{ github.run_attempt }}
          path: _artifacts/gate
