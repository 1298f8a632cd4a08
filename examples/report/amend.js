/** @returns {Promise<string[]>} */
export async function main() {
  const book = new ExcelJS.Workbook();
  await book.xlsx.readFile("/in/sales.xlsx");
  book.worksheets[0].getCell("G1").value = "已批准";
  await book.xlsx.writeFile("sales.xlsx");

  const { out_dir } = ooxml_unpack({ path: "/in/sales.docx" });
  fs_patch({ path: `${out_dir}/word/document.xml`, edits: [{ old: "Status: draft", new: "Status: approved 已批准" }] });
  return ["sales.xlsx", ooxml_pack({ dir: out_dir, out_path: "sales.docx" }).path];
}
