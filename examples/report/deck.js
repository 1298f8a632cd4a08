/** @returns {Promise<string>} */
export async function main() {
  const deck = new PptxGenJS();
  const slide = deck.addSlide();
  slide.addText("Units by region 各地区销量", { x: 0.5, y: 0.3, w: 7.5, h: 0.7, fontSize: 26, bold: true });
  slide.addImage({ path: "/src/logo.png", x: 8.5, y: 0.4, w: 1, h: 0.5 });
  const units = {
    name: "Units",
    labels: input.rows.map((row) => row.local),
    values: input.rows.map((row) => row.units),
  };
  slide.addChart(deck.ChartType.bar, [units], { x: 0.5, y: 1.2, w: 9, h: 4, showValue: true, chartColors: ["1F4E79"] });
  return deck.writeFile({ fileName: "sales.pptx" });
}
