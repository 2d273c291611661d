import base64
import io

from PIL import Image as Pillow

from tackroom.harness.images import image_of


def saved(made, kind="PNG", **options):
    file = io.BytesIO()
    made.save(file, kind, **options)
    return file.getvalue()


def picture(size=(40, 30), kind="PNG", colour="red", mode="RGB", **options):
    return saved(Pillow.new(mode, size, colour), kind, **options)


def image(colour="red"):
    return image_of(picture(colour=colour))


def opened(sent):
    return Pillow.open(io.BytesIO(base64.b64decode(sent.data)))
