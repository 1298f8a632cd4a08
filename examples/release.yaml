name: release
description: Builds a package, waits until a person approves exactly that package, and then publishes it once.
inputs:
  version: { type: string, pattern: '^\d+\.\d+\.\d+$', default: 1.0.0 }
concurrency: { key: release, limit: 1 }
nodes:
  build:
    shell: echo "version $VERSION" | gzip > /out/package.gz; sha256sum < /out/package.gz | cut -d' ' -f1
    env: { VERSION: "${{ inputs.version }}" }
    capture: text
  gate:
    needs: [build]
    approval:
      payload: { version: "${{ inputs.version }}", sha256: "${{ nodes.build.output }}" }
      timeout: 2d
  publish:
    needs: [build, gate]
    at_most_once: true
    shell: |
      echo "$APPROVED  /in/build/package.gz" | sha256sum -c -s
      cp /in/build/package.gz "/out/package-$VERSION.gz"
    env:
      APPROVED: ${{ nodes.gate.output.payload.sha256 }}
      VERSION: ${{ inputs.version }}
outputs:
  approved_by: ${{ nodes.gate.output.actor }}
