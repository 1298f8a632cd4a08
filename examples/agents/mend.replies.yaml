# For a repository of the files in app/.
- calls: [{ name: open_repo, arguments: { name: app } }]
- calls: [{ name: run_command, arguments: { command: python3 -B -m unittest, cwd: repos/app } }]
- when: FAILED
  calls:
    - name: apply_patch
      arguments:
        patch: |
          *** Begin Patch
          *** Update File: repos/app/prices.py
          @@ def discounted(price: float, percent: float) -> float:
          -    return price * percent / 100
          +    return price * (100 - percent) / 100
          *** End Patch
- calls: [{ name: run_command, arguments: { command: python3 -B -m unittest, cwd: repos/app } }]
- when: OK
  calls: [{ name: repo_commit, arguments: { name: app, message: Take the discount off the price } }]
- calls: [{ name: export_patch, arguments: { name: app } }]
- text: The discount was returned in place of the price. The patch is patches/app.patch.
