"""A GIF of an episode: the original and its twins side by side, above the policy's action probabilities."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont, ImageOps

TITLES = ("original", "no background", "monochrome assets")
ACTIONS = "↙←↖↓·↑↘→↗DAWSQE"  # Procgen's 15, in order; the letters are its special keys
SIDE, GAP, HEADER, BARS, FOOTER = 192, 8, 36, 70, 18
FONT = ImageFont.truetype(findfont("DejaVu Sans"), 11)


def draw_step(
    frames: np.ndarray, probabilities: np.ndarray, caption: str, top: float, titles: Sequence[str] = TITLES
) -> Image.Image:
    """`top` is the probability of a full bar."""
    caption, count = f"{caption}. Full bar: p = {top:.2f}", probabilities.shape[-1]
    size = GAP + max(len(frames) * (SIDE + GAP), round(FONT.getlength(caption)) + GAP)
    image = Image.new("RGB", (size, HEADER + SIDE + GAP + BARS + FOOTER), "white")
    pen, floor, width = ImageDraw.Draw(image), HEADER + SIDE + GAP + BARS, SIDE / count
    names = ACTIONS if count == len(ACTIONS) and frames.shape[1:3] == (64, 64) else list(map(str, range(count)))
    pen.text((GAP, 3), caption, "black", FONT)
    for view, (title, frame, bars) in enumerate(zip(titles, frames, probabilities)):
        left, picture = GAP + view * (SIDE + GAP), Image.fromarray(np.broadcast_to(frame, (*frame.shape[:2], 3)))
        pen.text((left, HEADER - 15), title, "black", FONT)
        image.paste(ImageOps.contain(picture, (SIDE, SIDE), Image.Resampling.NEAREST), (left, HEADER))
        for action, (name, probability) in enumerate(zip(names, bars)):
            x, color = left + action * width, "#D55E00" if action == bars.argmax() else "#0072B2"
            pen.rectangle((x + 1, floor - BARS * probability / top, x + max(width - 2, 1), floor), color)
            pen.text((x + width / 2, floor + 2), name * (width > 10), "black", FONT, anchor="ma")
    return image


def encode_gif(images: Sequence[Image.Image], milliseconds: float = 70) -> bytes:
    first, *rest = (image.quantize(method=Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE) for image in images)
    first.save(buffer := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    return buffer.getvalue()


def make_gif(film: list[tuple[np.ndarray, np.ndarray]], caption: str) -> bytes:
    """A short episode is slowed down, so that it can be followed."""
    top = max(probabilities.max() for _, probabilities in film)
    images = [draw_step(frames, probabilities, caption, top) for frames, probabilities in film]
    return encode_gif(images, max(70, min(500, 2000 // len(film))))
