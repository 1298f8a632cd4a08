/** @returns {Promise<string>} */
export async function main() {
  const book = new ExcelJS.Workbook();
  await book.addWorksheet("Locked").protect("x");
  await book.xlsx.writeFile("locked.xlsx");
  return "locked.xlsx";
}
