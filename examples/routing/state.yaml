# Routes by state: what is blocked is put off with no model call.
inputs:
  id: { type: string, pattern: '^[\w-]+$' }
  text: { type: string, pattern: '\S' }
  task: { enum: [extract, count] }
  state: { enum: [ready, blocked] }
nodes:
  defer:
    when: ${{ inputs.state == 'blocked' }}
    value: { route: defer, status: blocked }
  extract:
    when: ${{ inputs.state == 'ready' and inputs.task == 'extract' }}
    graph: extract.yaml
    with: { text: "${{ inputs.text }}" }
  count:
    when: ${{ inputs.state == 'ready' and inputs.task == 'count' }}
    model:
      prompt: "How many items are to be picked up? ${{ inputs.text }}"
      schema:
        {
          type: object,
          required: [quantity],
          properties: { quantity: { type: integer, minimum: 0 } },
          additionalProperties: false,
        }
  deliver:
    needs: [defer, extract, count]
    join: any
    graph: deliver.yaml
    with:
      id: ${{ inputs.id }}
      content: ${{ nodes.defer.output or dict(nodes.extract.output or nodes.count.output, route=inputs.task) }}
outputs:
  content: ${{ nodes.deliver.output.content }}
  receipt: ${{ nodes.deliver.output.receipt }}
