# The built-in tools. `needs` lists the arguments that are required.
- name: read_file
  family: fs
  description: Read a file of the workspace or of a skill. Text comes as numbered lines, and an image as itself.
  needs: [path]
  takes:
    path: &text { type: string }
    offset: { type: integer, minimum: 1, description: The first line }
    limit: { type: integer, minimum: 1, description: "How many lines; default 2000" }
    line_width: { type: integer, minimum: 1, maximum: 50000 }
- { name: list_dir, family: fs, description: List a folder of the workspace., takes: { path: *text } }
- name: search_files
  family: fs
  description: Find files by a glob (pattern), lines by a regular expression (query), or both.
  takes: { pattern: *text, query: *text }
- name: delete_file
  family: fs
  writes: true
  description: Delete a file, or with recursive a folder.
  needs: [path]
  takes: { path: *text, recursive: &flag { type: boolean } }
- name: apply_patch
  family: patch
  writes: true
  description: |-
    Add, change, move and delete files, all or none. The patch looks like this:
    *** Begin Patch
    *** Add File: new.txt
    +a line
    *** Update File: old.py
    *** Move to: optional.py
    @@ optional line above the change
     unchanged line
    -removed line
    +added line
    *** Delete File: gone.txt
    *** End Patch
  needs: [patch]
  takes: { patch: *text }
- name: run_command
  family: cmd
  writes: true
  description: Run a command in the workspace, with bash if there is one. After its timeout it goes on in the background.
  needs: [command]
  takes:
    command: *text
    timeout_ms: { type: integer, minimum: 1, maximum: 600000 }
    background: *flag
    cwd: *text
    env: { type: array, maxItems: 32, items: { type: string, description: NAME=VALUE } }
    tail_lines: { type: integer, minimum: 1, maximum: 2000 }
- {
    name: task_output,
    family: cmd,
    description: The state and output of a background command.,
    needs: [task_id],
    takes: { task_id: *text },
  }
- { name: task_stop, family: cmd, description: Kill a background command., needs: [task_id], takes: { task_id: *text } }
- { name: web_fetch, family: web, description: Fetch a web page as Markdown., needs: [url], takes: { url: *text } }
- name: open_repo
  family: repo
  writes: true
  description: Check out a registered repository at repos/NAME, on a branch of your own.
  needs: [name]
  takes: { name: *text, ref: *text }
- {
    name: repo_status,
    family: repo,
    description: The branch and changes of an open repository.,
    needs: [name],
    takes: { name: *text },
  }
- {
    name: repo_diff,
    family: repo,
    description: All changes since your branch began.,
    needs: [name],
    takes: { name: *text, path: *text },
  }
- name: repo_commit
  family: repo
  writes: true
  description: Commit all changes.
  needs: [name, message]
  takes: { name: *text, message: { type: string, minLength: 1 } }
- {
    name: export_patch,
    family: repo,
    writes: true,
    description: Save your commits as a patch file.,
    needs: [name],
    takes: { name: *text },
  }
- name: write_docx
  family: office
  writes: true
  description: Write a Word file.
  needs: [path, blocks]
  takes:
    path: *text
    blocks:
      type: array
      maxItems: 5000
      items:
        type: object
        required: [type]
        properties:
          type: { type: string, enum: [heading, paragraph, list_item, table] }
          level: { type: integer, minimum: 1, maximum: 4 }
          text: *text
          rows:
            &rows {
              type: array,
              maxItems: 5000,
              items: { type: array, maxItems: 256, items: { type: [string, number, boolean, "null"] } },
            }
- name: write_xlsx
  family: office
  writes: true
  description: Write a workbook of plain values.
  needs: [path, sheets]
  takes:
    path: *text
    sheets:
      {
        type: array,
        minItems: 1,
        maxItems: 32,
        items: { type: object, required: [name, rows], properties: { name: *text, rows: *rows } },
      }
