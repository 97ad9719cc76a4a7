# yaml-language-server: $schema=schema.json
# Needs: pip install "spcmon[kafka,postgresql]"
# Start `spcmon run workers.yaml` as often as there are cores or computers; see docs/workers.md.
store: ${SPCMON_STORE:-postgresql://spcmon@127.0.0.1/plant}
retention: 90d
sources:
  - type: kafka
    brokers: ["127.0.0.1:9092"]
    topics: [measurements]
    consumer_group: spcmon
    # Messages are keyed by line, so that a line's sensors and its tag share a partition:
    # key line1, value {"time": "2026-03-02T06:00:00Z", "product": "A", "bore": 25.003}
lines:
  Line 1:
    channels:
      line1/*: {context: line1/product}
dashboard: {port: 8050}
