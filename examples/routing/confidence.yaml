# Routes by a score that the application gives, here a table by code. There is never a third model call.
inputs:
  id: { type: string, pattern: '^[\w-]+$' }
  text: { type: string, pattern: '\S' }
  evidence: { type: string, default: "" }
  scores: { type: object, additionalProperties: { type: number, minimum: 0, maximum: 1 } }
nodes:
  first:
    graph: extract.yaml
    with: { text: "${{ inputs.text }}" }
  route:
    needs: first
    value: ${{ ['escalate', 'retry', 'analyze', 'return'][[0.4, 0.7, 0.9] | select('le', inputs.scores[nodes.first.output.code] | default(0)) | list | length] }}
  analyze:
    needs: [first, route]
    when: ${{ nodes.route.output == 'analyze' }}
    assert: { that: "${{ inputs.evidence | trim != '' }}", message: the evidence is blank }
    graph: extract.yaml
    with:
      {
        text: "${{ inputs.text }}\nCandidate: ${{ nodes.first.output }}\nThis evidence prevails: ${{ inputs.evidence }}",
      }
  retry:
    needs: route
    when: ${{ nodes.route.output == 'retry' }}
    graph: extract.yaml
    with: { text: "${{ inputs.text }}" }
  record:
    needs: [first, analyze, retry]
    join: any
    value: ${{ nodes.analyze.output or nodes.retry.output or nodes.first.output }}
  score:
    needs: record
    value: ${{ inputs.scores[nodes.record.output.code] | default(0) }}
  deliver:
    needs: [route, record, score]
    graph: deliver.yaml
    with:
      id: ${{ inputs.id }}
      content: >-
        ${{ dict(nodes.record.output, route=nodes.route.output, score=nodes.score.output,
        status='returned' if nodes.score.output >= 0.9 else 'pending_human') }}
outputs:
  content: ${{ nodes.deliver.output.content }}
  receipt: ${{ nodes.deliver.output.receipt }}
