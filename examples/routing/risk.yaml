# Routes by risk, which comes from policy and never from the model. From 50 on, a person must approve the very record.
inputs:
  id: { type: string, pattern: '^[\w-]+$' }
  text: { type: string, pattern: '\S' }
  risk: { type: number, minimum: 0, maximum: 100 }
  ledger: { type: string, description: The URL of ledger.py }
nodes:
  extract:
    graph: extract.yaml
    with: { text: "${{ inputs.text }}" }
  route:
    value: ${{ ['execute', 'verify', 'confirm', 'human', 'human'][(inputs.risk // 25) | int] }}
  verify:
    needs: [extract, route]
    when: ${{ nodes.route.output == 'verify' }}
    http: { url: "${{ inputs.ledger }}/verify", body: "${{ nodes.extract.output }}" }
  review:
    needs: [extract, route, verify]
    join: any
    when: ${{ inputs.risk >= 50 or (inputs.risk >= 25 and nodes.verify.output.body != true) }}
    approval:
      payload:
        record: ${{ nodes.extract.output }}
        status: ${{ 'pending_confirmation' if nodes.route.output == 'confirm' else 'pending_human' }}
    allow_failure: true
  write:
    needs: [extract, review]
    join: any
    when: ${{ nodes.review.status != 'failed' }}
    http:
      method: PUT
      url: ${{ inputs.ledger }}/pickups/${{ inputs.id }}
      # What was approved, even if the run is resumed with another workflow.
      body: ${{ nodes.review.output.payload.record if nodes.review.output else nodes.extract.output }}
    retry: { attempts: 3, on: [network] }
  deliver:
    needs: [extract, route, write]
    join: any
    graph: deliver.yaml
    with:
      id: ${{ inputs.id }}
      content: ${{ dict(nodes.extract.output, route=nodes.route.output, status='executed' if nodes.write.output else 'rejected') }}
outputs:
  content: ${{ nodes.deliver.output.content }}
  receipt: ${{ nodes.deliver.output.receipt }}
