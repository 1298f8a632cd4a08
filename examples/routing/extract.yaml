# One model call that gives the record.
inputs:
  text: { type: string, pattern: '\S' }
nodes:
  ask:
    model:
      system: Extract the pickup code and the quantity.
      prompt: ${{ inputs.text }}
      schema:
        type: object
        required: [code, quantity]
        properties: { code: { type: string, pattern: '\S' }, quantity: { type: integer, minimum: 0 } }
outputs:
  code: ${{ nodes.ask.output.code }}
  quantity: ${{ nodes.ask.output.quantity }}
