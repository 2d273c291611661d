# The manual as a site. `scripts/docs` builds it, and `scripts/docs serve` previews it.
site_name: tackroom
site_description: Run AI agents in a sandbox, with durable execution, human-in-the-loop approval and an audit trail.
strict: true
hooks:
  - scripts/mkdocs_hooks/repository_files.py
  - scripts/mkdocs_hooks/mermaid.py
  - scripts/mkdocs_hooks/search_ranking.py

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

not_in_nav: /repository/

theme:
  name: material
  font: false  # The default fonts would be fetched from Google.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - search.highlight
    - search.suggest
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light mode}

extra_css: [site.css]

plugins:
  - search:
      # Also split at code punctuation, so that "budget" finds `limits.budget`.
      separator: '[\s\-,:;!?=\[\]()"`/]+|\.(?!\d)'

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
  - toc:
      permalink: true
      # The same anchors as a git forge makes, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Get started:
      - Overview: index.md
      - install.md
      - quickstart.md
  - Guides:
      - Coding agents:
          - guides/repository.md
          - guides/review.md
          - guides/preview.md
          - guides/updating.md
          - guides/pull-requests.md
          - guides/checks.md
          - guides/chat.md
          - guides/editors.md
          - guides/attempts.md
          - guides/questions.md
          - guides/guests.md
      - Python:
          - guides/python.md
          - guides/python-tools.md
          - guides/web-services.md
          - guides/workflows.md
          - guides/guardrails.md
          - guides/migrating.md
      - Setup:
          - guides/configuration.md
          - guides/models.md
          - guides/local-models.md
          - guides/budgets.md
          - guides/permissions.md
          - guides/approvals.md
          - guides/network.md
          - guides/notifications.md
      - Capabilities:
          - guides/mcp.md
          - guides/retrieval.md
          - guides/skills.md
          - guides/memory.md
          - guides/sql.md
          - guides/attachments.md
          - guides/subagents.md
          - guides/hooks.md
          - guides/custom-harness.md
      - Sandboxes:
          - guides/toolchains.md
          - guides/dependencies.md
          - guides/services.md
          - guides/resources.md
          - guides/containers.md
          - guides/kubernetes.md
          - guides/hosted-sandboxes.md
          - guides/custom-sandbox.md
      - Evaluation and history:
          - guides/evals.md
          - guides/testing.md
          - guides/batch.md
          - guides/harbor.md
          - guides/history.md
          - guides/exports.md
          - guides/tracing.md
      - Teams and deployment:
          - guides/server.md
          - guides/console.md
          - guides/console-review.md
          - guides/remote-cli.md
          - guides/roles.md
          - guides/sso.md
          - guides/organisation-policy.md
          - guides/audit-log.md
          - guides/triggers.md
          - guides/forge-automation.md
          - guides/fleet.md
          - guides/operations.md
          - guides/agentcore.md
  - Concepts:
      - promises.md
      - concepts/durable-execution.md
      - concepts/sandbox.md
      - concepts/workspace.md
      - concepts/context.md
      - concepts/record.md
      - concepts/prompt-injection.md
      - concepts/security.md
      - architecture.md
      - concepts/glossary.md
  - Reference:
      - reference/cli.md
      - reference/commands.md
      - reference/keys.md
      - reference/python.md
      - reference/http-api.md
      - reference/tools.md
      - reference/providers.md
      - reference/record-format.md
      - reference/performance.md
      - reference/compatibility.md
      - Changelog: repository/CHANGELOG.md
      - Contributing: repository/CONTRIBUTING.md
