name: hello
inputs:
  who: { type: string, default: world }
nodes:
  greet:
    shell: echo "Hello, $WHO"
    env: { WHO: "${{ inputs.who }}" }
    capture: text
outputs:
  greeting: ${{ nodes.greet.output }}
