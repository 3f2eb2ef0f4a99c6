"""Small PDFs, made from each page's drawing commands."""

import io

from pypdf import PdfWriter
from pypdf.generic import ArrayObject, DecodedStreamObject, DictionaryObject, NameObject

SCAN = b"q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI Q"
UNMAPPED = b"BT /F2 11 Tf 50 700 Td <002b0048004f004f00520003005a00520055004f0047> Tj ET"


def page_of(*lines, size=11, top=740):
    shown = " ".join(f"({line}) Tj 0 -14 Td" for line in lines)
    return f"BT /F1 {size} Tf 50 {top} Td {shown} ET ".encode()


def _named(**entries):
    made = {
        key: NameObject(f"/{value}") if isinstance(value, str) else value for key, value in entries.items()
    }
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in made.items()})


def pdf_of(*pages, password=None):
    plain = _named(Type="Font", Subtype="Type1", BaseFont="Helvetica", Encoding="WinAnsiEncoding")
    glyphs = ArrayObject([_named(Type="Font", Subtype="CIDFontType2", BaseFont="Subset")])
    unmapped = _named(
        Type="Font", Subtype="Type0", BaseFont="Subset", Encoding="Identity-H", DescendantFonts=glyphs
    )
    writer = PdfWriter()
    for commands in pages:
        page, stream = writer.add_blank_page(612, 792), DecodedStreamObject()
        stream.set_data(commands)
        page.replace_contents(stream.flate_encode())
        page[NameObject("/Resources")] = _named(Font=_named(F1=plain, F2=unmapped))
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(content := io.BytesIO())
    return content.getvalue()
