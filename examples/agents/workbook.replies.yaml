- calls: [{ name: skill_read, arguments: { skill: runtime } }]
- calls:
    - name: skill_run
      arguments:
        code: |
          const book = new ExcelJS.Workbook();
          const sheet = book.addSheet("Budget");
          sheet.addRows([["rent", 900], ["food", 350], ["total", {formula: "B1+B2", result: 1250}]]);
          await book.xlsx.writeFile("budget.xlsx");
          return "written";
- when: '"line":2'
  calls:
    [
      {
        name: fs_patch,
        arguments: { path: .cache/skill-run/session/script.js, edits: [{ old: addSheet, new: addWorksheet }] },
      },
    ]
- calls: [{ name: skill_run, arguments: { path: .cache/skill-run/session/script.js } }]
- when: written_paths
  calls: [{ name: read_xlsx, arguments: { path: budget.xlsx } }]
- { when: "1250", text: budget.xlsx has a total of 1250. }
