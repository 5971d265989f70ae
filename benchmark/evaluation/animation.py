"""A GIF of an episode as the agent sees it: the original and its twins, above the policy's action probabilities."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont, ImageOps

from benchmark.evaluation.episodes import Still

PROCGEN_ACTIONS = "↙←↖↓·↑↘→↗DAWSQE"  # in order; the letters are its special keys
FONT = ImageFont.truetype(findfont("DejaVu Sans"), 11)
LIKELIEST_COLOR = "#D55E00"
BAR_COLOR = "#0072B2"

# In pixels
SIDE = 192
GAP = 8
HEADER = 36
BARS = 70
FOOTER = 18
FLOOR = HEADER + SIDE + GAP + BARS
NARROWEST_LABEL = 10


def enlarged(frame: np.ndarray, side: int) -> Image.Image:
    """Of a stack, the newest frame is shown."""
    if frame.shape[-1] != 3:
        frame = frame[..., -1:].repeat(3, axis=-1)
    return ImageOps.contain(Image.fromarray(frame), (side, side), Image.Resampling.NEAREST)


def draw_bars(pen: ImageDraw.ImageDraw, left: int, heights: np.ndarray, names: Sequence[str]) -> None:
    width = SIDE / len(names)
    for action, (name, height) in enumerate(zip(names, heights)):
        x = left + action * width
        color = LIKELIEST_COLOR if action == heights.argmax() else BAR_COLOR
        pen.rectangle((x + 1, FLOOR - BARS * height, x + max(width - 2, 1), FLOOR), color)
        if width > NARROWEST_LABEL:
            pen.text((x + width / 2, FLOOR + 2), name, "black", FONT, anchor="ma")


def draw_still(still: Still, caption: str, titles: Sequence[str], actions: Sequence[str], top: float) -> Image.Image:
    """`top` is the probability of a full bar."""
    caption = f"{caption}. Full bar: p = {top:.2f}"
    width = max(len(still.frames) * (SIDE + GAP), round(FONT.getlength(caption)) + GAP)
    image = Image.new("RGB", (GAP + width, FLOOR + FOOTER), "white")
    pen = ImageDraw.Draw(image)
    pen.text((GAP, 3), caption, "black", FONT)

    for view, title in enumerate(titles):
        left = GAP + view * (SIDE + GAP)
        pen.text((left, HEADER - 15), title, "black", FONT)
        image.paste(enlarged(still.frames[view], SIDE), (left, HEADER))
        draw_bars(pen, left, still.probabilities[view] / top, actions)
    return image


def encode_gif(images: Sequence[Image.Image], milliseconds: float = 70, colors: int = 256) -> bytes:
    first, *rest = [image.quantize(colors, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE) for image in images]
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    return buffer.getvalue()


def make_gif(film: list[Still], caption: str, titles: Sequence[str], is_procgen: bool) -> bytes:
    """A short episode is slowed down to two seconds, so that it can be followed."""
    count = film[0].probabilities.shape[-1]
    actions = PROCGEN_ACTIONS if is_procgen and count == len(PROCGEN_ACTIONS) else [str(n) for n in range(count)]
    top = max(still.probabilities.max() for still in film)
    images = [draw_still(still, caption, titles, actions, top) for still in film]
    return encode_gif(images, np.clip(2000 // len(film), 70, 500).item())
