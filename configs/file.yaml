# yaml-language-server: $schema=schema.json
# Follows a CSV file as it grows. To try it: spcmon simulate configs/line1.csv
store: file.db
sources:
  - {type: file, path: line1.csv}
dashboard: {port: 8050}
