name: count-words
inputs:
  text: { type: string }
nodes:
  count:
    shell: echo "$TEXT" | wc -w
    env: { TEXT: "${{ inputs.text }}" }
    capture: json
outputs:
  words: ${{ nodes.count.output }}
