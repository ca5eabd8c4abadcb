name: Stockade
description: Run an agent's job in a verified sandbox, under the base branch's policy
inputs:
  run:
    description: The script to run in the sandbox, as a step with shell bash is run
    required: true
  profiles:
    description: Profiles to add to stockade.yaml, one a line, as names or as paths in the repository
    default: ""
  working-directory:
    description: The top of the checkout
    default: .
  fail-on-block:
    description: Whether a job that was refused anything fails, true or false
    default: "false"
outputs:
  status:
    description: The exit status of the job, or 125 if Stockade refused to run it
    value: ${{ steps.job.outputs.status }}
  refused:
    description: How many connections and requests were refused
    value: ${{ steps.job.outputs.refused }}
  log:
    description: The path of the audit log, which is empty if the job was not run
    value: ${{ steps.job.outputs.log }}
  outputs:
    description: What the job wrote to GITHUB_OUTPUT, as one JSON object. The agent chose this text.
    value: ${{ steps.job.outputs.outputs }}
runs:
  using: composite
  steps:
    - name: Install Stockade
      shell: bash
      run: '"$GITHUB_ACTION_PATH/install" "$RUNNER_TEMP/stockade"'
    - name: Verify the sandbox and run the job
      id: job
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # Inputs travel as variables, so that this shell never reads them as code.
      env:
        STOCKADE_CI_RUN: ${{ inputs.run }}
        STOCKADE_CI_PROFILES: ${{ inputs.profiles }}
        STOCKADE_CI_FAIL_ON_BLOCK: ${{ inputs.fail-on-block }}
      run: exec "$RUNNER_TEMP/stockade/bin/python" -I "$GITHUB_ACTION_PATH/job.py"
