"""Usage: parse.py PATH NAME MEDIA_TYPE. Checks that a file is what it claims to be, and prints its content as JSON."""

import csv
import hashlib
import io
import json
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

BYTES_MAX = 50 << 20
Content = str | list[list[str]]


def output_of(*argv: str | Path) -> str:
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60, check=False)
    if done.returncode != 0:
        raise ValueError(f"{argv[0]} cannot read it: {done.stderr.strip()}")
    return done.stdout


def read_csv(path: Path) -> Content:
    rows = csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""), strict=True)
    return [row for row in rows if any(row)]


def read_xlsx(path: Path) -> Content:
    import openpyxl

    sheet = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), data_only=True).active
    return [["" if cell is None else str(cell) for cell in row] for row in sheet.values]


def read_image(path: Path) -> Content:
    return output_of("tesseract", path, "-", "-l", "eng", "--psm", "6")


def transcribe(path: Path) -> Content:
    from faster_whisper import WhisperModel

    if not Path("/models/whisper").is_dir():
        raise ValueError("the volume `models` has no folder `whisper`")
    segments, _ = WhisperModel("/models/whisper", device="cpu").transcribe(str(path), language="en")
    return "".join(segment.text for segment in segments).strip()


XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
# The route, the extensions, how the bytes begin, and the parser.
TYPES: dict[str, tuple[str, str, bytes, Callable[[Path], Content]]] = {
    "application/pdf": ("pdf", ".pdf", rb"%PDF-", lambda path: output_of("pdftotext", "-layout", path, "-")),
    "text/csv": ("spreadsheet", ".csv", rb"", read_csv),
    XLSX: ("spreadsheet", ".xlsx", rb"PK", read_xlsx),
    "image/png": ("image", ".png", rb"\x89PNG", read_image),
    "image/jpeg": ("image", ".jpg .jpeg", rb"\xff\xd8\xff", read_image),
    "audio/wav": ("audio", ".wav", rb"RIFF....WAVE", transcribe),
    "audio/mpeg": ("audio", ".mp3", rb"ID3|\xff[\xe0-\xff]", transcribe),
}


def parse(path: Path, name: str, media_type: str) -> dict[str, Content]:
    if media_type not in TYPES:
        raise ValueError(f"its type {media_type} is none of {', '.join(TYPES)}")
    route, extensions, start, parser = TYPES[media_type]
    if Path(name).suffix.lower() not in extensions.split():
        raise ValueError(f"a file of type {media_type} ends in {extensions}")
    if not 0 < path.stat().st_size <= BYTES_MAX:
        raise ValueError("it is empty, or over 50 MiB")
    if not re.match(start, path.read_bytes(), re.DOTALL):
        raise ValueError(f"its bytes are not {media_type}")
    content = parser(path)
    if isinstance(content, list) and (len(content) < 2 or len({len(row) for row in content}) > 1):
        raise ValueError("a table needs a header and a row, all of one length")
    if isinstance(content, str) and not content.strip():
        raise ValueError("it holds no text")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return {"route": route, "name": name, "mediaType": media_type, "content": content, "sourceSha256": digest}


try:
    print(json.dumps(parse(Path(sys.argv[1]), sys.argv[2], sys.argv[3])))
except Exception as error:  # noqa: BLE001 Each parser has errors of its own.
    sys.exit(f"{sys.argv[2]} is refused: {error}")
