# droveway run examples/airalogy/records.yaml
name: titrations
description: Validates records against a protocol, and computes the molarity of those that are valid.
inputs:
  count: { type: integer, default: 1000 }
nodes:
  # Made-up records. Every hundredth has more in it than a burette holds.
  records:
    map: ${{ range(inputs.count) }}
    value:
      sample_id: S-${{ item }}
      titrant_molarity: 0.1
      volume_ml: ${{ 75 if item % 100 == 99 else 15 + item % 10 }}
  validate:
    needs: records
    map: ${{ nodes.records.output }}
    protocol: { path: titration, call: validate, data: "${{ item }}" }
  assign:
    needs: validate
    map: ${{ nodes.validate.output | map(attribute='data') | rejectattr('errors', 'defined') | map(attribute='data') | list }}
    protocol: { path: titration, call: assign, var: molarity, data: "${{ item }}" }
outputs:
  valid: ${{ nodes.assign.output | length }}
  invalid: ${{ nodes.validate.output | selectattr('data.errors', 'defined') | map(attribute='data.data.sample_id') | list }}
  highest_molarity: ${{ nodes.assign.output | map(attribute='data.assigned_fields.molarity') | max }}
