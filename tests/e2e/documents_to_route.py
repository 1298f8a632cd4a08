"""Makes one file of each type that examples/routing/file.yaml reads, in the current folder."""

import subprocess
from pathlib import Path

import openpyxl
import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

book = openpyxl.Workbook()
book.active.append(["code", "quantity"])
book.active.append(["PARCEL", 3])
book.save("a.xlsx")
Path("a.CSV").write_bytes("\ufeffcode,quantity\r\n\r\nPARCEL,3\r\n".encode())
Path("uneven.csv").write_text("code,quantity\nPARCEL\n")

pdf = pypdf.PdfWriter()
page, text = pdf.add_blank_page(300, 80), DecodedStreamObject()
font = DictionaryObject(
    {NameObject("/Subtype"): NameObject("/Type1"), NameObject("/BaseFont"): NameObject("/Helvetica")}
)
page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): DictionaryObject({NameObject("/F"): font})})
text.set_data(b"BT /F 24 Tf 20 30 Td (PARCEL quantity 3) Tj ET")
page.replace_contents(text)
pdf.write("a.pdf")
for kind in ["-png", "-jpeg"]:
    subprocess.run(["pdftoppm", kind, "-singlefile", "a.pdf", "a"], check=True)
Path("cut.pdf").write_bytes(Path("a.pdf").read_bytes()[:40])
