"""Reads the files of examples/report with readers that share no code with their writers."""

import io
import sys
from pathlib import Path

import docx
import openpyxl
import pptx
import pypdf
from fontTools.ttLib import TTFont

folder = Path(sys.argv[1])

for path, note in [("write/0", None), ("approve", "已批准")]:
    sheet = openpyxl.load_workbook(folder / path / "sales.xlsx")["Sales 销售"]
    assert [cell.value for cell in sheet[3]][:5] == ["Shanghai", "上海", 200, 11, "=C3*D3"]
    assert (sheet["E5"].value, sheet["E5"].number_format, sheet["G1"].value) == ("=SUM(E2:E4)", "#,##0.00", note)
    assert sheet["A1"].font.bold and sheet["A1"].fill.fgColor.rgb == "FF1F4E79" and sheet.freeze_panes == "A2"

for path, status in [("write/1", "Status: draft"), ("approve", "Status: approved 已批准")]:
    report = docx.Document(folder / path / "sales.docx")
    assert [paragraph.text for paragraph in report.paragraphs[1:3]] == ["Sales report 销售报告", status]
    assert report.paragraphs[1].style.name == "Heading 1"
    assert [cell.text for cell in report.tables[0].rows[3].cells] == ["Chengdu", "成都", "80"]
    assert len(report.inline_shapes) == 1

title, logo, frame = pptx.Presentation(folder / "write/2/sales.pptx").slides[0].shapes
assert title.text == "Units by region 各地区销量" and logo.image.size == (96, 48)
assert list(frame.chart.plots[0].categories) == ["北京", "上海", "成都"]
assert list(frame.chart.plots[0].series[0].values) == [120, 200, 80]

cover, figures = (page.extract_text() for page in pypdf.PdfReader(folder / "write/3/sales.pdf").pages)
assert "销售报告" in cover and "Shanghai: 200" in figures and "上海" in figures, (cover, figures)

# Text can be extracted even where its glyphs are broken.
fonts = pypdf.PdfReader(folder / "write/3/sales.pdf").pages[1]["/Resources"]["/Font"].values()
embedded = next(font["/DescendantFonts"][0] for font in fonts if "/DescendantFonts" in font.get_object())
glyphs = TTFont(io.BytesIO(embedded["/FontDescriptor"]["/FontFile2"].get_data()))["glyf"]
assert sum(len(glyphs[name].getCoordinates(glyphs)[0]) > 10 for name in glyphs.glyphOrder) >= 6
