const { Document, HeadingLevel, ImageRun, Packer, Paragraph, Table, TableCell, TableRow, WidthType } = docx;

/** @param {unknown[]} cells @returns {Library} */
function row(cells) {
  return new TableRow({ children: cells.map((cell) => new TableCell({ children: [new Paragraph(String(cell))] })) });
}

/** @returns {Promise<string>} */
export async function main() {
  const logo = new ImageRun({
    type: "png",
    data: fs.readFileSync("/src/logo.png"),
    transformation: { width: 96, height: 48 },
  });
  const children = [
    new Paragraph({ children: [logo] }),
    new Paragraph({ text: "Sales report 销售报告", heading: HeadingLevel.HEADING_1 }),
    new Paragraph("Status: draft"),
    new Paragraph({ text: "By region", heading: HeadingLevel.HEADING_2 }),
    new Table({
      width: { size: 9000, type: WidthType.DXA },
      columnWidths: [3000, 3000, 3000],
      rows: [
        row(["Region", "地区", "Units"]),
        ...input.rows.map(({ region, local, units }) => row([region, local, units])),
      ],
    }),
  ];
  const styles = { default: { document: { run: { font: { ascii: "Calibri", eastAsia: "SimSun" }, size: 22 } } } };
  doc_write("sales.docx", await Packer.toBase64String(new Document({ styles, sections: [{ children }] })));
  return "sales.docx";
}
