"""An MP4 of two whole episodes side by side, with their scores. Procgen draws them at its own 512 x 512."""

import contextlib
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import av
import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from benchmark.evaluation.animation import enlarged
from benchmark.evaluation.envs import EnvMaker
from benchmark.evaluation.episodes import Logits, log_probabilities, outcome, sample
from ppo_procgen import Games, Group, ProcgenGym3Env, Task, is_gymnasium, procgen_keywords, tensor_to_bytes

FRAMES_PER_SECOND = 15  # at which people play Procgen
BACKGROUND = "#14161c"
TEXT_COLOR = "white"
SCORE_COLOR = "#F0E442"
FONT_FILE = findfont("DejaVu Sans")

# In pixels. H.264 needs an even width and height.
SIDE = 512
GAP = 8
HEADER = 44
FOOTER = 40
LETTERS = 24


@dataclass(frozen=True)
class Shot:
    picture: Image.Image
    score: float
    has_ended: bool = False


class Camera:
    """Draws the first env of some games. A Gymnasium env is shown as the agent sees it."""

    def __init__(self, task: Task) -> None:
        self.instance = None
        if not is_gymnasium(task.env_id):  # drawing is slow, so the games that are played never do
            keywords = procgen_keywords(task)
            self.instance = ProcgenGym3Env(1, rand_seed=0, num_threads=0, render_mode="rgb_array", **keywords)

    def picture(self, games: Games) -> Image.Image:
        if self.instance is None:
            return enlarged(games.observe().frames[0], SIDE)
        self.instance.set_state([tensor_to_bytes(games.state_dict()[0])])
        return Image.fromarray(self.instance.get_info()[0]["rgb"].copy())


def shoot_episode(policy: Logits, envs: EnvMaker, group: Group) -> Iterator[Shot]:
    """A shot for each step. The last repeats the picture with the final score, as the env has moved on by then."""
    rng = np.random.default_rng(group.seed)
    camera = Camera(group.task)
    score = 0.0
    with contextlib.closing(envs.make(replace(group, num_envs=1))) as games:
        seen = games.observe()
        while True:
            picture = camera.picture(games)
            yield Shot(picture, score)

            games.act(sample(log_probabilities(policy, seen.frames), rng))
            seen = outcome(games, group)
            score += float(seen.rewards[0])
            if seen.dones[0]:
                yield Shot(picture, score, has_ended=True)
                return


def side_by_side(left: Iterable[Shot], right: Iterable[Shot]) -> Iterator[list[Shot]]:
    """The shorter episode waits on its last shot, and both then stand for a second."""
    shots: list[Shot] = []
    for pair in itertools.zip_longest(left, right):
        shots = [shot or shots[side] for side, shot in enumerate(pair)]
        yield shots
    yield from itertools.repeat(shots, FRAMES_PER_SECOND)


def fitting_font(text: str, width: int) -> ImageFont.FreeTypeFont:
    full = ImageFont.truetype(FONT_FILE, LETTERS)
    return full.font_variant(size=max(1, int(LETTERS * min(1, width / full.getlength(text)))))


def draw_frame(shots: list[Shot], titles: list[str], caption: str) -> Image.Image:
    width = GAP + len(shots) * (SIDE + GAP)
    image = Image.new("RGB", (width, HEADER + SIDE + FOOTER), BACKGROUND)
    pen = ImageDraw.Draw(image)
    for side, (shot, title) in enumerate(zip(shots, titles)):
        left = GAP + side * (SIDE + GAP)
        score = f"{'Final score' if shot.has_ended else 'Score'} {shot.score:.4g}"
        image.paste(shot.picture, (left, HEADER))
        pen.text((left, HEADER // 2), title, TEXT_COLOR, fitting_font(title, SIDE // 2), anchor="lm")
        pen.text((left + SIDE - GAP, HEADER // 2), score, SCORE_COLOR, fitting_font(score, SIDE // 2), anchor="rm")

    middle = (width // 2, HEADER + SIDE + FOOTER // 2)
    pen.text(middle, caption, TEXT_COLOR, fitting_font(caption, width - 2 * GAP), anchor="mm")
    return image


def encode_mp4(images: Iterable[Image.Image]) -> bytes:
    """H.264 in 4:2:0, which every browser plays. The images are encoded as they come, since an episode can be long."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", FRAMES_PER_SECOND, {"preset": "veryfast", "crf": "20"})
        stream.pix_fmt = "yuv420p"
        for number, image in enumerate(images):
            if number == 0:
                stream.width, stream.height = image.size
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())  # what the encoder still holds
    return buffer.getvalue()


def film(policy: Logits, envs: EnvMaker, groups: list[Group], titles: list[str], caption: str) -> Iterator[Image.Image]:
    left, right = [shoot_episode(policy, envs, group) for group in groups]
    for shots in side_by_side(left, right):
        yield draw_frame(shots, titles, caption)