- { name: read_docx, family: office, description: The text of a Word file., needs: [path], takes: { path: *text } }
- {
    name: read_xlsx,
    family: office,
    description: The cells of one sheet of a workbook.,
    needs: [path],
    takes: { path: *text, sheet: *text },
  }
- {
    name: read_pptx,
    family: office,
    description: The text of each slide of a deck.,
    needs: [path],
    takes: { path: *text },
  }
- name: skill_run
  family: script
  writes: true
  description: Run JavaScript (code, or the file at path) with ExcelJS, docx, PptxGenJS and pdf-lib. Call skill_read first.
  takes: { code: *text, path: *text, timeout_secs: { type: number } }
- name: skill_read
  family: script
  description: The guide to writing scripts for skill_run.
  needs: [skill]
  takes: { skill: { type: string, enum: [runtime] } }
- name: fs_patch
  family: script
  writes: true
  description: Replace exact text in a file. Each old must occur once, unless replace_all.
  needs: [path, edits]
  takes:
    path: *text
    edits:
      {
        type: array,
        items: { type: object, required: [old, new], properties: { old: *text, new: *text, replace_all: *flag } },
      }
- name: ooxml_unpack
  family: script
  writes: true
  description: Unpack a docx, xlsx or pptx file, to edit its XML.
  needs: [path]
  takes: { path: *text, out_dir: *text, merge_runs: *flag }
- name: ooxml_pack
  family: script
  writes: true
  description: Check an unpacked Office file, and pack it.
  needs: [dir, out_path]
  takes: { dir: *text, out_path: *text, original: *text }
- name: todo_write
  family: todo
  description: Replace your to-do list. At most one item is in progress.
  needs: [todos]
  takes:
    todos:
      type: array
      minItems: 1
      maxItems: 50
      items:
        type: object
        required: [content, status]
        properties:
          content: { type: string, minLength: 1, maxLength: 200 }
          status: { type: string, enum: [pending, in_progress, completed] }
          priority: { type: string, enum: [high, medium, low] }
- name: ask_user
  family: ask
  description: Ask the user a question, and wait. Give options, allow free text, or both.
  needs: [question]
  takes:
    question: { type: string, minLength: 1, maxLength: 500 }
    options:
      {
        type: array,
        maxItems: 6,
        items:
          {
            type: object,
            required: [label],
            properties: { label: &line { type: string, maxLength: 500 }, value: *line },
          },
      }
    allow_multi: *flag
    allow_free_text: *flag
- name: submit_plan
  family: plan
  description: Submit a plan for the user's approval, before you change anything.
  needs: [task, summary, steps]
  takes:
    task: *line
    summary: &prose { type: string, maxLength: 5000 }
    steps:
      {
        type: array,
        minItems: 1,
        maxItems: 20,
        items: { type: object, required: [title], properties: { title: *line, detail: *prose } },
      }
    risks: *prose
- { name: get_current_time, family: time, description: The date and time. }
- name: spawn
  family: spawn
  description: Give a task to a sub-agent with a fresh context and a copy of the workspace. Its changes come back with its answer.
  needs: [task]
  takes: { task: *text, tools: *text, expect: *text, background: *flag }
- name: task
  family: ""
  description: "Give a task to a specialist, and get its answer. They are:"
  needs: [agent, task]
  takes: { agent: *text, task: *text }
- name: transfer_to_agent
  family: ""
  description: "Hand the whole conversation to another agent, which hands it back. They are:"
  needs: [agent]
  takes: { agent: *text }
- name: tool_search
  family: ""
  description: "Load tools by keywords (+word must match), or by select:a,b. These can be loaded:"
  needs: [query]
  takes: { query: *text, max_results: { type: integer, minimum: 1 } }
- name: skill
  family: ""
  description: "Load a skill's instructions. The skills are:"
  needs: [skill]
  takes: { skill: *text }
- name: recall
  family: ""
  description: Search the user's earlier sessions for all of some words. With none, you get the latest.
  takes: { query: *line }
