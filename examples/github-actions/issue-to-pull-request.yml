name: Issue to pull request

on:
  issues:
    types: [labeled]

permissions:
  contents: write
  pull-requests: write

jobs:
  resolve:
    if: github.event.label.name == 'agent'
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

      # A stranger may have written the issue. It reaches the shell only as variables, and tackroom only on stdin.
      - name: Run the agent
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          NUMBER: ${{ github.event.issue.number }}
          TITLE: ${{ github.event.issue.title }}
          BODY: ${{ github.event.issue.body }}
        run: |
          # The runner would obey a line of the agent's that began with two colons.
          echo "::stop-commands::$(head -c 32 /dev/urandom | sha256sum | cut -c 1-32)"
          printf 'Resolve #%s: %s\n\n%s\n' "$NUMBER" "$TITLE" "$BODY" | tackroom run - --trust

      # Only an accepted change gets this far, and only this step can push.
      - name: Open the pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          tackroom changes push last --yes
