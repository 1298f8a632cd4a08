const { PDFDocument, StandardFonts } = PDFLib;

/** @param {string[][]} lines each in Latin and in Chinese letters @returns {Promise<Library>} */
async function page(lines) {
  const pdf = await PDFDocument.create();
  const latin = await pdf.embedFont(StandardFonts.Helvetica);
  const chinese = fs.existsSync("/in/font") && (await pdf.embedFont(fs.readFileSync("/in/font"), { subset: true }));
  const sheet = pdf.addPage([420, 298]);
  for (const [index, [text, local]] of lines.entries()) {
    sheet.drawText(text, { font: latin, size: 18, x: 40, y: 240 - 36 * index });
    if (chinese) sheet.drawText(local, { font: chinese, size: 18, x: 260, y: 240 - 36 * index });
  }
  return PDFDocument.load(await pdf.save());
}

/** @returns {Promise<string>} */
export async function main() {
  const figures = input.rows.map(({ region, local, units }) => [`${region}: ${units}`, local]);
  const merged = await PDFDocument.create();
  for (const part of [await page([["Sales report", "销售报告"]]), await page(figures)]) {
    merged.addPage(...(await merged.copyPages(part, [0])));
  }
  doc_write("sales.pdf", await merged.saveAsBase64());
  return "sales.pdf";
}
