# Writes a workbook with a script, and repairs the script when it fails.
#   droveway scripted-model workbook.replies.yaml -- droveway run workbook.yaml
nodes:
  agent:
    image: office
    agent:
      prompt: Make budget.xlsx, with rent 900, food 350 and their total.
      mode: auto
      tools: [script, office]
