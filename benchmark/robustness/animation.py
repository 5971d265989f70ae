"""A GIF of an episode: the original and its twins side by side, above the policy's action probabilities."""

import io

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

TITLES = ("original", "no background", "monochrome assets")
ACTIONS = "↙←↖↓·↑↘→↗DAWSQE"  # Procgen's 15, in order; the letters are its special keys
SIDE, GAP, HEADER, BARS, FOOTER = 192, 8, 36, 70, 18
FONT = ImageFont.truetype(findfont("DejaVu Sans"), 11)


def draw_step(frames: np.ndarray, probabilities: np.ndarray, caption: str, top: float) -> Image.Image:
    """`top` is the probability of a full bar."""
    image = Image.new("RGB", (GAP + len(frames) * (SIDE + GAP), HEADER + SIDE + GAP + BARS + FOOTER), "white")
    pen, floor, width = ImageDraw.Draw(image), HEADER + SIDE + GAP + BARS, SIDE / len(ACTIONS)
    pen.text((GAP, 3), f"{caption}. Full bar: p = {top:.2f}", "black", FONT)
    for view, (title, frame, bars) in enumerate(zip(TITLES, frames, probabilities)):
        left = GAP + view * (SIDE + GAP)
        pen.text((left, HEADER - 15), title, "black", FONT)
        image.paste(Image.fromarray(frame).resize((SIDE, SIDE), Image.Resampling.NEAREST), (left, HEADER))
        for action, (name, probability) in enumerate(zip(ACTIONS, bars)):
            x, color = left + action * width, "#D55E00" if action == bars.argmax() else "#0072B2"
            pen.rectangle((x + 1, floor - BARS * probability / top, x + width - 2, floor), color)
            pen.text((x + width / 2, floor + 2), name, "black", FONT, anchor="ma")
    return image


def make_gif(film: list[tuple[np.ndarray, np.ndarray]], caption: str) -> bytes:
    top = max(probabilities.max() for _, probabilities in film)
    images = [draw_step(frames, probabilities, caption, top) for frames, probabilities in film]
    images = [image.quantize(method=Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE) for image in images]
    images[0].save(buffer := io.BytesIO(), "GIF", save_all=True, append_images=images[1:], duration=70, loop=0)
    return buffer.getvalue()
