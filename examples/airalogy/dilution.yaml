# droveway run examples/airalogy/dilution.yaml
name: dilution
description: Runs an AIMD workflow, whose assigner goes on until its condition is false.
nodes:
  dilute:
    aimd:
      path: dilution
      records: { sample: { data: { var: { volume_ml: 300 } } } }
      options: { maxPasses: 10 }
outputs:
  dilutions: ${{ nodes.dilute.output.data.node_iterations.sample }}
  volume_ml: ${{ nodes.dilute.output.data.records.sample.data.var.volume_ml }}
