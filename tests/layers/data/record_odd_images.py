"""Writes odd_images.npz: oddly saved images, and what cv2.imread makes of them.

It needs opencv-python-headless (4.14 made the file), pypng and tifffile.
"""

import io
import struct
import tempfile
import zlib
from pathlib import Path

import cv2
import numpy as np
import png
import tifffile
from PIL import Image

HEIGHT, WIDTH = 5, 6
DEEP = np.random.default_rng(0).integers(65536, size=(HEIGHT, WIDTH, 4), dtype=np.uint16)
DEEP[0, :, :3] = DEEP[0, :, :1]  # a grey row
BYTES = (DEEP >> 8).astype(np.uint8)
RGBA, RGB = Image.fromarray(BYTES), Image.fromarray(BYTES[..., :3])
CMYK = Image.frombytes("CMYK", RGB.size, BYTES.tobytes())
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def exif(*entries):
    directory = struct.pack("<H", len(entries)) + b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + directory + bytes(4)


def plain_files():
    for kind in ("jpeg", "png", "bmp", "tiff", "webp", "ppm"):
        yield f"{kind} RGB", saved(RGB, kind)
    for kind in ("png", "tiff"):
        for image in (RGBA, RGBA.convert("LA"), RGB.quantize(9), RGB.convert("1")):
            yield f"{kind} {image.mode}", saved(image, kind)
    for kind in ("jpeg", "png", "tiff", "webp"):
        for orientation in range(1, 10) if kind == "jpeg" else (3, 6):
            yield f"{kind} orientation {orientation}", saved(RGB, kind, exif=exif((274, 3, 1, orientation)))
    yield "webp with XMP", saved(RGB, "webp", xmp=XMP)


def jpegs():
    turned, whole = (274, 3, 1, 6), saved(RGB.resize((16, 24)), "jpeg")
    yield "jpeg CMYK", saved(CMYK, "jpeg")
    yield "jpeg with XMP", saved(RGB, "jpeg", xmp=XMP)
    yield "jpeg with a mistyped resolution", saved(RGB, "jpeg", exif=exif(turned, (282, 2, 3, 0x3237)))
    yield "jpeg with a mistyped orientation", saved(RGB, "jpeg", exif=exif((274, 2, 1, 6)))
    yield "jpeg with a lost make", saved(RGB, "jpeg", exif=exif((271, 2, 99, 9999), turned))
    yield "jpeg with an empty profile", whole[:20] + b"\xff\xe2\0\x0eICC_PROFILE\0" + whole[20:]
    yield "jpeg without its end marker", whole[:-2]
    yield "jpeg cut short", whole[:-40]


def pngs():
    def with_chunk(kind, body, damage=0):
        whole, checksum = saved(RGB, "png"), zlib.crc32(kind + body) ^ damage
        return whole[:33] + struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum) + whole[33:]

    yield "png with a damaged comment", with_chunk(b"tEXt", b"Comment\0hello", damage=1)
    yield "png with a damaged profile", with_chunk(b"iCCP", b"name\0\1x")
    yield "png with XMP", with_chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP)
    yield "png in sRGB", with_chunk(b"sRGB", b"\0")
    yield "png with a gamma", with_chunk(b"gAMA", struct.pack(">I", 55556))
    yield "png with a damaged gamma", with_chunk(b"gAMA", struct.pack(">I", 55556), damage=1)
    yield "png with a transparent grey", saved(RGB.convert("L"), "png", transparency=3)
    for channels in (1, 2, 3, 4):
        writer = png.Writer(WIDTH, HEIGHT, greyscale=channels < 3, alpha=channels % 2 == 0, bitdepth=16)
        writer.write(file := io.BytesIO(), DEEP[..., :channels].reshape(HEIGHT, -1).tolist())
        yield f"png of {channels} x 16 bits", file.getvalue()


def pnms():
    for most in (100, 1023):
        for kind, channels in ((2, 1), (3, 3), (5, 1), (6, 3)):
            samples = (DEEP[..., :channels] % (most + 1)).astype(">u2" if most > 255 else "u1")
            body = samples.tobytes() if kind > 3 else b"".join(b"%d " % each for each in samples.flat)
            yield f"P{kind} up to {most}", b"P%d\n# 1 comment\n%d %d\n%d\n" % (kind, WIDTH, HEIGHT, most) + body


def tiffs():
    def written(samples, **options):
        tifffile.imwrite(file := io.BytesIO(), samples, **options)
        return file.getvalue()

    yield "tiff CMYK", saved(CMYK, "tiff")
    yield "tiff with XMP", saved(RGB, "tiff", tiffinfo={700: XMP})
    yield "tiff with a palette of bytes", written(BYTES[..., 0], colormap=np.resize(DEEP >> 8, (3, 256)))
    for samples in (BYTES, DEEP):
        yield f"tiff {samples.dtype} inverted", written(samples[..., 0], photometric="miniswhite")
        yield f"tiff {samples.dtype} big-endian", written(samples[..., :3], photometric="rgb", byteorder=">")
        for alpha in ("assocalpha", "unassalpha"):
            for compression in (None, "zlib"):
                content = written(samples, photometric="rgb", extrasamples=[alpha], compression=compression)
                yield f"tiff {samples.dtype} {alpha} {compression}", content


def bmps():
    pixels = DEEP[..., 0].tobytes()
    for name, masks in (("555", b""), ("565", struct.pack("<3I", 0xF800, 0x7E0, 0x1F))):
        start = 54 + len(masks)
        header = struct.pack("<I4xIIiiHHI20x", start + len(pixels), start, 40, WIDTH, HEIGHT, 1, 16, 3 * bool(masks))
        yield f"bmp {name}", b"BM" + header + masks + pixels


def main():
    recorded = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (*plain_files(), *jpegs(), *pngs(), *pnms(), *tiffs(), *bmps()):
            (path := Path(folder, "image")).write_bytes(content)
            recorded[name] = np.frombuffer(content, np.uint8)
            for color, flag in ((True, cv2.IMREAD_COLOR), (False, cv2.IMREAD_GRAYSCALE), (None, cv2.IMREAD_UNCHANGED)):
                pixels = cv2.imread(str(path), flag)
                if pixels is not None and pixels.dtype == np.uint8:  # Caffe refuses the others.
                    recorded[f"{name}:{color}"] = np.atleast_3d(pixels).transpose(2, 0, 1)
    np.savez_compressed(Path(__file__).with_name("odd_images.npz"), **recorded)


if __name__ == "__main__":
    main()
