version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - misspell
    - nolintlint
    - rowserrcheck
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    misspell:
      ignore-rules: [mosquitto]
  exclusions:
    # Closing what was only read, and printing, have no failure worth handling.
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
