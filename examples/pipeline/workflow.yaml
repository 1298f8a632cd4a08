name: pipeline
description: Each text goes through three steps on its own, and each step hands its files to the next.
inputs:
  texts:
    type: array
    items: { type: string }
    default: [The drove follows the road and the road follows the river, Sheep go where sheep have gone]
nodes:
  download:
    map: ${{ inputs.texts }}
    shell: printf '%s\n' "$TEXT" | gzip > /out/text.gz
    env: { TEXT: "${{ item }}" }
  pipe:
    needs: [download]
    map: ${{ inputs.texts }}
    files: { raw: "download/${{ index }}" }
    graph:
      nodes:
        unpack:
          shell: gunzip < /in/raw/text.gz > /out/text
        split:
          needs: [unpack]
          shell: tr 'A-Z ' 'a-z\n' < /in/unpack/text > /out/words
        count:
          needs: [split]
          shell: sort /in/split/words | uniq -c | sort -k1,1nr -k2 | tee /out/counts | awk 'NR == 1 {print $2}'
          capture: text
      outputs:
        commonest: ${{ nodes.count.output }}
      artifacts: count
outputs:
  commonest: ${{ nodes.pipe.output | map(attribute='commonest') | list }}
