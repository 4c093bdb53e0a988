"""Reading a page without a browser."""

import base64
import gzip
import html
import io
import json
import re
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import PIL.Image


class Card(NamedTuple):
    name: str
    reasons: dict
    pictures: dict  # by the figure's title, the first of each


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def cards(section="flagged", page="run.html"):
    found = re.search(f'<section id="{section}">.*?</section>', Path(page).read_text("utf-8"), re.S)
    return [_card(each) for each in re.findall("<article.*?</article>", found[0] if found else "", re.S)]


def _card(markup):
    reasons = {
        kind: text_of(text) for kind, text in re.findall('class="tag [^>]*>(.*?)</strong>(.*?)</li>', markup, re.S)
    }
    figures = re.findall('<figcaption><b>(.*?)</b>.*?base64,(.*?)"', markup, re.S)
    pictures = {title: np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(data)))) for title, data in figures}
    return Card(text_of(re.search("<h3>.*?</h3>", markup, re.S)[0]), reasons, pictures)


def flags(page="run.html"):
    return {card.name: list(card.reasons) for card in cards(page=page)}


def rows(page="run.html"):
    data = re.search('<script id="rows"[^>]*>(.*?)<', Path(page).read_text("utf-8"))[1]
    return json.loads(gzip.decompress(base64.b64decode(data)))


def coloured(picture):
    """Return where a drawing has a label's colour. The letters of the directions are yellow."""
    red, _, blue = np.moveaxis(picture.astype(int), -1, 0)
    return blue - red > 30


def write_scan(path, samples, spacing=(1, 1, 1), origin=(0, 0, 0)):
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = origin
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(samples, affine).to_filename(path)


def box(shape=(32, 32, 32), start=4, side=8, label=1):
    labels = np.zeros(shape, np.uint8)
    labels[(slice(start, start + side),) * len(shape)] = label
    return labels
