# Two model calls side by side. Half a result is never delivered.
inputs:
  id: { type: string, pattern: '^[\w-]+$' }
  text: { type: string, pattern: '\S' }
nodes:
  owner:
    model:
      prompt: "Who owns this task? ${{ inputs.text }}"
      schema: { type: object, required: [owner], properties: { owner: { type: string, pattern: '\S' } } }
  deadline:
    model:
      prompt: "When is this task due? ${{ inputs.text }}"
      schema: { type: object, required: [deadline], properties: { deadline: { type: string, format: date } } }
  deliver:
    needs: [owner, deadline]
    graph: deliver.yaml
    with:
      id: ${{ inputs.id }}
      content:
        route: merged
        owner: ${{ nodes.owner.output.owner }}
        deadline: ${{ nodes.deadline.output.deadline }}
outputs:
  content: ${{ nodes.deliver.output.content }}
  receipt: ${{ nodes.deliver.output.receipt }}
