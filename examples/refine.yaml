name: refine
description: Improves a guess at a square root, until a review finds it close enough.
inputs:
  number: { type: number, exclusiveMinimum: 0, default: 2 }
nodes:
  root:
    loop:
      state: { guess: 1, rounds: 0 }
      update: { guess: "${{ result.guess }}", rounds: "${{ iteration + 1 }}" }
      until: ${{ result.is_close }}
      max: 20
    with: { number: "${{ inputs.number }}", guess: "${{ state.guess }}" }
    graph:
      nodes:
        improve:
          run:
            [awk, -v, "n=${{ inputs.number }}", -v, "x=${{ inputs.guess }}", 'BEGIN {printf "%.12f", (x + n / x) / 2}']
          capture: json
        review:
          needs: [improve]
          value: ${{ (nodes.improve.output ** 2 - inputs.number) | abs < 0.000001 }}
      outputs:
        guess: ${{ nodes.improve.output }}
        is_close: ${{ nodes.review.output }}
outputs:
  root: ${{ nodes.root.output.guess }}
  rounds: ${{ nodes.root.output.rounds }}
