# droveway run examples/airalogy/chart.yaml --file readings=examples/airalogy/readings.csv
name: titration-curve
description: Passes a CSV file to an assigner, and keeps the chart that it draws.
nodes:
  draw:
    protocol:
      path: titration
      call: assign
      var: curve
      data: { readings: airalogy.id.file.readings.csv }
      file_bridge:
        inputs: [{ id: airalogy.id.file.readings.csv, path: /in/readings }]
    # The library's client insists on these, even where it uses only the bridge.
    env: { AIRALOGY_BASE_URL: unused, AIRALOGY_API_KEY: unused }
  publish:
    needs: draw
    run: [cp, "/in/draw/${{ nodes.draw.output.files[0].path }}", /out/curve.svg]
outputs:
  end_point_ml: ${{ nodes.draw.output.data.assigned_fields.end_point_ml }}
