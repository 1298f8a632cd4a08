name: sweep
description: Fits a curve with 60 settings. Some diverge and fail; the best of the others wins.
defaults: { image: python }
nodes:
  fit:
    map:
      matrix:
        rate: [0.001, 0.01, 0.1, 0.5, 4]
        degree: [1, 2, 3, 5]
        steps: [10, 100, 400]
    tolerate: 25%
    run: [python3, /src/fit.py]
    with: ${{ item }}
    capture: json
    resources: { memory: 128MiB }
    cache: { ttl: 1d }
  best:
    needs: [fit]
    value: ${{ nodes.fit.output | reject('none') | sort(attribute='error') | first }}
outputs:
  best: ${{ nodes.best.output }}
  diverged: ${{ nodes.fit.output | select('none') | list | length }}
