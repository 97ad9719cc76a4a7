# yaml-language-server: $schema=schema.json
# Reads a table from a pipe: gauge-reader | spcmon run configs/stdin.yaml
store: stdin.db
sources:
  - type: stdin
    read: {missing: -9999}
defaults:
  baseline: 100
  budget: 5000  # points per false alarm
