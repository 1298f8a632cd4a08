/** @returns {Promise<string>} */
export async function main() {
  const book = new ExcelJS.Workbook();
  const sheet = book.addWorksheet("Sales 销售", { views: [{ state: "frozen", ySplit: 1 }] });
  sheet.columns = ["Region", "地区", "Units", "Price", "Revenue"].map((header) => ({ header, width: 14 }));
  for (const { region, local, units, price } of input.rows) {
    const row = sheet.rowCount + 1;
    sheet.addRow([region, local, units, price, { formula: `C${row}*D${row}` }]);
  }
  sheet.addRow(["Total", null, null, null, { formula: `SUM(E2:E${sheet.rowCount})` }]).font = { bold: true };
  sheet.getColumn(5).numFmt = "#,##0.00";
  sheet.getRow(1).font = { bold: true, color: { argb: "FFFFFFFF" } };
  sheet.getRow(1).fill = { type: "pattern", pattern: "solid", fgColor: { argb: "FF1F4E79" } };
  await book.xlsx.writeFile("sales.xlsx");
  return "sales.xlsx";
}
