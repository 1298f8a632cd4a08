# Routes by a model's decision.
inputs:
  id: { type: string, pattern: '^[\w-]+$' }
  text: { type: string, pattern: '\S' }
nodes:
  choose:
    model:
      prompt: "Is this request urgent (priority) or routine (standard)? ${{ inputs.text }}"
      schema: { type: object, required: [branch], properties: { branch: { enum: [priority, standard] } } }
  priority:
    needs: choose
    when: ${{ nodes.choose.output.branch == 'priority' }}
    graph: extract.yaml
    with: { text: "An urgent request: ${{ inputs.text }}" }
  standard:
    needs: choose
    when: ${{ nodes.choose.output.branch == 'standard' }}
    graph: extract.yaml
    with: { text: "${{ inputs.text }}" }
  deliver:
    needs: [priority, standard]
    join: any
    graph: deliver.yaml
    with:
      id: ${{ inputs.id }}
      content: >-
        ${{ dict(nodes.priority.output, route='priority', queue='expedited') if nodes.priority.output
        else dict(nodes.standard.output, route='standard', queue='normal') }}
outputs:
  content: ${{ nodes.deliver.output.content }}
  receipt: ${{ nodes.deliver.output.receipt }}
