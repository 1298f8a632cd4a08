const { PDFDocument } = PDFLib;

/** Makes a form of 50 fields, reads it again and fills it. @returns {Promise<string>} */
export async function main() {
  const blank = await PDFDocument.create();
  const page = blank.addPage();
  for (let row = 0; row < 50; row++) {
    const field = blank.getForm().createTextField(`row${row}`);
    field.addToPage(page, { x: 40, y: 20 + 16 * row, height: 14 });
  }
  const filled = await PDFDocument.load(await blank.save());
  for (const field of filled.getForm().getFields()) field.setText(`The value of ${field.getName()}`);
  doc_write("form.pdf", await filled.saveAsBase64());
  return "form.pdf";
}
