# yaml-language-server: $schema=schema.json
# Takes JSON or CSV by POST. Set SPCMON_TOKEN to a long random text, which senders must give.
store: http.db
sources:
  - type: http
    port: 8060
    token: ${SPCMON_TOKEN}
defaults: {stale_after: 2h}  # measurements are sent by hand, so pauses are long
