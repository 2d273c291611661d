name: Issue to pull request

on:
  issues:
    types: [labeled]

permissions:
  contents: write
  issues: read
  pull-requests: write
  statuses: write

jobs:
  resolve:
    if: github.event.label.name == 'tackroom'
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    concurrency: issue-${{ github.event.issue.number }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0

      - name: Install tackroom
        env:
          SOURCE: ${{ vars.TACKROOM_SOURCE }}
        run: pipx install "tackroom[docker] @ ${SOURCE:?Set the variable TACKROOM_SOURCE}"

      # People with the role Triage can add a label too, and so can an issue's template, for anybody.
      - name: Require write access
        env:
          GH_TOKEN: ${{ github.token }}
          SENDER: ${{ github.event.sender.login }}
        run: gh api "repos/$GITHUB_REPOSITORY/collaborators/$SENDER/permission" --jq .permission | grep -xE 'admin|write'

      # Exit code 3 is a change that was not accepted. It goes on, and becomes a draft.
      - name: Run the agent
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GH_TOKEN: ${{ github.token }}
          ISSUE: ${{ github.event.issue.html_url }}
        run: |
          # The runner would obey a line of the agent's that began with two colons.
          echo "::stop-commands::$(head -c 32 /dev/urandom | sha256sum | cut -c 1-32)"
          tackroom run --issue "$ISSUE" --trust || [ $? = 3 ]

      - name: Open the pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          tackroom changes push last --force --yes --json | jq -e .request_url
