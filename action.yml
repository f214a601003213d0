name: dra-conformance
description: Prove that Kubernetes Dynamic Resource Allocation brings devices into containers, on kind

inputs:
  command:
    description: run, gate or driver. By default driver with helm, manifests or config, gate with reports, and else run
  lane:
    description: A lane's name or file. For the gate, the lanes to require, one on each line
  kubernetes:
    description: The version, such as "1.34". Quote it, or YAML reads 1.30 as 1.3
  helm:
    description: The chart of a driver
  manifests:
    description: The manifests of a driver, one path on each line
  config:
    description: The driver.toml of a driver
  image:
    description: Images of the driver to load into the nodes, one on each line
  reports:
    description: Folders whose reports the gate judges, one on each line. Without any it runs the lanes
  args:
    description: Further arguments. Quotes group words, and nothing is expanded
  minutes:
    description: After this long it is interrupted, and writes its reports. Give the job five more
    default: "90"

outputs:
  verdict:
    description: pass, partial, fail or inconclusive. Empty after bad input
    value: ${{ steps.suite.outputs.verdict }}
  reports:
    description: The folder of the reports
    value: ${{ steps.suite.outputs.reports }}
  artifact:
    description: The name under which they were uploaded
    value: ${{ steps.suite.outputs.artifact }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.12"
        update-environment: false

    # hashFiles cannot see outside the workspace.
    - id: cache
      shell: bash
      env:
        WHAT: ${{ inputs.command }} ${{ inputs.lane }} ${{ inputs.kubernetes }} ${{ inputs.reports }}
      run: |
        cd "$GITHUB_ACTION_PATH"
        pins=$(find requirements.lock drivers fixtures/dra_conformance/{cluster/images,config} -type f ! -name '*.pyc' \
          | sort | xargs cat | cksum | cut -d' ' -f1)
        family=dra-conformance-$RUNNER_OS-$RUNNER_ARCH-$pins
        {
          echo "family=$family"
          echo "key=$family-$(cksum <<< "$WHAT" | cut -d' ' -f1)"
          echo "folder=$RUNNER_TEMP/dra-conformance"
        } >> "$GITHUB_OUTPUT"

    - id: restore
      uses: actions/cache/restore@v5
      with:
        path: |
          ${{ steps.cache.outputs.folder }}/store
          ${{ steps.cache.outputs.folder }}/pip
        key: ${{ steps.cache.outputs.key }}
        restore-keys: ${{ steps.cache.outputs.family }}-

    - id: suite
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        PIP_CACHE_DIR: ${{ steps.cache.outputs.folder }}/pip
        DRA_CONFORMANCE_CACHE: ${{ steps.cache.outputs.folder }}
        DRA_CONFORMANCE_INPUTS: ${{ toJSON(inputs) }}
      run: |
        # This Python may lie elsewhere than it was built for. The job's own environment is left as it is.
        export LD_LIBRARY_PATH="${PYTHON%/*/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        make --silent --directory "$GITHUB_ACTION_PATH" install
        exec "$GITHUB_ACTION_PATH/.venv/bin/python" -P "$GITHUB_ACTION_PATH/action/step.py"

    - if: ${{ always() && steps.suite.outputs.reports }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.suite.outputs.artifact }}
        path: ${{ steps.suite.outputs.reports }}
        if-no-files-found: ignore

    - if: ${{ !cancelled() && steps.suite.outputs.verdict && steps.restore.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v5
      with:
        path: |
          ${{ steps.cache.outputs.folder }}/store
          ${{ steps.cache.outputs.folder }}/pip
        key: ${{ steps.cache.outputs.key }}
