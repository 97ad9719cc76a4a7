# yaml-language-server: $schema=schema.json
# Needs: pip install "spcmon[kafka]"
store: ${SPCMON_STORE:-kafka.db}  # or a PostgreSQL URL
retention: 90d
sources:
  - type: kafka
    brokers: ["127.0.0.1:9092"]
    topics: [measurements]
    consumer_group: spcmon
    payload: {channel: sensor, value: reading, time: timestamp}
defaults: {budget: one false alarm a month}
