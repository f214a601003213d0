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
        default: "1.34"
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
      - uses: actions/checkout@v7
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
      - uses: actions/checkout@v7
      - uses: ./
        with:
          lane: ${{ matrix.lane }}
          kubernetes: ${{ matrix.kubernetes }}
          minutes: 70

  # It has no part in any verdict.
  explore:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - run: timeout --signal=INT 80m make explore ARGS="--minutes 60"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: explore-${{ github.run_attempt }}
          path: _artifacts/explore

  # The project's own tests on clusters, and the known bugs by version. None has a part in the release gate.
  project:
    name: make ${{ matrix.target }}
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        target: [habits, faults, inside, policies, defects, teeth]
    steps:
      - uses: actions/checkout@v7
      - run: make "$TARGET"
        env:
          TARGET: ${{ matrix.target }}

  gate:
    needs: lane
    if: ${{ !cancelled() && github.event_name == 'workflow_dispatch' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          pattern: dra-conformance-run-*
          path: reports
      - uses: ./
        with:
          reports: reports
