# yaml-language-server: $schema=schema.json
# Polls a historian's table, which has a row for each value.
store: sql.db
sources:
  - type: sql
    url: ${HISTORIAN_URL:-sqlite:///historian.db}
    table: history
    cursor: id
    every: 5s
    read: {time_column: stamp, channel_column: tag, value_column: value, good_quality: 192}
