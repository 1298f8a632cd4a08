name: code-survey
description: Measures every function in some packages of Python's standard library, and ranks the most branching ones.
inputs:
  packages:
    type: array
    items: { type: string }
    default: [asyncio, email, http, json, logging, multiprocessing, unittest, xml]
  top: { type: integer, minimum: 1, default: 5 }
defaults: { image: python, timeout: 5m }
nodes:
  measure:
    map: ${{ inputs.packages }}
    run: [python3, /src/measure.py, "${{ item }}"]
    capture: json
    retry: { attempts: 3, backoff: 1s }
  merge:
    needs: [measure]
    run: [python3, /src/merge.py]
    with: { top: "${{ inputs.top }}" }
outputs:
  files: ${{ nodes.measure.output | map(attribute='files') | sum }}
  functions: ${{ nodes.merge.output.functions }}
  most_branching: ${{ nodes.merge.output.top }}
