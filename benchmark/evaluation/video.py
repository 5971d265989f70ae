"""Two whole episodes side by side, with their scores. Procgen draws them at its own 512 x 512."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator

import av
import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont, ImageOps
from procgen import ProcgenGym3Env

from benchmark.evaluation.conditions import Condition, choose
from benchmark.evaluation.player import Player
from benchmark.evaluation.saved import SavedRun

FRAMES_PER_SECOND = 15  # at which people play Procgen
SIDE, GAP, HEADER, FOOTER, LETTERS = 512, 8, 44, 40, 24  # in pixels. H.264 needs an even width and height
Shot = tuple[Image.Image, str]  # a picture and its score


def camera(player: Player, condition: Condition) -> Callable[[np.ndarray], Image.Image]:
    """For the first test env. Games that are not plain Procgen are shown as the agent sees them."""
    games = player.agent.envs.games
    if type(games).__name__ != "ProcgenGames":  # of a stack, the newest frame
        return lambda frames: Image.fromarray(frames[0] if frames.shape[-1] == 3 else frames[0, ..., -1])
    keywords = {"distribution_mode": condition.task.distribution_mode, "num_threads": 0} | condition.task.options
    drawn = ProcgenGym3Env(1, condition.games[0], rand_seed=0, render_mode="rgb_array", **keywords)

    def draw(frames: np.ndarray) -> Image.Image:
        drawn.set_state([games.state_dict()[player.first].numpy().tobytes()])
        return Image.fromarray(drawn.get_info()[0]["rgb"].copy())

    return draw


def shoot(run: SavedRun, number: int, condition: Condition) -> Iterator[Shot]:
    """The last shot repeats its picture with the final score, as the env has moved on by then."""
    player = Player(run, number, condition, 1)
    score = 0.0
    for step in player.steps(camera(player, condition)):
        picture = ImageOps.contain(step.view, (SIDE, SIDE), Image.Resampling.NEAREST)
        yield picture, f"Score {score:.4g}"
        score += step.rewards[0]
        if step.dones[0]:
            yield picture, f"Final score {score:.4g}"
            return


def draw_frame(shots: list[Shot], titles: list[str], caption: str) -> Image.Image:
    image = Image.new("RGB", (2 * SIDE + 3 * GAP, HEADER + SIDE + FOOTER), "#14161c")
    font = ImageFont.truetype(findfont("DejaVu Sans"), LETTERS)

    def write(text: str, place: tuple[int, int], width: int, anchor: str, colour: str = "white") -> None:
        size = LETTERS * min(1, width / font.getlength(text))
        ImageDraw.Draw(image).text(place, text, colour, font.font_variant(size=size), anchor)

    for (picture, score), title, left in zip(shots, titles, (GAP, SIDE + 2 * GAP)):
        image.paste(picture, (left, HEADER))
        write(title, (left, HEADER // 2), SIDE * 3 // 5, "lm")
        write(score, (left + SIDE - GAP, HEADER // 2), SIDE // 3, "rm", "#F0E442")
    write(caption, (image.width // 2, image.height - FOOTER // 2), 2 * SIDE, "mm")
    return image


def film(run: SavedRun, number: int) -> Iterator[Image.Image]:
    """The shorter episode waits on its last shot, and both then stand for a second."""
    train, _, test = choose(run)
    titles = ["Training level", {"unseen": "Unseen level", "test": "Test level"}.get(test.name, test.name)]
    method = run.config["settings"]["exp_name"].replace("ppo_procgen", "PPO")
    if len(run.state["agents"]) > 1:
        method += f", agent {number},"
    caption = f"{method} after {run.step:,} steps on {train.task} of {train.task.env_id}"

    shots: list[Shot] = []
    for pair in itertools.zip_longest(shoot(run, number, train), shoot(run, number, test)):
        shots = [shot or shots[side] for side, shot in enumerate(pair)]
        yield draw_frame(shots, titles, caption)
    yield from itertools.repeat(draw_frame(shots, titles, caption), FRAMES_PER_SECOND)


def encode_mp4(images: Iterable[Image.Image]) -> bytes:
    """H.264 in 4:2:0, which every browser plays. The images are encoded as they come, since an episode can be long."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", FRAMES_PER_SECOND, {"preset": "veryfast", "crf": "20"})
        stream.pix_fmt = "yuv420p"
        stream.width, stream.height = 2 * SIDE + 3 * GAP, HEADER + SIDE + FOOTER
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())  # what the encoder still holds
    return buffer.getvalue()


def encode_gif(images: Iterable[Image.Image], milliseconds: float, colours: int = 256) -> bytes:
    first, *rest = [image.quantize(colours, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE) for image in images]
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    return buffer.getvalue()
