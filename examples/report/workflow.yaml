# Turns one node's figures into a workbook, a Word report, a deck and a PDF, and then amends two of them.
#   droveway run examples/report/workflow.yaml --file font=/usr/share/fonts/truetype/droid/DroidSansFallbackFull.ttf
#   droveway artifacts RUN --to reports
name: report
nodes:
  sales:
    shell: |
      awk -F, 'NR > 1 { printf "%s{\"region\":\"%s\",\"local\":\"%s\",\"units\":%d,\"price\":%s}", (NR > 2 ? "," : "["), $1, $2, $3, $4 }
        END { print "]" }' /src/sales.csv
    capture: json
  write:
    needs: sales
    map: [workbook, document, deck, handout]
    script: { path: "${{ item }}.js" }
    with: { rows: "${{ nodes.sales.output }}" }
  approve:
    needs: write
    files: { sales.xlsx: write/0/sales.xlsx, sales.docx: write/1/sales.docx }
    script: { path: amend.js }
outputs:
  files: ${{ nodes.write.output }}
