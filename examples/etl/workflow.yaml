name: orders-etl
description: Loads a file of orders into SQLite each night, and writes a notice if that fails.
inputs:
  file: { type: string, default: orders.csv }
schedule: { cron: "30 2 * * *", timezone: America/New_York, overlap: skip, catch_up: latest }
labels: { team: data }
timeout: 30m
defaults: { image: python }
nodes:
  extract:
    shell: cp "/src/$FILE" /out/orders.csv
    env: { FILE: "${{ inputs.file }}" }
    retry: { attempts: 2, backoff: 1s, on: [exit] }
  transform:
    needs: [extract]
    run: [python3, /src/etl.py, transform]
  load:
    needs: [transform]
    run: [python3, /src/etl.py, load]
    capture: json
    concurrency: { key: warehouse, limit: 1 }
finally:
  notice:
    when: ${{ run.status != 'succeeded' }}
    shell: |
      printf 'The load of %s %s: %s\n' "$TIME" "$STATUS" "$ERRORS" | tee /out/notice.txt
    capture: text
    env:
      TIME: ${{ run.scheduled_at or 'today' }}
      STATUS: ${{ run.status }}
      ERRORS: ${{ run.errors | map(attribute='node') | join(', ') }}
outputs:
  cents_by_country: ${{ nodes.load.output }}
