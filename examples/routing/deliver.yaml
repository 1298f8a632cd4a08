# Every pattern ends here. This sink keeps the delivery as an artifact; yours may be an `http` node.
inputs:
  id: { type: string }
  content: { type: object }
nodes:
  sink:
    image: python
    run: [python3, /src/deliver.py]
    with: ${{ inputs }}
  receipt:
    needs: sink
    assert: { that: "${{ nodes.sink.output.status == 'accepted' and nodes.sink.output.deliveryId == inputs.id }}" }
    value: ${{ nodes.sink.output }}
artifacts: sink
outputs:
  content: ${{ inputs.content }}
  receipt: ${{ nodes.receipt.output }}
