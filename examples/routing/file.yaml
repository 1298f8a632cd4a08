# Routes by the type of a file. docs/guides/routing.md says how to build the image `parsers`.
#   droveway run file.yaml --file document=note.pdf -i id=f1 -i name=note.pdf -i media_type=application/pdf --volume models=DIR
inputs:
  id: { type: string, pattern: '^[\w-]+$' }
  name: { type: string }
  media_type: { type: string }
defaults: { image: parsers, timeout: 3m }
nodes:
  parse:
    run: [python3, /src/parse.py, /in/document, "${{ inputs.name }}", "${{ inputs.media_type }}"]
    capture: json
    volumes: { models: /models }
  extract:
    needs: parse
    graph: extract.yaml
    with: { text: "This is the ${{ nodes.parse.output.route }} file's content: ${{ nodes.parse.output.content }}" }
  deliver:
    needs: [parse, extract]
    graph: deliver.yaml
    with:
      id: ${{ inputs.id }}
      content: ${{ dict(nodes.extract.output, route=nodes.parse.output.route, file=inputs.name) }}
outputs:
  content: ${{ nodes.deliver.output.content }}
  receipt: ${{ nodes.deliver.output.receipt }}
  parsed: ${{ nodes.parse.output }}
