"""Small documents, as bytes. The Office files are written by the libraries that come with the `documents` extra."""

import io
import zipfile

_WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
SCAN = object()


def pdf(*pages, encrypted=False):
    """Each page is its text, or `SCAN` for a picture. No password opens an encrypted one."""
    kids = " ".join(f"{3 + 2 * at} 0 R" for at in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"]
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>>>"
    for page in pages:
        drawn = "BI /W 1 /H 1 /BPC 8 /CS /G ID x EI" if page is SCAN else f"BT /F 12 Tf 70 700 Td ({page}) Tj ET"
        contents = len(objects) + 2
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources{font}/Contents {contents} 0 R>>")
        objects.append(f"<</Length {len(drawn)}>>\nstream\n{drawn}\nendstream")
    body = "%PDF-1.4\n"
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, start=1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>/ID[(a)(a)]" if encrypted else ""
    trailer = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R{lock}>>\nstartxref\n{len(body)}\n%%EOF"
    return (body + table + trailer).encode("cp1252")


def handbook():
    """A Word file with headings, a tracked change, a word that is partly bold, a table and a footer."""
    import docx
    from docx.oxml import parse_xml

    document = docx.Document()
    document.sections[0].footer.paragraphs[0].text = "Internal"
    document.add_heading("Refunds", 1)
    paragraph = document.add_paragraph("They take ")
    paragraph._p.append(parse_xml(f'<w:del {_WORD} w:id="1"><w:r><w:delText>thirty</w:delText></w:r></w:del>'))
    paragraph._p.append(parse_xml(f'<w:ins {_WORD} w:id="2"><w:r><w:t>ten</w:t></w:r></w:ins>'))
    paragraph.add_run(" days, with")
    paragraph.add_run("out").bold = True
    paragraph.add_run(" a ")
    paragraph.add_run("small").font.strike = True
    paragraph.add_run(" fee_code.")
    document.add_heading("Abroad", 2)
    for cell, text in zip(document.add_table(2, 2)._cells, ["Country", "Fee", "Norway", "5"], strict=True):
        cell.text = text
    return _saved(document)


def deck():
    """Slides whose order is not that of their files, with speaker notes, an empty slide and a hidden one."""
    import pptx

    presentation = pptx.Presentation()
    for title in ("Roadmap", "", "Backup", "Welcome"):
        slide = presentation.slides.add_slide(presentation.slide_layouts[5])
        slide.shapes.title.text = title
    presentation.slides[0].notes_slide.notes_text_frame.text = "Thank the auditors"
    presentation.slides[2].element.set("show", "0")
    order = presentation.slides._sldIdLst
    order.insert(0, order[-1])
    return _saved(presentation)


def workbook(sheets, *, merged=(), hidden=()):
    """Each sheet's rows, by its name. A cell is a value, or a pair of a value and its number format."""
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for number, row in enumerate(rows, start=1):
            for column, cell in enumerate(row, start=1):
                if isinstance(cell, tuple):
                    sheet.cell(number, column, cell[0]).number_format = cell[1]
                else:
                    sheet.cell(number, column, cell)
    for cells in merged:
        book.worksheets[0].merge_cells(cells)
    return _saved(book)


def repacked(data, *, replace=(b"", b""), add=None):
    """An Office file with a replacement made in each of its members, and with further members."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, True, 1) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(*replace))
        for name, content in (add or {}).items():
            new.writestr(name, content)
    return file.getvalue()


def _saved(document):
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()
