# Mends a failing test in a git repository, and exports the patch once a person has approved the commit.
#   droveway scripted-model mend.replies.yaml -- droveway run mend.yaml --file repo=REPO
#   droveway approve RUN mend
nodes:
  mend:
    image: agent
    agent:
      prompt: A test fails in the repository `app`. Mend the code, commit, and export the patch.
      mode: auto
      tools: [fs, patch, cmd]
      repos: { app: /in/repo }
      always_ask: [repo_commit]
outputs:
  summary: ${{ nodes.mend.output }}
